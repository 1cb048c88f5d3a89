// Events that are signalled again and again, which release 2026.2 brought.
#pragma once

#include "common.hpp"

#ifdef SYCL_EXT_ONEAPI_REUSABLE_EVENTS
#include <sycl/ext/oneapi/experimental/reusable_events.hpp>

inline void reusable_events() {
  namespace experimental = sycl::ext::oneapi::experimental;
  constexpr std::size_t count = 1 << 18;
  constexpr Word rounds = 20;
  const sycl::property::queue::in_order in_order;
  sycl::queue producer{sycl::gpu_selector_v, in_order}, consumer{sycl::gpu_selector_v, in_order};
  Word *block = sycl::malloc_device<Word>(count, producer), *results = sycl::malloc_host<Word>(rounds, producer);
  sycl::event filled = experimental::make_event(producer.get_context());
  sycl::event taken = experimental::make_event(producer.get_context());
  Words wanted;
  for (Word round = 0; round < rounds; ++round) {
    experimental::enqueue_wait_event(producer, taken);
    producer.memset(block, static_cast<int>(round), count * sizeof(Word));
    experimental::enqueue_signal_event(producer, filled);
    experimental::enqueue_wait_event(consumer, filled);
    consumer.copy(block + count - 1, results + round, 1);
    experimental::enqueue_signal_event(consumer, taken);
    wanted.push_back(round * 0x01010101);
  }
  taken.wait();
  expect_equal("two queues that take turns", Words(results, results + rounds), wanted);

  sycl::event of_a_command = producer.memset(block, 1, count * sizeof(Word));
  for (int round = 0; round < 20; ++round) producer.memset(block, 1, count * sizeof(Word));
  producer.copy(block, results, 1);
  experimental::enqueue_signal_event(producer, of_a_command);
  of_a_command.wait();
  expect("a command's event can be signalled again", results[0] == 0x01010101);

  using when = sycl::info::event_profiling::command_end;
  const experimental::properties with_times{experimental::enable_profiling{true}};
  sycl::event timed = experimental::make_event(producer.get_context(), with_times);
  std::uint64_t ends[2];
  for (auto &end : ends) {
    producer.memset(block, 0, count * sizeof(Word));
    experimental::enqueue_signal_event(producer, timed);
    timed.wait();
    end = timed.get_profiling_info<when>();
  }
  expect("an event with profiling has the time of its last signal", ends[0] < ends[1]);

  producer.memset(block, 2, count * sizeof(Word));
  producer.copy(block, results, 1);
  producer.get_device().ext_oneapi_wait();
  expect("a wait on the device covers its queues", results[0] == 0x02020202);
  for (Word *memory : {block, results}) sycl::free(memory, producer);
}
#endif
