// The floor: the same commands with no adapter, appended straight to one in-order list of the driver. An event is a
// plain one, which is reset before each use and never polled. A counter-based one costs less, where it is safe.
#pragma once

#include "submission.hpp"
#include "timing.hpp"

#include <level_zero/ze_api.h>

#define CHECK_ZE(call)                                                                                                 \
  do {                                                                                                                 \
    if (const ze_result_t result = (call)) fail(#call " gave result " + std::to_string(result));                       \
  } while (false)

template <class Descriptor> Descriptor tagged(ze_structure_type_t tag) {
  Descriptor descriptor{};
  descriptor.stype = tag;
  return descriptor;
}

// What lasts for the whole process.
struct BareDriver {
  explicit BareDriver(const std::string &kernels) {
    ze_driver_handle_t driver = nullptr;
    uint32_t one = 1;
    CHECK_ZE(zeInit(ZE_INIT_FLAG_GPU_ONLY));
    CHECK_ZE(zeDriverGet(&one, &driver));
    CHECK_ZE(zeDeviceGet(driver, &one, &device));
    const auto of_context = tagged<ze_context_desc_t>(ZE_STRUCTURE_TYPE_CONTEXT_DESC);
    CHECK_ZE(zeContextCreate(driver, &of_context, &context));

    const std::vector<uint8_t> spirv = read_file(kernels);
    auto of_module = tagged<ze_module_desc_t>(ZE_STRUCTURE_TYPE_MODULE_DESC);
    of_module.inputSize = spirv.size(), of_module.pInputModule = spirv.data();
    ze_module_handle_t module = nullptr;
    CHECK_ZE(zeModuleCreate(context, device, &of_module, &module, nullptr));
    auto of_kernel = tagged<ze_kernel_desc_t>(ZE_STRUCTURE_TYPE_KERNEL_DESC);
    of_kernel.pKernelName = "store";
    CHECK_ZE(zeKernelCreate(module, &of_kernel, &kernel));
    CHECK_ZE(zeKernelSetGroupSize(kernel, Words().size(), 1, 1));

    const auto on_device = tagged<ze_device_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
    const auto on_host = tagged<ze_host_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
    for (auto *blocks : {sources, targets}) {
      CHECK_ZE(zeMemAllocDevice(context, &on_device, sizeof(Words), 0, device, &blocks[int(Memory::Device)]));
      CHECK_ZE(zeMemAllocHost(context, &on_host, sizeof(Words), 0, &blocks[int(Memory::Host)]));
      CHECK_ZE(zeMemAllocShared(context, &on_device, &on_host, sizeof(Words), 0, device, &blocks[int(Memory::Shared)]));
      blocks[int(Memory::Heap)] = heap_block();
    }
  }

  ze_device_handle_t device = nullptr;
  ze_context_handle_t context = nullptr;
  ze_kernel_handle_t kernel = nullptr;
  void *sources[4] = {}, *targets[4] = {};
};

class BareSubmitter {
public:
  BareSubmitter(const Submission &description, const BareDriver &driver, bool offload)
      : description(description), driver(driver), from(driver.sources[int(description.from)]),
        to(driver.targets[int(description.to)]) {
    auto of_queue = tagged<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
    of_queue.mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS;
    if (description.batched) {
      auto of_list = tagged<ze_command_list_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC);
      of_list.flags = ZE_COMMAND_LIST_FLAG_IN_ORDER | (offload ? ZE_COMMAND_LIST_FLAG_COPY_OFFLOAD_HINT : 0);
      CHECK_ZE(zeCommandQueueCreate(driver.context, driver.device, &of_queue, &queue));
      CHECK_ZE(zeCommandListCreate(driver.context, driver.device, &of_list, &list));
    } else {
      of_queue.flags = ZE_COMMAND_QUEUE_FLAG_IN_ORDER | (offload ? ZE_COMMAND_QUEUE_FLAG_COPY_OFFLOAD_HINT : 0);
      CHECK_ZE(zeCommandListCreateImmediate(driver.context, driver.device, &of_queue, &list));
    }
    if (description.events != Events::None) make_events();
    copy_now(from, written_words().data());
    copy_now(to, Words{}.data());
  }
  BareSubmitter(const BareSubmitter &) = delete;
  ~BareSubmitter() {
    CHECK_ZE(zeCommandListDestroy(list));
    if (queue) CHECK_ZE(zeCommandQueueDestroy(queue));
    for (const ze_event_handle_t event : events) CHECK_ZE(zeEventDestroy(event));
    if (pool) CHECK_ZE(zeEventPoolDestroy(pool));
  }

  void submit() {
    const ze_event_handle_t event = events.empty() ? nullptr : events[submitted++ % events.size()];
    if (event) CHECK_ZE(zeEventHostReset(event));
    const ze_group_count_t one_group{1, 1, 1};
    switch (description.operation) {
    case Operation::Copy: CHECK_ZE(zeCommandListAppendMemoryCopy(list, to, from, sizeof(Words), event, 0, {})); break;
    case Operation::Fill:
      CHECK_ZE(
          zeCommandListAppendMemoryFill(list, to, &written_word, sizeof written_word, sizeof(Words), event, 0, {}));
      break;
    case Operation::Launch:
      CHECK_ZE(zeKernelSetArgumentValue(driver.kernel, 0, sizeof to, &to));
      CHECK_ZE(zeKernelSetArgumentValue(driver.kernel, 1, sizeof written_word, &written_word));
      CHECK_ZE(zeCommandListAppendLaunchKernel(list, driver.kernel, &one_group, event, 0, {}));
    }
  }

  void flush() {
    if (!queue) return;
    CHECK_ZE(zeCommandListClose(list));
    CHECK_ZE(zeCommandQueueExecuteCommandLists(queue, 1, &list, nullptr));
  }

  void finish() const {
    CHECK_ZE(queue ? zeCommandQueueSynchronize(queue, UINT64_MAX) : zeCommandListHostSynchronize(list, UINT64_MAX));
    if (queue) CHECK_ZE(zeCommandListReset(list));
  }

  void check() {
    Words found{};
    copy_now(found.data(), to);
    if (found != written_words()) fail("the driver left the wrong bytes");
  }

  const Submission description;

private:
  // One for each command of a step.
  void make_events() {
    auto of_pool = tagged<ze_event_pool_desc_t>(ZE_STRUCTURE_TYPE_EVENT_POOL_DESC);
    of_pool.flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE, of_pool.count = step_length;
    ze_device_handle_t device = driver.device;
    CHECK_ZE(zeEventPoolCreate(driver.context, &of_pool, 1, &device, &pool));
    auto of_event = tagged<ze_event_desc_t>(ZE_STRUCTURE_TYPE_EVENT_DESC);
    for (of_event.signal = ZE_EVENT_SCOPE_FLAG_HOST; of_event.index < step_length; ++of_event.index) {
      CHECK_ZE(zeEventCreate(pool, &of_event, &events.emplace_back()));
    }
  }

  void copy_now(void *target, const void *source) {
    CHECK_ZE(zeCommandListAppendMemoryCopy(list, target, source, sizeof(Words), {}, 0, {}));
    flush();
    wait_for_stand_in();
    finish();
  }

  const BareDriver &driver;
  void *from, *to;
  ze_command_queue_handle_t queue = nullptr;
  ze_command_list_handle_t list = nullptr;
  ze_event_pool_handle_t pool = nullptr;
  std::vector<ze_event_handle_t> events;
  size_t submitted = 0;
};
