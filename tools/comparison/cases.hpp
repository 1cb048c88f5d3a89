// What is measured. Each measurement starts from a new context, and leaves nothing allocated.
#pragma once

#include "timing.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <barrier>
#include <cmath>
#include <fstream>
#include <functional>
#include <random>
#include <thread>
#include <unordered_map>
#include <vector>

constexpr size_t KiB = 1024, MiB = 1024 * KiB, small_size = KiB;

// The time that one operation takes on one thread, while all the threads run `work(thread, start)`.
template <class Work> Timing on_threads(unsigned count, Work work) {
  std::vector<Timing> timings(count);
  std::barrier<> start(count);
  {
    std::vector<std::jthread> threads;
    for (unsigned i = 0; i < count; ++i) threads.emplace_back([&, i] { timings[i] = work(i, start); });
  }
  Timing average{0, 0};
  for (const Timing &timing : timings) {
    average.mean += timing.mean / count;
    average.fastest += timing.fastest / count;
  }
  return average;
}

struct Block {
  void *pointer;
  size_t size;
};

inline void free_after_checking(const Context &context, std::vector<Block> blocks) {
  std::ranges::sort(blocks, {}, &Block::pointer);
  for (size_t i = 1; i < blocks.size(); ++i) {
    if (static_cast<char *>(blocks[i - 1].pointer) + blocks[i - 1].size > blocks[i].pointer) fail("two blocks overlap");
  }
  for (const Block &block : blocks) context.free(block.pointer);
}

template <Memory kind> Timing small_pairs(ur_device_handle_t device, unsigned threads) {
  const Context context(device);
  return on_threads(threads, [&](unsigned, std::barrier<> &start) {
    start.arrive_and_wait();
    return measure(step_length, [&] {
      for (size_t i = 0; i < step_length; ++i) context.free(context.allocate<kind>(small_size));
    });
  });
}

inline Timing large_pairs(ur_device_handle_t device) {
  const Context context(device);
  return measure(64, [&] {
    for (size_t i = 0; i < 64; ++i) context.free(context.allocate((4 + i * 37 % 61) * MiB));
  });
}

inline Timing burst(ur_device_handle_t device) {
  const Context context(device);
  std::array<void *, 128> blocks{};
  return measure(blocks.size(), [&] {
    for (void *&block : blocks) block = context.allocate(128 * KiB);
    for (void *block : blocks) context.free(block);
  });
}

// Each thread replaces one of its 1,000 blocks, chosen at random. Sizes are spread evenly over the powers of two.
inline Timing churn(ur_device_handle_t device, unsigned threads) {
  const Context context(device);
  return on_threads(threads, [&](unsigned thread, std::barrier<> &start) {
    std::mt19937 random(thread);
    const auto any_size = [&] { return size_t(std::exp2(std::uniform_real_distribution(6.0, 20.0)(random))); };
    std::vector<Block> live(1000);
    for (Block &block : live) {
      block.size = any_size();
      block.pointer = context.allocate(block.size);
    }
    std::vector<std::array<uint32_t, 2>> plan(64 * step_length);
    for (auto &[slot, size] : plan) slot = random() % live.size(), size = any_size();

    size_t next = 0;
    const auto step = [&] {
      for (size_t i = 0; i < step_length; ++i) {
        const auto [slot, size] = plan[next + i];
        context.free(live[slot].pointer);
        live[slot] = {context.allocate(size), size};
      }
      next = (next + step_length) % plan.size();
    };
    do step();
    while (next != 0);
    start.arrive_and_wait();
    const Timing timing = measure(step_length, step);
    start.arrive_and_wait();
    free_after_checking(context, live);
    return timing;
  });
}

// One thread allocates batches of blocks, and another frees them.
inline Timing free_elsewhere(ur_device_handle_t device) {
  const Context context(device);
  std::array<std::array<void *, step_length>, 4> batches{};
  alignas(128) std::atomic<size_t> filled = 0;
  alignas(128) std::atomic<size_t> freed = 0;
  const std::jthread consumer([&](std::stop_token done) {
    while (!done.stop_requested() || freed < filled) {
      if (freed == filled) {
        std::this_thread::yield();
        continue;
      }
      for (void *block : batches[freed % batches.size()]) context.free(block);
      ++freed;
    }
  });
  return measure(step_length, [&] {
    while (filled - freed == batches.size()) std::this_thread::yield();
    for (void *&block : batches[filled % batches.size()]) block = context.allocate(small_size);
    ++filled;
  });
}

// A step is a run of submissions and the wait for them, so that work which an adapter puts off is paid for.
template <class Submit> Timing submissions(const Queue &queue, Submit submit) {
  constexpr size_t run = 4 * step_length;
  return measure(run, [&] {
    for (size_t i = 0; i < run; ++i) submit(i);
    queue.finish();
  });
}

template <bool with_event> Timing copies(ur_device_handle_t device, ur_queue_flags_t flags) {
  const Context context(device);
  const Queue queue(context, flags);
  void *from = context.allocate(small_size), *to = context.allocate(small_size);
  const Timing timing = submissions(queue, [&](size_t) {
    ur_event_handle_t event = nullptr;
    CHECK(urEnqueueUSMMemcpy(queue.handle, false, to, from, 64, 0, nullptr, with_event ? &event : nullptr));
    if constexpr (with_event) CHECK(urEventRelease(event));
  });
  free_after_checking(context, {{from, small_size}, {to, small_size}});
  return timing;
}

inline Timing launches(ur_device_handle_t device) {
  const Context context(device);
  const StoreKernel kernel(context);
  const Queue queue(context, UR_QUEUE_FLAG_SUBMISSION_IMMEDIATE);
  void *target = context.allocate(small_size);
  const Timing timing = submissions(queue, [&](size_t i) { kernel.launch(queue, target, i, 1024, 64); });
  context.free(target);
  return timing;
}

// The time that passes in the slowest thousandth of submissions, while eight threads submit to one queue.
inline Timing crowded_queue(ur_device_handle_t device, void (*let_device_finish)(), size_t each) {
  constexpr unsigned threads = 8;
  const Context context(device);
  const Queue queue(context, UR_QUEUE_FLAG_SUBMISSION_IMMEDIATE);
  void *from = context.allocate(small_size), *to = context.allocate(small_size);
  std::vector<double> times(threads * each);
  const auto run = [&] {
    on_threads(threads, [&](unsigned thread, std::barrier<> &start) {
      start.arrive_and_wait();
      for (size_t i = 0; i < each; ++i) {
        const double before = now();
        CHECK(urEnqueueUSMMemcpy(queue.handle, false, to, from, 64, 0, nullptr, nullptr));
        times[thread * each + i] = now() - before;
      }
      return Timing{};
    });
    let_device_finish();
    queue.finish();
  };
  run(); // To warm up.
  run();
  free_after_checking(context, {{from, small_size}, {to, small_size}});
  std::ranges::sort(times);
  const double slow = times[times.size() * 999 / 1000];
  return {slow, slow};
}

inline Case crowded_queue_case(void (*let_device_finish)(), size_t each) {
  const auto run = [=](ur_device_handle_t device) { return crowded_queue(device, let_device_finish, each); };
  return {"8 threads on one queue, 99.9th percentile", 1, run, nullptr, true};
}

// With one copy, because an adapter may put off making its command list until the first use.
inline Timing queues(ur_device_handle_t device) {
  const Context context(device);
  void *from = context.allocate(small_size), *to = context.allocate(small_size);
  const Timing timing = measure(16, [&] {
    for (int i = 0; i < 16; ++i) {
      const Queue queue(context, UR_QUEUE_FLAG_SUBMISSION_IMMEDIATE);
      CHECK(urEnqueueUSMMemcpy(queue.handle, false, to, from, 64, 0, nullptr, nullptr));
      queue.finish();
    }
  });
  free_after_checking(context, {{from, small_size}, {to, small_size}});
  return timing;
}

inline Timing unused_queues(ur_device_handle_t device) {
  const Context context(device);
  return measure(16, [&] {
    for (int i = 0; i < 16; ++i) const Queue queue(context, UR_QUEUE_FLAG_SUBMISSION_IMMEDIATE);
  });
}

inline Timing contexts(ur_device_handle_t device) {
  return measure(1, [&] { const Context context(device); });
}

// Replays one of the project's traces once, from empty pools. An operation is a row.
inline Timing replay(ur_device_handle_t device, const std::string &path) {
  struct Row {
    size_t slot, size; // A size of 0 frees the slot's block.
  };
  std::vector<Row> rows;
  std::unordered_map<unsigned long long, size_t> slots;
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  while (std::getline(file, line)) {
    unsigned long long pointer = 0;
    size_t size = 0;
    if (std::sscanf(line.c_str(), "%*[a-z],%llx,%zu", &pointer, &size) != 2) fail(path + " has the row " + line);
    rows.push_back({slots.try_emplace(pointer, slots.size()).first->second, line.starts_with("free") ? 0 : size});
  }
  if (rows.empty()) fail(path + " has no rows");

  const Context context(device);
  std::vector<Block> blocks(slots.size());
  const double start = now();
  for (const auto [slot, size] : rows) {
    if (size == 0) context.free(blocks[slot].pointer);
    blocks[slot] = {size == 0 ? nullptr : context.allocate(size), size};
  }
  const double each = (now() - start) / rows.size();
  std::erase_if(blocks, [](const Block &block) { return !block.pointer; });
  free_after_checking(context, blocks);
  return {each, each};
}

inline std::vector<Case> all_cases(unsigned threads, const std::string &traces) {
  using std::bind, std::placeholders::_1;
  const std::string many = ", " + std::to_string(threads) + " threads";
  std::vector<Case> cases = {
      {"small device allocate and free", 4, bind(small_pairs<Memory::Device>, _1, 1)},
      {"small device allocate and free" + many, 10, bind(small_pairs<Memory::Device>, _1, threads)},
      {"large block, 4 to 64 MiB", 3, large_pairs},
      {"128 blocks of 128 KiB", 4, burst},
      {"churn", 4, bind(churn, _1, 1)},
      {"churn" + many, 8, bind(churn, _1, threads)},
  };
  const std::pair<std::string, ur_queue_flags_t> modes[] = {
      {"in-order", UR_QUEUE_FLAG_SUBMISSION_IMMEDIATE},
      {"out-of-order", UR_QUEUE_FLAG_SUBMISSION_IMMEDIATE | UR_QUEUE_FLAG_OUT_OF_ORDER_EXEC_MODE_ENABLE},
      {"batched", UR_QUEUE_FLAG_SUBMISSION_BATCHED},
  };
  for (const auto &[mode, flags] : modes) cases.push_back({"copy, " + mode, 1, bind(copies<false>, _1, flags)});
  for (const auto &[mode, flags] : modes) {
    cases.push_back({"copy with an event, " + mode, 1.25, bind(copies<true>, _1, flags)});
  }
  cases.push_back({"create and release a context", 5, contexts});
  cases.push_back({"kernel launch", 1, launches});
  cases.push_back(crowded_queue_case([] {}, 20000));
  cases.push_back({"free on another thread", 1, free_elsewhere});
  cases.push_back({"small host allocate and free", 1, bind(small_pairs<Memory::Host>, _1, 1)});
  cases.push_back({"small shared allocate and free", 1, bind(small_pairs<Memory::Shared>, _1, 1)});
  cases.push_back({"create and release a queue", 1, unused_queues});
  cases.push_back({"create, use and release a queue", 1, queues});
  for (const std::string name :
       {"gpt2-train", "llama-decode", "resnet50-train", "bert-checkpointed", "segment-infer"}) {
    cases.push_back({"trace " + name + ", each row", 1, bind(replay, _1, traces + "/" + name + ".csv")});
  }
  return cases;
}
