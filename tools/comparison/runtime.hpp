// The few Unified Runtime objects that the cases need. Every call's result is checked.
#pragma once

#include <unified-runtime/ur_api.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

// Ends this worker. The parent notices, and reports the case as failed for this contender.
[[noreturn]] inline void fail(const std::string &message) {
  std::fprintf(stderr, "head-to-head: %s\n", message.c_str());
  std::_Exit(1);
}

[[noreturn, gnu::cold, gnu::noinline]] inline void call_failed(const char *call, ur_result_t result) {
  fail(std::string(call) + " gave result " + std::to_string(result));
}

#define CHECK(call)                                                                                                    \
  do {                                                                                                                 \
    if (const ur_result_t result = (call); result != UR_RESULT_SUCCESS) call_failed(#call, result);                    \
  } while (false)

// The first device of the one adapter that UR_ADAPTERS_FORCE_LOAD names.
inline ur_device_handle_t first_device() {
  ur_adapter_handle_t adapter = nullptr;
  ur_platform_handle_t platform = nullptr;
  ur_device_handle_t device = nullptr;
  CHECK(urLoaderInit(0, nullptr));
  CHECK(urAdapterGet(1, &adapter, nullptr));
  if (adapter) CHECK(urPlatformGet(adapter, 1, &platform, nullptr));
  if (platform) CHECK(urDeviceGet(platform, UR_DEVICE_TYPE_GPU, 1, &device, nullptr));
  if (!device) fail("the adapter finds no device");
  return device;
}

enum class Memory { Device, Host, Shared, Heap };

// A page of memory that the driver does not know, kept until the process ends.
inline void *heap_block() { return std::aligned_alloc(4096, 4096); }

class Context {
public:
  explicit Context(ur_device_handle_t device) : device(device) { CHECK(urContextCreate(1, &device, nullptr, &handle)); }
  Context(const Context &) = delete;
  ~Context() { CHECK(urContextRelease(handle)); }

  template <Memory kind = Memory::Device> void *allocate(size_t size) const {
    void *block = nullptr;
    if constexpr (kind == Memory::Device) CHECK(urUSMDeviceAlloc(handle, device, nullptr, nullptr, size, &block));
    if constexpr (kind == Memory::Host) CHECK(urUSMHostAlloc(handle, nullptr, nullptr, size, &block));
    if constexpr (kind == Memory::Shared) CHECK(urUSMSharedAlloc(handle, device, nullptr, nullptr, size, &block));
    if (!block) call_failed("an allocation without a pointer", UR_RESULT_SUCCESS);
    return block;
  }

  void free(void *block) const { CHECK(urUSMFree(handle, block)); }

  ur_device_handle_t device;
  ur_context_handle_t handle = nullptr;
};

class Queue {
public:
  Queue(const Context &context, ur_queue_flags_t flags) {
    const ur_queue_properties_t properties{UR_STRUCTURE_TYPE_QUEUE_PROPERTIES, nullptr, flags};
    CHECK(urQueueCreate(context.handle, context.device, &properties, &handle));
  }
  Queue(const Queue &) = delete;
  ~Queue() { CHECK(urQueueRelease(handle)); }

  void finish() const { CHECK(urQueueFinish(handle)); }

  ur_queue_handle_t handle = nullptr;
};

// `store(pointer, value)`.
class StoreKernel {
public:
  StoreKernel(const Context &context, const std::vector<uint8_t> &spirv) {
    CHECK(urProgramCreateWithIL(context.handle, spirv.data(), spirv.size(), nullptr, &program));
    build(context.device);
  }
  // As PTX: the CUDA driver runs it, and the null driver takes any bytes for a module.
  explicit StoreKernel(const Context &context) {
    static constexpr char source[] = R"(.version 7.0
.target sm_70
.address_size 64
.visible .entry store(.param .u64 pointer, .param .u32 value) {
  .reg .u64 %p;
  .reg .u32 %v;
  ld.param.u64 %p, [pointer];
  ld.param.u32 %v, [value];
  st.u32 [%p], %v;
  ret;
}
)";
    ur_device_handle_t device = context.device;
    size_t length = sizeof source;
    const auto *binary = reinterpret_cast<const uint8_t *>(source);
    CHECK(urProgramCreateWithBinary(context.handle, 1, &device, &length, &binary, nullptr, &program));
    build(device);
  }
  StoreKernel(const StoreKernel &) = delete;
  ~StoreKernel() {
    CHECK(urKernelRelease(handle));
    CHECK(urProgramRelease(program));
  }

  void launch(const Queue &queue, void *target, uint32_t value, size_t items, size_t group, uint32_t count = 0,
              const ur_event_handle_t *waits = nullptr, ur_event_handle_t *event = nullptr) const {
    const size_t offset[3] = {}, global[3] = {items, 1, 1}, local[3] = {group, 1, 1};
    CHECK(urEnqueueKernelLaunchWithArgsExp(queue.handle, handle, 1, offset, global, local, 2,
                                           arguments(target, value).data(), nullptr, count, waits, event));
  }

  void record(ur_exp_command_buffer_handle_t graph, void *target, uint32_t value, size_t items) const {
    const size_t offset[3] = {}, size[3] = {items, 1, 1};
    CHECK(urCommandBufferAppendKernelLaunchWithArgsExp(graph, handle, 1, offset, size, size, 2,
                                                       arguments(target, value).data(), 0, nullptr, 0, nullptr, 0,
                                                       nullptr, nullptr, nullptr, nullptr));
  }

private:
  static std::array<ur_exp_kernel_arg_properties_t, 2> arguments(void *target, const uint32_t &value) {
    constexpr auto tag = UR_STRUCTURE_TYPE_EXP_KERNEL_ARG_PROPERTIES;
    return {{{tag, nullptr, UR_EXP_KERNEL_ARG_TYPE_POINTER, 0, sizeof target, {.pointer = target}},
             {tag, nullptr, UR_EXP_KERNEL_ARG_TYPE_VALUE, 1, sizeof value, {.value = &value}}}};
  }

  void build(ur_device_handle_t device) {
    CHECK(urProgramBuildExp(program, 1, &device, 0, ""));
    CHECK(urKernelCreate(program, "store", &handle));
  }

  ur_program_handle_t program = nullptr;
  ur_kernel_handle_t handle = nullptr;
};
