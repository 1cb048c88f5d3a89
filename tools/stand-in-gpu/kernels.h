// The kernels that the host carries out: the driver's own for copies and fills, and the project's test kernels.
#pragma once
#include "memory.h"

#include <string>
#include <string_view>
#include <vector>

namespace standin {

// Where a value lies in a launch's payload.
struct Field {
  unsigned offset = 0, size = 0;
};

struct Effect;

struct Kernel {
  std::string name;
  const Effect *effect;
  std::string_view code;
  std::map<unsigned, Field> arguments;
  Field group_size, global_offset;
  unsigned payload_size = 0;
};

struct Launch {
  uint64_t first[3], end[3], count[3]; // In groups: this context's share, and the whole launch.
  std::vector<char> payload;
};

// The known kernel that a launch starting at `entry` runs, or null for any other kernel.
const Kernel *recognise(const AddressSpace &space, uint64_t entry);

} // namespace standin
