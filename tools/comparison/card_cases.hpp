// What is measured on Intel's driver over the stand-in GPU: each operation, with each use of events, in each mode.
#pragma once

#include "bare.hpp"
#include "cases.hpp"

#include <utility>

// What lasts for the whole process.
struct CardRig {
  CardRig(ur_device_handle_t device, const std::string &kernels)
      : context(device), kernel(context, read_file(kernels)) {
    for (auto *blocks : {sources, targets}) {
      blocks[int(Memory::Device)] = context.allocate<Memory::Device>(sizeof(Words));
      blocks[int(Memory::Host)] = context.allocate<Memory::Host>(sizeof(Words));
      blocks[int(Memory::Shared)] = context.allocate<Memory::Shared>(sizeof(Words));
      blocks[int(Memory::Heap)] = heap_block();
    }
  }

  Context context;
  StoreKernel kernel;
  void *sources[4] = {}, *targets[4] = {};
};

class AdapterSubmitter {
public:
  AdapterSubmitter(const Submission &description, const CardRig &rig)
      : description(description), rig(rig), queue(rig.context, flags()), from(rig.sources[int(description.from)]),
        to(rig.targets[int(description.to)]) {
    copy_now(from, written_words().data());
    copy_now(to, Words{}.data());
  }

  void submit() {
    ur_event_handle_t event = nullptr;
    enqueue(last ? 1 : 0, last ? &last : nullptr, description.events == Events::None ? nullptr : &event);
    if (description.events == Events::Chained) std::swap(event, last);
    if (event) CHECK(urEventRelease(event));
  }

  void flush() const { CHECK(urQueueFlush(queue.handle)); }

  void finish() {
    queue.finish();
    if (last) CHECK(urEventRelease(std::exchange(last, nullptr)));
  }

  void check() {
    Words found{};
    copy_now(found.data(), to);
    if (found != written_words()) fail("the adapter left the wrong bytes");
  }

  const Submission description;

private:
  ur_queue_flags_t flags() const {
    return (description.batched ? UR_QUEUE_FLAG_SUBMISSION_BATCHED : UR_QUEUE_FLAG_SUBMISSION_IMMEDIATE) |
           (description.out_of_order ? UR_QUEUE_FLAG_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0);
  }

  void enqueue(uint32_t count, const ur_event_handle_t *waits, ur_event_handle_t *event) const {
    switch (description.operation) {
    case Operation::Copy:
      CHECK(urEnqueueUSMMemcpy(queue.handle, false, to, from, sizeof(Words), count, waits, event));
      break;
    case Operation::Fill:
      CHECK(urEnqueueUSMFill(queue.handle, to, sizeof written_word, &written_word, sizeof(Words), count, waits, event));
      break;
    case Operation::Launch:
      rig.kernel.launch(queue, to, written_word, Words().size(), Words().size(), count, waits, event);
    }
  }

  void copy_now(void *target, const void *source) {
    CHECK(urEnqueueUSMMemcpy(queue.handle, false, target, source, sizeof(Words), 0, nullptr, nullptr));
    flush();
    wait_for_stand_in();
    finish();
  }

  const CardRig &rig;
  const Queue queue;
  void *from, *to;
  ur_event_handle_t last = nullptr;
};

inline const CardRig &card_rig(ur_device_handle_t device, const std::string &kernels) {
  static const auto &rig = *new CardRig(device, kernels);
  return rig;
}

// A finished in-order graph of 100 launches.
inline ur_exp_command_buffer_handle_t record_graph(const CardRig &rig) {
  const ur_exp_command_buffer_desc_t description{UR_STRUCTURE_TYPE_EXP_COMMAND_BUFFER_DESC, nullptr, false, true, false};
  ur_exp_command_buffer_handle_t graph = nullptr;
  CHECK(urCommandBufferCreateExp(rig.context.handle, rig.context.device, &description, &graph));
  for (int i = 0; i < 100; ++i) rig.kernel.record(graph, rig.targets[int(Memory::Device)], written_word, Words().size());
  CHECK(urCommandBufferFinalizeExp(graph));
  return graph;
}

// The median of some samples of `sample`.
template <class Sample> Timing median_of(Sample sample) {
  std::array<double, 21> times;
  std::ranges::generate(times, sample);
  std::ranges::sort(times);
  return {times[times.size() / 2], times[0]};
}

inline std::vector<Case> graph_cases(const std::string &kernels) {
  const auto recording = [=](ur_device_handle_t device) {
    return median_of([&rig = card_rig(device, kernels)] {
      ur_exp_command_buffer_handle_t graph = nullptr;
      const double time = thread_time_of([&] { graph = record_graph(rig); });
      CHECK(urCommandBufferReleaseExp(graph));
      return time;
    });
  };
  const auto replaying = [=](ur_device_handle_t device) {
    static const auto graph = record_graph(card_rig(device, kernels));
    static const auto &queue = *new Queue(card_rig(device, kernels).context, UR_QUEUE_FLAG_SUBMISSION_IMMEDIATE);
    return median_of([] {
      const double start = now();
      CHECK(urEnqueueCommandBufferExp(queue.handle, graph, 0, nullptr, nullptr));
      const double time = now() - start; // The thread's own clock takes too long to read for so short a call.
      queue.finish();
      return time;
    });
  };
  return {{"graph of 100 launches, record and finish", 1, recording, nullptr, true},
          {"graph of 100 launches, replay", 1, replaying, nullptr, true}};
}

inline Case card_case(std::string name, Submission submission, const std::string &kernels) {
  const auto run = [=](ur_device_handle_t device) {
    return measure_kept<AdapterSubmitter>(submission, card_rig(device, kernels));
  };
  const auto run_bare = [=](bool offload) {
    static const auto &driver = *new BareDriver(kernels);
    return measure_kept<BareSubmitter>(submission, driver, offload);
  };
  const bool has_floor = submission.events != Events::Chained && !submission.out_of_order;
  return {std::move(name), 1, run, has_floor ? std::function<Timing(bool)>(run_bare) : nullptr};
}

inline std::vector<Case> card_cases(const std::string &kernels) {
  const std::pair<std::string, Memory> kinds[] = {
      {"device", Memory::Device}, {"host", Memory::Host}, {"shared", Memory::Shared}, {"heap", Memory::Heap}};
  const std::pair<std::string, Events> uses[] = {
      {"no event", Events::None}, {"with an event", Events::One}, {"chained", Events::Chained}};
  std::vector<Case> cases = graph_cases(kernels);
  const auto add = [&](const std::string &what, Operation operation, Memory from, Memory to) {
    for (const bool batched : {false, true}) {
      for (const bool out_of_order : {false, true}) {
        const std::string mode = std::string(batched ? "batched" : "immediate") +
                                 (out_of_order ? " out-of-order" : " in-order");
        for (const auto &[use, events] : uses) {
          const Submission submission{operation, from, to, events, batched, out_of_order};
          cases.push_back(card_case(what + ", " + mode + ", " + use, submission, kernels));
        }
      }
    }
  };
  add("launch", Operation::Launch, Memory::Device, Memory::Device);
  add("fill", Operation::Fill, Memory::Device, Memory::Device);
  for (const auto &[source, from] : kinds) {
    for (const auto &[target, to] : kinds) add(source + " to " + target, Operation::Copy, from, to);
  }
  cases.push_back(crowded_queue_case(wait_for_stand_in, 1000));
  return cases;
}
