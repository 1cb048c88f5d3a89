/* The interface between the zectx software driver and a native module, which is a host shared object.
 * Build one with: cc -shared -fPIC kernels.c -o kernels.so */
#ifndef ZECTX_KERNEL_H
#define ZECTX_KERNEL_H

#include <stddef.h>
#include <stdint.h>

#define ZECTX_MODULE_VERSION 1u
/* As an argument's size: the argument is local memory, whose size the launch chooses. */
#define ZECTX_LOCAL_MEMORY 0u
/* As a variable's constant_id: it is no specialisation constant. */
#define ZECTX_NOT_A_CONSTANT UINT32_MAX

/* One work-group. A kernel is called once for each, and loops over the group's items itself. */
struct zectx_group {
    uint32_t id[3];     /* This group. */
    uint32_t count[3];  /* The groups of the launch. */
    uint32_t size[3];   /* The items of a group. */
    uint32_t offset[3]; /* The global offset. */
    /* For each argument, the address of its value, aligned to 16 bytes, or of the group's local memory. */
    void *const *arguments;
    /* Turns `size` bytes at a device address into a pointer that is valid until the kernel returns. If the device
     * cannot reach them, it reports a breach and gives NULL: return at once, and the launch ends. */
    void *(*memory)(const struct zectx_group *group, uint64_t address, size_t size);
    const void *driver; /* The driver's own. */
    /* Prints `size` bytes on standard output, as a kernel's printf does. */
    void (*print)(const struct zectx_group *group, const char *text, size_t size);
};

struct zectx_kernel {
    const char *name;
    void (*run)(const struct zectx_group *group);
    const size_t *argument_sizes;
    size_t argument_count;
};

/* A variable that zeModuleGetGlobalPointer finds. Loading overwrites a constant whose id the caller gives. */
struct zectx_variable {
    const char *name;
    void *address;
    size_t size;
    uint32_t constant_id;
};

struct zectx_module {
    uint32_t version;
    const struct zectx_kernel *kernels;
    size_t kernel_count;
    const struct zectx_variable *variables;
    size_t variable_count;
};

/* The one symbol that a module defines. */
#ifdef __cplusplus
extern "C" const struct zectx_module zectx_module;
#else
extern const struct zectx_module zectx_module;
#endif

#endif
