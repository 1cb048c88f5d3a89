// Ways to end a process: with work in flight, and with releases from exit handlers and static destructors.
#pragma once

#include <cstdlib>

#include "common.hpp"

inline void start_long_work(sycl::queue &queue) {
  constexpr std::size_t bytes = 16 << 20;
  void *block = sycl::malloc_device(bytes, queue);
  for (int round = 0; round < 50; ++round) queue.memset(block, round, bytes);
  std::cout << "the work is submitted" << std::endl;
}

inline void exit_in_flight() {
  sycl::queue queue{sycl::gpu_selector_v, sycl::property::queue::in_order{}};
  start_long_work(queue);
  std::exit(EXIT_SUCCESS);
}

inline void return_in_flight() {
  sycl::queue queue{sycl::gpu_selector_v, sycl::property::queue::in_order{}};
  start_long_work(queue);
}

inline void release_at_exit() {
  static sycl::queue queue{sycl::gpu_selector_v, sycl::property::queue::in_order{}};
  static Word *block = sycl::malloc_device<Word>(4, queue);
  queue.memset(block, 2, 4 * sizeof(Word));
  std::atexit([] {
    expect_equal("a read from an exit handler", read_back(queue, block, 4), Words(4, 0x02020202));
    sycl::free(block, queue);
  });
}
