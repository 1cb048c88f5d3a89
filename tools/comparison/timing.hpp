// What a case is, and the clocks that time it.
#pragma once

#include "runtime.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>
#include <functional>
#include <memory>

#include <dlfcn.h>

// Nanoseconds for one operation: over the whole measurement, and in its fastest step.
struct Timing {
  double mean, fastest;
};

struct Case {
  std::string name;
  double target; // How many times faster than Intel's best we mean to be.
  std::function<Timing(ur_device_handle_t)> run;
  // The same work with no adapter, if the case has such a floor. Its argument asks the driver for copy offload.
  std::function<Timing(bool)> run_bare = nullptr;
  bool against_v2_only = false;
};

constexpr size_t step_length = 256; // Operations between two readings of the clock.

inline double now() {
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

template <class Step> Timing repeat_for(double nanoseconds, size_t operations, Step &step) {
  const double start = now();
  double last = start, fastest = INFINITY, steps = 0;
  do {
    step();
    const double end = now();
    fastest = std::min(fastest, end - last);
    last = end;
    ++steps;
  } while (last - start < nanoseconds);
  return {(last - start) / steps / operations, fastest / operations};
}

// Times `step`, which does `operations` operations, once caches and pools are warm.
template <class Step> Timing measure(size_t operations, Step step) {
  repeat_for(4e6, operations, step);
  return repeat_for(16e6, operations, step);
}

template <class Work> double thread_time_of(Work work) {
  timespec start, end;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
  work();
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
  return (end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec);
}

// Sleeps until the stand-in GPU has done all that it was given, which the driver's own waits would do by spinning.
inline void wait_for_stand_in() {
  static const auto wait = reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "stand_in_gpu_wait_until_idle"));
  if (!wait) fail("the stand-in GPU is not loaded");
  wait();
}

// This thread's processor time for one submission to the stand-in GPU. A step is a run of submissions, a flush, and a
// finish once the device is done, so that work which an adapter puts off is paid for and the stand-in's speed is not.
template <class Submitter> Timing measure_on_stand_in(Submitter &submitter) {
  const auto step = [&] {
    const double submitting = thread_time_of([&] {
      for (size_t i = 0; i < step_length; ++i) submitter.submit();
      submitter.flush();
    });
    wait_for_stand_in();
    return (submitting + thread_time_of([&] { submitter.finish(); })) / step_length;
  };
  step(); // The driver stops its ring while the other contenders take their turns.
  const double first = step(), second = step();
  return {(first + second) / 2, std::min(first, second)};
}

// Measures with one `Submitter` through all rounds of a case, so that it is in its steady state.
template <class Submitter, class Description, class... Rest>
Timing measure_kept(const Description &description, const Rest &...rest) {
  static Submitter *kept = nullptr;
  if (!kept || kept->description != description) {
    delete kept;
    kept = new Submitter(description, rest...);
    measure_on_stand_in(*kept);
    kept->check();
  }
  return measure_on_stand_in(*kept);
}
