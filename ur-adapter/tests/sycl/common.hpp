// What the programs share. Each prints what it computed, and fails if that is not what the host computes.
#pragma once

#include <sycl/sycl.hpp>

#include <cstdint>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

using Word = std::uint32_t;
using Words = std::vector<Word>;

inline void expect(const std::string &claim, bool holds) {
  if (!holds) throw std::runtime_error("it is not true that " + claim);
  std::cout << claim << '\n';
}

// Prints a digest that depends on every element and on their order.
inline void expect_equal(const std::string &what, const Words &actual, const Words &wanted) {
  Word digest = 0;
  for (Word word : actual) digest = digest * 31 + word;
  expect(what + " gives " + std::to_string(actual.size()) + " right words, digest " + std::to_string(digest),
         actual == wanted);
}

inline Words counting(std::size_t count, Word first) {
  Words words(count);
  std::iota(words.begin(), words.end(), first);
  return words;
}

inline Words read_back(sycl::queue &queue, const Word *source, std::size_t count,
                       const std::vector<sycl::event> &after = {}) {
  Words words(count);
  queue.copy(source, words.data(), count, after).wait_and_throw();
  return words;
}

// Runs `body` with a name and a queue, for both orders and both kinds of submission.
template <typename Body> void on_each_kind_of_queue(Body body) {
  using in_order = sycl::property::queue::in_order;
  using immediate = sycl::ext::intel::property::queue::immediate_command_list;
  using batched = sycl::ext::intel::property::queue::no_immediate_command_list;
  const std::pair<std::string, sycl::property_list> kinds[] = {
      {"in-order immediate", {in_order{}, immediate{}}},
      {"out-of-order immediate", {immediate{}}},
      {"in-order batched", {in_order{}, batched{}}},
      {"out-of-order batched", {batched{}}},
  };
  for (const auto &[name, properties] : kinds) {
    sycl::queue queue{sycl::gpu_selector_v, properties};
    body(name, queue);
    queue.wait_and_throw();
  }
}
