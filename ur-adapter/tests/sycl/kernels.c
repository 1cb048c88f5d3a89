/* A native module for the software driver. */
#include <zectx_kernel.h>

/* The group's part of the array that an argument points to. */
static uint32_t *group_part(const struct zectx_group *group, size_t argument) {
    size_t bytes = group->size[0] * sizeof(uint32_t);
    return group->memory(group, *(const uint64_t *)group->arguments[argument] + group->id[0] * bytes, bytes);
}

/* y = a * x + y */
static void axpy(const struct zectx_group *group) {
    uint32_t a = *(const uint32_t *)group->arguments[0], *x = group_part(group, 1), *y = group_part(group, 2);
    for (uint32_t item = 0; x && y && item < group->size[0]; ++item) y[item] += a * x[item];
}

/* Reverses each group's elements, through local memory. */
static void reverse(const struct zectx_group *group) {
    uint32_t *data = group_part(group, 0), *local = group->arguments[1], items = group->size[0];
    if (!data) return;
    for (uint32_t item = 0; item < items; ++item) local[item] = data[item];
    for (uint32_t item = 0; item < items; ++item) data[item] = local[items - 1 - item];
}

static const struct zectx_kernel kernels[] = {
    {"axpy", axpy, (const size_t[]){4, 8, 8}, 3},
    {"reverse", reverse, (const size_t[]){8, ZECTX_LOCAL_MEMORY}, 2},
};

static uint64_t address;
static const struct zectx_variable variables[] = {{"address", &address, sizeof address, ZECTX_NOT_A_CONSTANT}};

const struct zectx_module zectx_module = {ZECTX_MODULE_VERSION, kernels, 2, variables, 1};
