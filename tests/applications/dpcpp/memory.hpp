// Kernels on USM and on buffers.
#pragma once

#include "common.hpp"

// Its members are reached through a structure that is passed by value, with padding in it.
struct Affine {
  char shift;
  const Word *source;
  std::uint16_t factor;
};

inline sycl::event apply(sycl::queue &queue, Word *target, Affine affine, std::size_t count,
                         const std::vector<sycl::event> &after = {}) {
  return queue.parallel_for(sycl::range{count}, after, [=](sycl::id<1> index) {
    target[index] = affine.source[index] * affine.factor + affine.shift;
  });
}

inline Words applied(Words words, Word factor, Word shift) {
  for (Word &word : words) word = word * factor + shift;
  return words;
}

inline void usm() {
  on_each_kind_of_queue([](const std::string &name, sycl::queue &queue) {
    constexpr std::size_t count = 10007;
    const Words start = counting(count, 5);
    Word *host = sycl::malloc_host<Word>(count, queue), *device = sycl::malloc_device<Word>(count, queue);
    Word *shared = sycl::malloc_shared<Word>(count, queue);
    std::copy(start.begin(), start.end(), host);
    sycl::event step = apply(queue, device, {1, host, 3}, count);
    for (int round = 0; round < 20; ++round) step = apply(queue, device, {1, device, 1}, count, {step});
    apply(queue, shared, {0, device, 2}, count, {step}).wait_and_throw();
    expect_equal(name + ": a chain through all kinds of memory", Words(shared, shared + count), applied(start, 6, 42));

    Word **table = sycl::malloc_device<Word *>(1, queue);
    step = queue.copy(&device, table, 1);
    step = queue.parallel_for(sycl::range{count}, step, [=](sycl::id<1> index) { table[0][index] = index + 9; });
    expect_equal(name + ": a pointer in memory", read_back(queue, device, count, {step}), counting(count, 9));

    step = queue.fill(device, Word{7}, count);
    expect_equal(name + ": a fill", read_back(queue, device, count, {step}), Words(count, 7));
    for (void *block : std::initializer_list<void *>{host, device, shared, table}) sycl::free(block, queue);
  });
}

inline void add_to(sycl::queue &queue, sycl::buffer<Word> &buffer, Word term) {
  queue.submit([&](sycl::handler &handler) {
    sycl::accessor words{buffer, handler};
    handler.parallel_for(buffer.get_range(), [=](sycl::id<1> index) { words[index] += term; });
  });
}

inline void buffers() {
  on_each_kind_of_queue([](const std::string &name, sycl::queue &queue) {
    constexpr std::size_t count = 4096;
    Words words = counting(count, 0), wanted = counting(count, 3);
    {
      sycl::buffer<Word> whole{words}, upper{whole, count / 2, count / 2};
      add_to(queue, whole, 1);
      sycl::host_accessor{whole}[0] = 100;
      add_to(queue, upper, 10);
      add_to(queue, whole, 2);
    }
    wanted[0] = 102;
    for (std::size_t index = count / 2; index < count; ++index) wanted[index] += 10;
    expect_equal(name + ": kernels, a sub-buffer and the host in turn", words, wanted);
  });
}

inline void offsets() {
  sycl::queue queue{sycl::gpu_selector_v};
  Words words(6 * 8, 0), wanted = words;
  {
    sycl::buffer<Word, 2> grid{words.data(), {6, 8}};
    queue.submit([&](sycl::handler &handler) {
      sycl::accessor cells{grid, handler};
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wdeprecated-declarations" // Programs still launch with offsets.
      handler.parallel_for(sycl::nd_range<2>{{2, 4}, {1, 2}, {3, 1}}, [=](sycl::nd_item<2> item) {
        cells[item.get_global_id()] = item.get_global_id(0) * 10 + item.get_global_id(1);
      });
#pragma clang diagnostic pop
    });
  }
  for (Word row = 3; row < 5; ++row)
    for (Word column = 1; column < 5; ++column) wanted[row * 8 + column] = row * 10 + column;
  expect_equal("a launch with a global offset", words, wanted);
}
