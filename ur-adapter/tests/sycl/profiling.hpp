// Profiling. The times differ from run to run, so only their order is printed.
#pragma once

#include "common.hpp"

inline void profile_a_chain(const std::string &name, sycl::queue &queue) {
  namespace when = sycl::info::event_profiling;
  constexpr std::size_t bytes = 4 << 20;
  void *block = sycl::malloc_device(bytes, queue);
  std::uint64_t previous_end = 0;
  bool ordered = true, lasting = true;
  // Each round releases its events, so later rounds run on recycled ones.
  for (int round = 0; round < 5; ++round) {
    sycl::event first = queue.memset(block, round, bytes);
    sycl::event second = queue.memset(block, 0, bytes, first);
    second.wait();
    for (const sycl::event &event : {first, second}) {
      const auto start = event.get_profiling_info<when::command_start>();
      const auto end = event.get_profiling_info<when::command_end>();
      ordered = ordered && previous_end <= start && event.get_profiling_info<when::command_submit>() <= end;
      lasting = lasting && start < end;
      previous_end = end;
    }
  }
  expect(name + ": each command starts after the last one's end", ordered);
  expect(name + ": each command takes time", lasting);
  sycl::free(block, queue);
}

inline void profile_tags() {
  using when = sycl::info::event_profiling::command_end;
  sycl::queue queue{sycl::gpu_selector_v, sycl::property::queue::in_order{}};
  void *block = sycl::malloc_device(1 << 20, queue);
  sycl::event before = sycl::ext::oneapi::experimental::submit_profiling_tag(queue);
  sycl::event plain = queue.memset(block, 1, 1 << 20);
  sycl::event after = sycl::ext::oneapi::experimental::submit_profiling_tag(queue);
  queue.wait();
  expect("tags enclose a command", before.get_profiling_info<when>() < after.get_profiling_info<when>());
  bool refused = false;
  try {
    plain.get_profiling_info<when>();
  } catch (const sycl::exception &error) {
    refused = error.code() == sycl::errc::invalid;
  }
  expect("a queue without profiling gives no times", refused);
  sycl::free(block, queue);
}

inline void profiling() {
  // Intel's v2 adapter gives no times on a batched queue.
  const sycl::property::queue::enable_profiling profiled;
  sycl::queue in_order{sycl::gpu_selector_v, {profiled, sycl::property::queue::in_order{}}};
  sycl::queue out_of_order{sycl::gpu_selector_v, profiled};
  profile_a_chain("in-order", in_order);
  profile_a_chain("out-of-order", out_of_order);
  profile_tags();
}
