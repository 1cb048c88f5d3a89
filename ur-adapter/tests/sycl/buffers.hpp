// Buffers and accessors: fills, copies, ranges, sub-buffers, host access and the write-back at the end.
#pragma once

#include "common.hpp"

template <int Dimensions> Words contents(sycl::buffer<Word, Dimensions> &buffer) {
  sycl::host_accessor view{buffer, sycl::read_only};
  return Words(view.get_pointer(), view.get_pointer() + buffer.size());
}

inline void fill_part(sycl::queue &queue, sycl::buffer<Word> &buffer, std::size_t first, std::size_t count, Word value) {
  queue.submit([&](sycl::handler &handler) {
    handler.fill(sycl::accessor{buffer, handler, sycl::range{count}, sycl::id{first}, sycl::write_only}, value);
  });
}

inline void buffers_in_one_dimension(const std::string &name, sycl::queue &queue) {
  Words memory = counting(4096, 1), wanted = memory;
  {
    sycl::buffer<Word> source{memory.data(), sycl::range{memory.size()}};
    sycl::buffer<Word> target{sycl::range{memory.size()}};
    fill_part(queue, source, 100, 50, 0xabcdef01);
    std::fill_n(wanted.begin() + 100, 50, 0xabcdef01);
    queue.submit([&](sycl::handler &handler) {
      handler.copy(sycl::accessor{source, handler, sycl::read_only},
                   sycl::accessor{target, handler, sycl::write_only, sycl::no_init});
    });
    expect_equal(name + ": a fill and a copy", contents(target), wanted);

    sycl::host_accessor{source}[0] = wanted[0] = 99;
    sycl::buffer<Word> part{source, sycl::id{1024}, sycl::range{512}};
    fill_part(queue, part, 0, 512, 5);
    std::fill_n(wanted.begin() + 1024, 512, 5);
  }
  expect_equal(name + ": the write-back after a sub-buffer's fill", memory, wanted);
}

inline void buffers_in_two_dimensions(const std::string &name, sycl::queue &queue) {
  const Words square = counting(64, 0), patch = counting(6, 100);
  sycl::buffer<Word, 2> buffer{sycl::range{8, 8}};
  queue.submit([&](sycl::handler &handler) {
    handler.copy(square.data(), sycl::accessor{buffer, handler, sycl::write_only, sycl::no_init});
  });
  queue.submit([&](sycl::handler &handler) {
    handler.copy(patch.data(), sycl::accessor{buffer, handler, sycl::range{2, 3}, sycl::id{4, 1}, sycl::write_only});
  });
  Words column(3);
  queue.submit([&](sycl::handler &handler) {
    handler.copy(sycl::accessor{buffer, handler, sycl::range{3, 1}, sycl::id{3, 2}, sycl::read_only}, column.data());
  });
  queue.wait();
  expect_equal(name + ": a column across a written rectangle", column, {26, 101, 104});
}

inline void buffers() {
  on_each_kind_of_queue(buffers_in_one_dimension);
  on_each_kind_of_queue(buffers_in_two_dimensions);
}
