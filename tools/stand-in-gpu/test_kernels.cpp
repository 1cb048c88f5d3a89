// What each kernel of drivers/select/kernels/test_kernels.cl does to memory. Elements are 32-bit words.
#include "call.h"

namespace standin {
namespace {

using Words = std::vector<uint32_t>;

// The work items of this context that share their second and third ids.
struct Row {
  uint64_t start, length; // The linear id of its first item, and the number of items.
  uint64_t y, z;

  Words read(const Call &c, uint64_t array) const {
    Words words(length);
    c.space.read(array + 4 * start, words.data(), 4 * length);
    return words;
  }
};

template <class Visit> void for_each_row(const Call &c, Visit visit) {
  for (uint64_t z = c.first(2); z < c.end(2); z++)
    for (uint64_t y = c.first(1); y < c.end(1); y++)
      visit(Row{(z * c.global_size(1) + y) * c.global_size(0) + c.first(), c.end() - c.first(), y, z});
}

// Lets `change` rewrite each row's elements of an array.
template <class Change> void update_rows(const Call &c, uint64_t array, Change change) {
  for_each_row(c, [&](const Row &row) {
    Words words = row.read(c, array);
    change(words, row);
    c.space.write(array + 4 * row.start, words.data(), 4 * row.length);
  });
}

void multiply_and_add(const Call &c, uint64_t array, uint32_t factor, uint32_t addend) {
  update_rows(c, array, [&](Words &words, const Row &) {
    for (uint32_t &word : words)
      word = word * factor + addend;
  });
}

void mix(const Call &c) {
  update_rows(c, c.argument(0), [&](Words &words, const Row &row) {
    Words source = row.read(c, c.argument(1));
    for (size_t i = 0; i < words.size(); i++)
      words[i] = words[i] * 31 + source[i] + c.argument(2);
  });
}

void reverse_groups(const Call &c) {
  update_rows(c, c.argument(0), [&](Words &words, const Row &) {
    for (auto group = words.begin(); group != words.end(); group += c.group_size())
      std::reverse(group, group + c.group_size());
  });
}

void global_ids(const Call &c) {
  for_each_row(c, [&](const Row &row) {
    Words ids;
    for (uint64_t x = c.first(); x < c.end(); x++)
      for (uint64_t id : {x + c.global_offset(0), row.y + c.global_offset(1), row.z + c.global_offset(2)})
        ids.push_back(id);
    c.space.write(c.argument(0) + 3 * 4 * row.start, ids.data(), 4 * ids.size());
  });
}

constexpr Effect test_kernels[] = {
    {"add_one", [](const Call &c) { multiply_and_add(c, c.argument(0), 1, 1); }},
    {"scale", [](const Call &c) { multiply_and_add(c, c.argument(0), c.argument(1), 0); }},
    {"store", [](const Call &c) { multiply_and_add(c, c.argument(0), 0, c.argument(1)); }},
    {"add_one_indirect", [](const Call &c) { multiply_and_add(c, c.space.load<uint64_t>(c.argument(0)), 1, 1); }},
    {"mix", mix},
    {"reverse_groups", reverse_groups},
    {"global_ids", global_ids},
};

} // namespace

const Effect *test_kernel_effect(std::string_view name) {
  auto found = std::ranges::find(test_kernels, name, &Effect::name);
  return found == std::end(test_kernels) ? nullptr : found;
}

} // namespace standin
