#include "settings.h"

#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <unistd.h>

namespace standin {
namespace {

constexpr int unsupported_status = 70;

uint64_t number_from(const char *variable, uint64_t otherwise) {
  const char *text = getenv(variable);
  return text && *text ? strtoull(text, nullptr, 0) : otherwise;
}

Card parse_card(const char *row) {
  Card c{};
  char name[32];
  unsigned mebibytes, faults;
  int fields =
      sscanf(row ? row : "", "%31s %x %x %u.%u.%u %u %u %u %u %u %u %u %u %u %u %u", name, &c.pci_id, &c.revision,
             &c.ip_major, &c.ip_minor, &c.ip_revision, &c.tiles, &mebibytes, &c.slices, &c.cores, &c.eus_per_core,
             &c.render_engines, &c.compute_engines, &c.copy_engines, &c.address_bits, &c.clock_hz, &faults);
  if (fields != 17)
    unsupported("STAND_IN_GPU_CARD with a field count of", fields);
  c.name = name;
  c.tile_bytes = mebibytes ? number_from("STAND_IN_GPU_MIB", mebibytes) << 20 : 0;
  c.pages_on_demand = faults;
  return c;
}

} // namespace

const Settings &settings() {
  // Never destroyed, like every global here: engines still run while the process exits.
  static const Settings *all =
      new Settings{parse_card(getenv("STAND_IN_GPU_CARD")),    number_from("STAND_IN_GPU_TRACE", 0),
                   number_from("STAND_IN_GPU_DELAY_US", 0),    number_from("STAND_IN_GPU_LOSE_AFTER", 0),
                   number_from("STAND_IN_GPU_MIRROR", 0) != 0, number_from("STAND_IN_GPU_PEERS", 1) != 0};
  return *all;
}

uint64_t nanoseconds(int clock) {
  timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * uint64_t{1'000'000'000} + now.tv_nsec;
}

uint64_t ticks() {
  return static_cast<__uint128_t>(nanoseconds(CLOCK_MONOTONIC_RAW)) * card().clock_hz / 1'000'000'000;
}

void say(const char *format, ...) {
  char line[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  dprintf(STDERR_FILENO, "stand-in-gpu: %s\n", line);
}

void unsupported(const char *what, uint64_t code) {
  say("not modelled: %s %#" PRIx64, what, code);
  say("the stand-in was tested with release %s of Intel's driver, and this is release %s. Another release may emit "
      "commands that the stand-in has yet to learn: see docs/stand-in-gpu.md.",
      getenv("STAND_IN_GPU_TESTED_RELEASE") ?: "(unknown)", getenv("STAND_IN_GPU_RELEASE") ?: "(unknown)");
  _exit(unsupported_status);
}

} // namespace standin
