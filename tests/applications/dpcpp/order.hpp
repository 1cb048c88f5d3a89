// Kernels among host tasks, timers, other devices, other threads and the end of the process.
#pragma once

#include <unistd.h>

#include <csignal>
#include <thread>

#include "memory.hpp"

inline void host_tasks() {
  on_each_kind_of_queue([](const std::string &name, sycl::queue &queue) {
    constexpr std::size_t count = 1000;
    Word *words = sycl::malloc_shared<Word>(count, queue);
    std::iota(words, words + count, 0);
    Words wanted = counting(count, 0);
    sycl::event step;
    for (int round = 0; round < 10; ++round) {
      step = apply(queue, words, {1, words, 3}, count, {step});
      step = queue.submit([&](sycl::handler &handler) {
        handler.depends_on(step);
        handler.host_task([=] { std::rotate(words, words + 1, words + count); });
      });
      wanted = applied(wanted, 3, 1);
      std::rotate(wanted.begin(), wanted.begin() + 1, wanted.end());
    }
    step.wait_and_throw();
    expect_equal(name + ": kernels and host tasks in turn", Words(words, words + count), wanted);
    sycl::free(words, queue);
  });
}

inline void profiling() {
  namespace when = sycl::info::event_profiling;
  constexpr std::size_t count = 1 << 18;
  sycl::queue queue{sycl::gpu_selector_v, sycl::property::queue::enable_profiling{}};
  Word *words = sycl::malloc_device<Word>(count, queue);
  sycl::event step = queue.memset(words, 0, count * sizeof(Word));
  bool ordered = true;
  for (int round = 0; round < 5; ++round) {
    sycl::event next = apply(queue, words, {1, words, 1}, count, {step});
    next.wait_and_throw();
    const auto start = next.get_profiling_info<when::command_start>();
    ordered = ordered && step.get_profiling_info<when::command_end>() <= start &&
              start < next.get_profiling_info<when::command_end>();
    step = next;
  }
  expect("each kernel starts after the last one's end, and takes time", ordered);
  sycl::free(words, queue);
}

// The runner gives it two linked cards.
inline void devices() {
  constexpr std::size_t count = 5000;
  const auto cards = sycl::device::get_devices(sycl::info::device_type::gpu);
  expect("there are two cards", cards.size() == 2);
  const sycl::context context{cards};
  sycl::queue first{context, cards[0]}, second{context, cards[1]};
  Word *near = sycl::malloc_device<Word>(count, first), *far = sycl::malloc_device<Word>(count, second);
  const Words start = counting(count, 1);
  sycl::event step = apply(first, near, {1, near, 2}, count, {first.copy(start.data(), near, count)});
  step = apply(second, far, {0, far, 5}, count, {second.copy(near, far, count, step)});
  expect_equal("a block that goes from card to card", read_back(second, far, count, {step}), applied(start, 10, 5));
  sycl::free(near, context);
  sycl::free(far, context);

  Words words = start;
  {
    sycl::buffer<Word> buffer{words};
    for (int round = 0; round < 6; ++round) add_to(round % 2 ? second : first, buffer, 1);
  }
  expect_equal("a buffer that migrates", words, counting(count, 7));
}

inline void threads() {
  constexpr std::size_t count = 500;
  sycl::queue common{sycl::gpu_selector_v};
  std::vector<Words> results(4);
  std::vector<std::thread> workers;
  for (char index = 0; index < 4; ++index) {
    workers.emplace_back([&, index] {
      sycl::queue queue = index < 2 ? common : sycl::queue{common.get_device(), sycl::property::queue::in_order{}};
      Word *words = sycl::malloc_device<Word>(count, queue);
      sycl::event step = queue.memset(words, 0, count * sizeof(Word));
      for (int round = 0; round < 100; ++round) step = apply(queue, words, {index, words, 1}, count, {step});
      results[index] = read_back(queue, words, count, {step});
      sycl::free(words, queue);
    });
  }
  for (auto &worker : workers) worker.join();
  for (Word index = 0; index < 4; ++index)
    expect_equal("one kernel with each thread's own arguments", results[index], Words(count, index * 100));
}

// A thread that the runtimes started with the signal open would take it, and end the process.
inline void signals() {
  sycl::queue queue{sycl::gpu_selector_v};
  Word *words = sycl::malloc_device<Word>(1 << 16, queue);
  apply(queue, words, {1, words, 1}, 1 << 16).wait_and_throw();
  sycl::free(words, queue);
  sigset_t wanted;
  sigemptyset(&wanted);
  sigaddset(&wanted, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
  kill(getpid(), SIGTERM);
  expect("the program gets the signal that it waits for", sigwaitinfo(&wanted, nullptr) == SIGTERM);
}

inline void exit_in_flight() {
  constexpr std::size_t count = 1 << 20;
  sycl::queue queue{sycl::gpu_selector_v, sycl::property::queue::in_order{}};
  Word *words = sycl::malloc_device<Word>(count, queue);
  for (int round = 0; round < 200; ++round) apply(queue, words, {1, words, 3}, count);
  std::cout << "the kernels are submitted" << std::endl;
  std::exit(EXIT_SUCCESS);
}

inline void launch_at_exit() {
  static sycl::queue queue{sycl::gpu_selector_v, sycl::property::queue::in_order{}};
  static Word *word = sycl::malloc_shared<Word>(1, queue);
  std::atexit([] {
    apply(queue, word, {1, word, 2}, 1).wait_and_throw();
    expect_equal("a kernel from an exit handler", {*word}, {7});
    sycl::free(word, queue);
  });
  *word = 1;
  apply(queue, word, {1, word, 2}, 1);
}
