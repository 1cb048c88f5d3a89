// Host tasks between device commands, barriers, and dependencies between queues and threads.
#pragma once

#include <future>
#include <thread>

#include "common.hpp"

inline void host_tasks_alternate_with_copies(const std::string &name, sycl::queue &queue) {
  constexpr std::size_t count = 256;
  Word *device = sycl::malloc_device<Word>(count, queue), *host = sycl::malloc_host<Word>(count, queue);
  sycl::event step = queue.memset(device, 0, count * sizeof(Word));
  Word wanted = 0;
  for (Word round = 1; round <= 20; ++round) {
    step = queue.copy(device, host, count, step);
    step = queue.submit([&](sycl::handler &handler) {
      handler.depends_on(step);
      handler.host_task([=] { std::for_each(host, host + count, [=](Word &word) { word = word * 3 + round; }); });
    });
    step = queue.copy(host, device, count, step);
    wanted = wanted * 3 + round;
  }
  expect_equal(name + ": 20 host tasks", read_back(queue, device, count, {step}), Words(count, wanted));
  for (Word *block : {host, device}) sycl::free(block, queue);
}

inline void a_host_task_holds_another_queue(const std::string &name, sycl::queue &queue) {
  sycl::queue other{queue.get_context(), queue.get_device()};
  Word *cells = sycl::malloc_shared<Word>(3, queue);
  std::promise<void> go;
  std::shared_future<void> may_go = go.get_future();
  sycl::event held = queue.submit([&](sycl::handler &handler) {
    handler.host_task([=] {
      may_go.wait();
      cells[0] = 41;
    });
  });
  sycl::event copied = other.copy(cells, cells + 1, 1, held);
  const auto status = copied.get_info<sycl::info::event::command_execution_status>();
  go.set_value();
  expect(name + ": a copy waits for a host task", status != sycl::info::event_command_status::complete);
  copied.wait();
  other.copy(cells + 1, cells + 2, 1);
  sycl::event behind = queue.ext_oneapi_submit_barrier({other.ext_oneapi_submit_barrier()});
  expect_equal(name + ": barriers on two queues", read_back(queue, cells, 3, {behind}), {41, 41, 41});
  other.wait();
  sycl::free(cells, queue);
}

inline void threads_share_a_queue(const std::string &name, sycl::queue &queue) {
  Words results(4);
  std::vector<std::thread> threads;
  for (Word index = 0; index < results.size(); ++index) {
    threads.emplace_back([&, index] {
      for (int round = 0; round < 25; ++round) {
        Word *block = sycl::malloc_device<Word>(1, queue);
        results[index] += read_back(queue, block, 1, {queue.memset(block, index + 1, sizeof(Word))})[0] & 0xff;
        sycl::free(block, queue);
      }
    });
  }
  for (auto &thread : threads) thread.join();
  expect_equal(name + ": four threads", results, {25, 50, 75, 100});
}

inline void host_tasks() {
  on_each_kind_of_queue(host_tasks_alternate_with_copies);
  on_each_kind_of_queue(a_host_task_holds_another_queue);
  on_each_kind_of_queue(threads_share_a_queue);
}
