// Allocation and release in queue order, from the default pool and from one of the program's own.
#pragma once

#include <sycl/ext/oneapi/experimental/async_alloc/async_alloc.hpp>
#include <sycl/ext/oneapi/experimental/async_alloc/memory_pool.hpp>

#include "common.hpp"

namespace experimental = sycl::ext::oneapi::experimental;

// No round waits for the one before, so a block that is reused too early spoils an earlier result.
template <typename Allocate> void rounds_of_blocks(const std::string &name, sycl::queue &queue, Allocate allocate) {
  constexpr Word rounds = 40;
  Word *results = sycl::malloc_host<Word>(rounds, queue);
  Words wanted;
  for (Word round = 0; round < rounds; ++round) {
    const std::size_t count = std::size_t{256} << (round % 4 * 3);
    auto *block = static_cast<Word *>(allocate(count * sizeof(Word)));
    queue.memset(block, static_cast<int>(round), count * sizeof(Word));
    queue.copy(block + count - 1, results + round, 1);
    experimental::async_free(queue, block);
    wanted.push_back(round * 0x01010101);
  }
  queue.wait_and_throw();
  expect_equal(name, Words(results, results + rounds), wanted);
  sycl::free(results, queue);
}

inline void ordered_allocation() {
  sycl::queue queue{sycl::gpu_selector_v, sycl::property::queue::in_order{}};
  rounds_of_blocks("the default pool", queue, [&](std::size_t bytes) {
    return experimental::async_malloc(queue, sycl::usm::alloc::device, bytes);
  });

  experimental::memory_pool pool{queue.get_context(), queue.get_device(), sycl::usm::alloc::device};
  rounds_of_blocks("a pool of its own", queue,
                   [&](std::size_t bytes) { return experimental::async_malloc_from_pool(queue, bytes, pool); });
  void *block = experimental::async_malloc_from_pool(queue, 1 << 20, pool);
  queue.wait();
  expect("the pool counts a live block", pool.get_used_size_current() >= 1 << 20);
  expect("it has reserved no less", pool.get_reserved_size_current() >= pool.get_used_size_current());
  experimental::async_free(queue, block);
  queue.wait();
}
