// SYCL programs with kernels, whose output must not depend on the adapter. tools/test-dpcpp builds and runs them.
// They share one translation unit, because SYCL's headers take most of the build's time.

#include <map>

#include "graphs.hpp"
#include "groups.hpp"
#include "memory.hpp"
#include "modules.hpp"
#include "order.hpp"

#define PROGRAM(name) {#name, name}

// Runs the named program, or lists them all. An exception ends it with its message.
int main(int count, char **arguments) {
  const std::map<std::string, void (*)()> programs{
      PROGRAM(usm),        PROGRAM(buffers),   PROGRAM(offsets),        PROGRAM(reductions),     PROGRAM(local_memory),
      PROGRAM(constants),  PROGRAM(bundles),   PROGRAM(linking),        PROGRAM(device_global),  PROGRAM(host_tasks),
      PROGRAM(profiling),  PROGRAM(devices),   PROGRAM(exit_in_flight), PROGRAM(launch_at_exit), PROGRAM(threads),
      PROGRAM(signals),    PROGRAM(graph_replays), PROGRAM(graph_updates),
  };
  if (count > 1) return programs.at(arguments[1])(), EXIT_SUCCESS;
  for (const auto &[name, program] : programs) std::cout << name << '\n';
}
