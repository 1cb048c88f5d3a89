// What the host's version of a kernel sees of its launch.
#pragma once
#include "kernels.h"
#include "settings.h"

#include <algorithm>
#include <cstring>

namespace standin {

// A launch of a known kernel, with its arguments and its range of work items.
class Call {
public:
  Call(const Kernel &kernel, const Launch &launch, const AddressSpace &space)
      : space(space), kernel_(kernel), launch_(launch) {}

  // One of the `parts` components of an argument.
  uint64_t argument(unsigned index, unsigned part = 0, unsigned parts = 1) const {
    auto field = kernel_.arguments.find(index);
    if (field == kernel_.arguments.end())
      unsupported((kernel_.name + " without its argument").c_str(), index);
    return component(field->second, part, parts);
  }
  uint64_t group_size(unsigned axis = 0) const { return component(kernel_.group_size, axis, 3); }
  uint64_t global_size(unsigned axis) const { return launch_.count[axis] * group_size(axis); }
  uint64_t global_offset(unsigned axis) const { return component(kernel_.global_offset, axis, 3); }
  uint64_t first(unsigned axis = 0) const { return launch_.first[axis] * group_size(axis); }
  uint64_t end(unsigned axis = 0) const { return launch_.end[axis] * group_size(axis); }

  // Each work item below `limit` moves `unit` bytes.
  void copy(uint64_t to, uint64_t from, uint64_t unit, uint64_t limit = UINT64_MAX) const {
    if (uint64_t stop = std::min(end(), limit); stop > first())
      space.copy(to + first() * unit, from + first() * unit, (stop - first()) * unit);
  }

  // Each work item writes `unit` bytes of a pattern that repeats from `to` onwards.
  void fill(uint64_t to, std::vector<char> pattern, uint64_t unit) const {
    std::rotate(pattern.begin(), pattern.begin() + first() * unit % pattern.size(), pattern.end());
    space.fill(to + first() * unit, pattern.data(), pattern.size(), (end() - first()) * unit);
  }

  std::vector<char> pattern_at(uint64_t address, uint64_t size) const {
    std::vector<char> pattern(size);
    space.read(address, pattern.data(), size);
    return pattern;
  }

  std::vector<char> pattern_in(unsigned index, unsigned size) const {
    uint64_t value = argument(index);
    auto bytes = reinterpret_cast<const char *>(&value);
    return {bytes, bytes + size};
  }

  const AddressSpace &space;

private:
  uint64_t component(Field field, unsigned part, unsigned parts) const {
    uint64_t value = 0, size = field.size / parts;
    if (size == 0 || size > sizeof value)
      unsupported((kernel_.name + " with a field of size").c_str(), field.size);
    memcpy(&value, &launch_.payload[field.offset + part * size], size);
    return value;
  }

  const Kernel &kernel_;
  const Launch &launch_;
};

struct Effect {
  std::string_view name;
  void (*run)(const Call &);
};

// The effect of a kernel of the driver's, or of the module of test kernels. Null if it has none.
const Effect *builtin_effect(std::string_view name);
const Effect *test_kernel_effect(std::string_view name);

} // namespace standin
