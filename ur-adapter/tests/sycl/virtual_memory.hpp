// One range that grows piece by piece, as PyTorch's expandable segments and llama.cpp's pool do.
#pragma once

#include <sycl/ext/oneapi/virtual_mem/physical_mem.hpp>
#include <sycl/ext/oneapi/virtual_mem/virtual_mem.hpp>

#include "common.hpp"

inline void virtual_memory() {
  namespace experimental = sycl::ext::oneapi::experimental;
  constexpr std::size_t piece = 2 << 20, count = 3 * piece / 2 / sizeof(Word);
  sycl::queue queue{sycl::gpu_selector_v, sycl::property::queue::in_order{}};
  const sycl::context context = queue.get_context();
  const std::uintptr_t start = experimental::reserve_virtual_mem(2 * piece, context);
  std::vector<experimental::physical_mem> pieces;
  for (std::size_t offset : {std::size_t{0}, piece}) {
    pieces.emplace_back(queue, piece).map(start + offset, piece, experimental::address_access_mode::read_write);
  }
  Word *words = reinterpret_cast<Word *>(start + piece / 4);
  const Words wanted = counting(count, 9);
  queue.memset(words, 1, count * sizeof(Word));
  expect_equal("a fill across two pieces", read_back(queue, words, count), Words(count, 0x01010101));
  queue.copy(wanted.data(), words, count);
  expect_equal("a copy across two pieces", read_back(queue, words, count), wanted);
  for (std::size_t offset : {std::size_t{0}, piece}) {
    experimental::unmap(reinterpret_cast<void *>(start + offset), piece, context);
  }
  experimental::free_virtual_mem(start, 2 * piece, context);
}
