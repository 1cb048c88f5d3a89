// Work-items that work together.
#pragma once

#include "common.hpp"

inline void reductions() {
  on_each_kind_of_queue([](const std::string &name, sycl::queue &queue) {
    Word *sum = sycl::malloc_shared<Word>(1, queue);
    // Later rounds run on the scratch memory that the runtime gave back after earlier ones.
    for (Word count : {64, 64 * 500, 64 * 37}) {
      *sum = 1;
      const auto add = [](sycl::nd_item<1> item, auto &total) { total += item.get_global_id(0); };
      queue.parallel_for(sycl::nd_range<1>{count, 64}, sycl::reduction(sum, sycl::plus<>()), add).wait_and_throw();
      expect_equal(name + ": a sum", {*sum}, {count * (count - 1) / 2 + 1});
    }
    sycl::free(sum, queue);
  });
}

inline void local_memory() {
  constexpr std::size_t count = 1024, group = 128;
  sycl::queue queue{sycl::gpu_selector_v};
  Word *words = sycl::malloc_shared<Word>(count, queue);
  queue.submit([&](sycl::handler &handler) {
    sycl::local_accessor<Word> given{group, handler};
    handler.parallel_for(sycl::nd_range<1>{count, group}, [=](sycl::nd_item<1> item) [[sycl::reqd_sub_group_size(16)]] {
      auto &declared = *sycl::ext::oneapi::group_local_memory_for_overwrite<Word[group]>(item.get_group());
      const std::size_t own = item.get_local_id(0), opposite = group - 1 - own;
      given[own] = item.get_global_id(0);
      declared[own] = sycl::reduce_over_group(item.get_sub_group(), Word{1}, sycl::plus<>());
      sycl::group_barrier(item.get_group());
      words[item.get_global_id(0)] = given[opposite] + declared[opposite];
    });
  });
  queue.wait_and_throw();
  Words wanted = counting(count, 16);
  for (auto first = wanted.begin(); first != wanted.end(); first += group) std::reverse(first, first + group);
  expect_equal("reversing each group, in sub-groups of 16", Words(words, words + count), wanted);
  sycl::free(words, queue);
}
