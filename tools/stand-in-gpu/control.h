// What a test can do to the card: hold its work, wait until it stands still, and lose it.
#pragma once
#include <atomic>
#include <cstdint>

namespace standin {

// Shows whether one engine is getting anywhere.
class Activity {
public:
  Activity();
  ~Activity();

  std::atomic<bool> has_work{false};
  std::atomic<uint64_t> pauses{0};
};

// Paces a loop that polls memory. The host's writes wake nobody, so there is nothing to block on.
class Backoff {
public:
  void pause();
  bool has_paused() const { return rounds_ > 0; }

private:
  unsigned rounds_ = 0;
};

// Called whenever an engine does something that another may be waiting for.
void count_progress();
// Whether the engine must put off the copy, fill or launch that it has reached.
bool is_held(const Activity &engine);
// Whether STAND_IN_GPU_LOSE_AFTER has struck, or a test has asked for the loss.
bool card_is_lost();
// Called before each copy, fill and launch, to apply the delay and count towards the loss.
void begin_work();

} // namespace standin
