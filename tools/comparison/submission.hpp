// The kinds of submission that are measured on Intel's driver.
#pragma once

#include "runtime.hpp"

#include <array>
#include <fstream>
#include <iterator>
#include <vector>

enum class Operation { Copy, Fill, Launch };
enum class Events { None, One, Chained };

struct Submission {
  Operation operation;
  Memory from, to;
  Events events;
  bool batched, out_of_order;

  bool operator==(const Submission &) const = default;
};

// Every operation leaves these 64 bytes at its destination. A launch is of `store`, with a work item for each word.
constexpr uint32_t written_word = 0x04030201;
using Words = std::array<uint32_t, 16>;

inline Words written_words() {
  Words words;
  words.fill(written_word);
  return words;
}

inline std::vector<uint8_t> read_file(const std::string &path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("cannot read " + path);
  return {std::istreambuf_iterator<char>(file), {}};
}
