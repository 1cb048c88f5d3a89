// SYCL programs whose output must not depend on the adapter. tools/test-sycl builds and runs them.
// They share one translation unit, because SYCL's headers take most of the build's time.

#include <map>

#include "buffers.hpp"
#include "devices.hpp"
#include "host_tasks.hpp"
#include "leaving.hpp"
#include "native_kernel.hpp"
#include "ordered_allocation.hpp"
#include "profiling.hpp"
#include "reusable_events.hpp"
#include "usm.hpp"
#include "virtual_memory.hpp"

// Runs the named program, or lists them all.
int main(int count, char **arguments) {
  const std::map<std::string, void (*)()> programs{
      {"usm", usm},
      {"buffers", buffers},
      {"host_tasks", host_tasks},
      {"profiling", profiling},
      {"devices", devices},
      {"native_kernel", native_kernel},
      {"ordered_allocation", ordered_allocation},
      {"virtual_memory", virtual_memory},
#ifdef SYCL_EXT_ONEAPI_REUSABLE_EVENTS
      {"reusable_events", reusable_events},
#endif
      {"exit_in_flight", exit_in_flight},
      {"return_in_flight", return_in_flight},
      {"release_at_exit", release_at_exit},
  };
  if (count < 2) {
    for (const auto &program : programs) std::cout << program.first << '\n';
    return EXIT_SUCCESS;
  }
  try {
    programs.at(arguments[1])();
  } catch (const std::exception &error) {
    std::cerr << arguments[1] << ": " << error.what() << '\n';
    return EXIT_FAILURE;
  }
}
