#include "control.h"

#include "settings.h"
#include "streamer.h"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <set>
#include <unistd.h>

namespace standin {
namespace {

struct Hold {
  bool sealed = false;
  std::set<const Activity *> caught;
};

struct Controls {
  std::mutex lock;
  std::condition_variable look_again;
  std::set<const Activity *> engines;
  std::map<uint64_t, Hold> holds;
  uint64_t last_hold = 0;
};

// Never destroyed, since engines still run while the process exits.
Controls &controls() {
  static auto *all = new Controls;
  return *all;
}

std::atomic<uint64_t> work_begun{0}, progress{0};
std::atomic<bool> lost{false};

// Returns once each engine has run out of work, or has looked twice in vain for what it waits for.
void let_each_engine_look() {
  std::unique_lock held(controls().lock);
  std::map<const Activity *, uint64_t> before;
  for (const Activity *engine : controls().engines)
    before[engine] = engine->pauses;
  auto may_move = [&](const Activity *engine) { return engine->has_work && engine->pauses < before[engine] + 2; };
  while (std::ranges::any_of(controls().engines, may_move)) {
    controls().look_again.notify_all();
    held.unlock();
    usleep(50);
    held.lock();
  }
}

void wait_until_idle() {
  uint64_t seen;
  do {
    seen = progress;
    let_each_engine_look();
  } while (seen != progress);
}

} // namespace

Activity::Activity() {
  std::lock_guard held(controls().lock);
  controls().engines.insert(this);
}

Activity::~Activity() {
  std::lock_guard held(controls().lock);
  controls().engines.erase(this);
}

void Backoff::pause() {
  constexpr unsigned step_us = 10, longest_us = 1000;
  std::unique_lock held(controls().lock);
  controls().look_again.wait_for(held, std::chrono::microseconds(std::min(step_us * ++rounds_, longest_us)));
}

void count_progress() { progress++; }

bool is_held(const Activity &engine) {
  std::lock_guard held(controls().lock);
  bool is_caught = false;
  for (auto &[id, hold] : controls().holds) {
    if (!hold.sealed)
      hold.caught.insert(&engine);
    is_caught |= hold.caught.contains(&engine);
  }
  return is_caught;
}

bool card_is_lost() { return lost || (settings().lose_after && work_begun >= settings().lose_after); }

void begin_work() {
  if (settings().delay_us)
    usleep(settings().delay_us);
  work_begun++;
  if (card_is_lost())
    throw Abandoned{};
}

// Tests and benchmarks find these with dlsym.
#pragma GCC visibility push(default)
extern "C" {

// Returns when no engine can go on by itself. It sleeps, and so costs its thread next to no time.
void stand_in_gpu_wait_until_idle() { wait_until_idle(); }

// Lets earlier work run as far as it can, and then stops each engine at its next copy, fill or launch.
uint64_t stand_in_gpu_hold() {
  wait_until_idle();
  std::lock_guard held(controls().lock);
  controls().holds[++controls().last_hold] = {};
  return controls().last_hold;
}

// The engines that the hold has stopped stay so, and it stops no others.
void stand_in_gpu_seal(uint64_t hold) {
  wait_until_idle();
  std::lock_guard held(controls().lock);
  controls().holds.at(hold).sealed = true;
}

void stand_in_gpu_release(uint64_t hold) {
  std::lock_guard held(controls().lock);
  controls().holds.erase(hold);
}

// Bans every context from now on.
void stand_in_gpu_lose() { lost = true; }
}
#pragma GCC visibility pop

} // namespace standin
