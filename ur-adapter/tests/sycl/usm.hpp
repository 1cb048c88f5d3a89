// Unified shared memory: copies through each kind, pointer queries, alignment and many blocks at once.
#pragma once

#include "common.hpp"

inline void usm_round_trip(const std::string &name, sycl::queue &queue, std::size_t count) {
  const std::size_t bytes = count * sizeof(Word);
  Word *host = sycl::malloc_host<Word>(count, queue);
  Word *device = sycl::malloc_device<Word>(count, queue);
  Word *shared = sycl::malloc_shared<Word>(count, queue);
  Words wanted = counting(count, 7);

  sycl::event step = queue.memcpy(host, wanted.data(), bytes);
  step = queue.memcpy(device, host, bytes, step);
  step = queue.memset(device + count / 2, 0x11, sizeof(Word), step);
  step = queue.prefetch(shared, bytes, step);
  queue.memcpy(shared, device, bytes, step).wait();

  wanted[count / 2] = 0x11111111;
  expect_equal(name + ": a trip through all kinds", Words(shared, shared + count), wanted);
  for (Word *block : {host, device, shared}) sycl::free(block, queue);
}

inline void usm_queries(sycl::queue &queue) {
  for (auto kind : {sycl::usm::alloc::host, sycl::usm::alloc::device, sycl::usm::alloc::shared}) {
    const std::string name = "kind " + std::to_string(static_cast<int>(kind));
    auto *block = static_cast<char *>(sycl::aligned_alloc(4096, 100, queue, kind));
    expect(name + " is aligned", block && reinterpret_cast<std::uintptr_t>(block) % 4096 == 0);
    expect(name + " is known by an inner byte", sycl::get_pointer_type(block + 99, queue.get_context()) == kind);
    expect(name + " knows its device", sycl::get_pointer_device(block, queue.get_context()) == queue.get_device());
    sycl::free(block, queue);
  }
  int local = 0;
  expect("the stack is unknown", sycl::get_pointer_type(&local, queue.get_context()) == sycl::usm::alloc::unknown);
  expect("a petabyte is refused", sycl::malloc_device(std::size_t{1} << 50, queue) == nullptr);
}

inline void usm_many_blocks(sycl::queue &queue) {
  std::vector<Word *> blocks;
  for (Word index = 0; index < 200; ++index) {
    blocks.push_back(sycl::malloc_device<Word>(1 + index * index, queue));
    queue.memset(blocks.back(), static_cast<int>(index), (1 + index * index) * sizeof(Word));
  }
  queue.wait();
  Words last, wanted;
  for (Word index = 0; index < 200; ++index) {
    last.push_back(read_back(queue, blocks[index] + index * index, 1)[0]);
    wanted.push_back(index * 0x01010101);
    sycl::free(blocks[index], queue);
  }
  expect_equal("the end of each of many blocks", last, wanted);
}

inline void usm_rectangle(sycl::queue &queue) {
  Word *device = sycl::malloc_device<Word>(64, queue);
  const Words square = counting(64, 0);
  Words corner(6);
  sycl::event written = queue.copy(square.data(), device, 64);
  queue.ext_oneapi_copy2d(device + 9, 8, corner.data(), 3, 3, 2, written).wait();
  expect_equal("a 2D copy", corner, {9, 10, 11, 17, 18, 19});
  sycl::free(device, queue);
}

inline void usm() {
  on_each_kind_of_queue([](const std::string &name, sycl::queue &queue) {
    for (std::size_t count : {1, 1000, 1500000}) usm_round_trip(name, queue, count);
  });
  sycl::queue queue{sycl::gpu_selector_v};
  usm_queries(queue);
  usm_many_blocks(queue);
  usm_rectangle(queue);
}
