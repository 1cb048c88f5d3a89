// SYCL's graphs: recorded and explicit, nested, with host tasks and buffers, and updated.
#pragma once

#include "memory.hpp"

namespace graphs {

namespace ext = sycl::ext::oneapi::experimental;
using Graph = ext::command_graph<ext::graph_state::modifiable>;
constexpr std::size_t count = 1000;

inline Word *zeros(sycl::queue &queue) {
  Word *words = sycl::malloc_shared<Word>(count, queue);
  std::fill_n(words, count, 0);
  return words;
}

inline void expect_all(const std::string &what, sycl::queue &queue, Word *words, Word wanted) {
  queue.wait_and_throw();
  expect_equal(what, Words(words, words + count), Words(count, wanted));
  sycl::free(words, queue);
}

// A node that does `target = source * factor + 1`.
inline auto step(Word *target, const Word *source, Word factor) {
  return [=](sycl::handler &handler) {
    handler.parallel_for(sycl::range{count}, [=](sycl::id<1> index) { target[index] = source[index] * factor + 1; });
  };
}

inline void recorded(const std::string &name, sycl::queue &queue) {
  Word *words = zeros(queue), *device = sycl::malloc_device<Word>(count, queue);
  Graph graph{queue};
  graph.begin_recording(queue);
  sycl::event last = queue.fill(device, Word{7}, count);
  last = queue.copy(words, device, count / 2, last);
  last = queue.copy(words + count / 2, device + count / 2, count / 2, last);
  last = queue.prefetch(words, count * sizeof(Word), last);
  apply(queue, words, {1, device, 2}, count, {last});
  graph.end_recording();
  auto executable = graph.finalize();
  for (int round = 0; round < 10; ++round) queue.ext_oneapi_graph(executable);
  expect_all(name + ": a recorded graph, run ten times", queue, words, 1023);
  sycl::free(device, queue);
}

inline void nested(const std::string &name, sycl::queue &queue) {
  Word *left = zeros(queue), *right = zeros(queue), *sum = zeros(queue);
  Graph inner{queue}, outer{queue};
  inner.add(step(right, right, 3));
  auto child = inner.finalize();
  const auto first = outer.add(step(left, left, 2));
  const auto second = outer.add([&](sycl::handler &handler) { handler.ext_oneapi_graph(child); });
  const auto on_host = outer.add(
      [&](sycl::handler &handler) {
        handler.host_task([=] { std::transform(left, left + count, right, sum, std::plus{}); });
      },
      {ext::property::node::depends_on{first, second}});
  outer.add(step(sum, sum, 10), {ext::property::node::depends_on{on_host}});
  auto executable = outer.finalize();
  for (int round = 0; round < 3; ++round) queue.ext_oneapi_graph(executable).wait_and_throw();
  expect_all(name + ": branches, a sub-graph and a host task", queue, sum, (7 + 13) * 10 + 1);
  for (Word *words : {left, right}) sycl::free(words, queue);
}

inline void with_buffers(const std::string &name, sycl::queue &queue) {
  sycl::buffer<Word> buffer{count}, copy{count};
  std::fill_n(sycl::host_accessor{buffer}.begin(), count, 1);
  {
    Graph graph{queue, {ext::property::graph::assume_buffer_outlives_graph{}}};
    graph.begin_recording(queue);
    add_to(queue, buffer, 10);
    queue.submit([&](sycl::handler &handler) {
      handler.copy(sycl::accessor{buffer, handler, sycl::read_only}, sycl::accessor{copy, handler, sycl::write_only});
    });
    graph.end_recording();
    auto executable = graph.finalize();
    queue.ext_oneapi_graph(executable);
    add_to(queue, buffer, 100);
    queue.ext_oneapi_graph(executable).wait_and_throw();
  }
  const sycl::host_accessor result{copy};
  expect_equal(name + ": buffers in and beside a graph", Words(result.begin(), result.end()), Words(count, 121));
}

inline void dynamic_parameter(const std::string &name, sycl::queue &queue) {
  Word *first = zeros(queue), *second = zeros(queue);
  Graph graph{queue};
// This release deprecates the only constructor that it has.
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wdeprecated-declarations"
  ext::dynamic_parameter target{graph, first};
#pragma clang diagnostic pop
  auto node = graph.add([&](sycl::handler &handler) {
    handler.set_arg(0, target);
    handler.parallel_for(sycl::nd_range<1>{count, 10}, [=](sycl::nd_item<1> item) { first[item.get_global_id()] += 1; });
  });
  auto executable = graph.finalize(ext::property::graph::updatable{});
  queue.ext_oneapi_graph(executable);
  target.update(second);
  executable.update(node);
  for (int round = 0; round < 2; ++round) queue.ext_oneapi_graph(executable);
  expect_all(name + ": before a dynamic parameter changes", queue, first, 1);
  expect_all(name + ": after it", queue, second, 2);
}

inline void whole_update(const std::string &name, sycl::queue &queue) {
  Word *first = zeros(queue), *second = zeros(queue);
  const auto chain = [&](Word *words, Word factor) {
    Graph graph{queue};
    graph.add(step(words, words, factor), {ext::property::node::depends_on{graph.add(step(words, words, factor))}});
    return graph;
  };
  auto executable = chain(first, 2).finalize(ext::property::graph::updatable{});
  queue.ext_oneapi_graph(executable);
  executable.update(chain(second, 5));
  queue.ext_oneapi_graph(executable);
  expect_all(name + ": before a whole graph's update", queue, first, 3);
  expect_all(name + ": after it", queue, second, 6);
}

}  // namespace graphs

inline void graph_replays() {
  on_each_kind_of_queue([](const std::string &name, sycl::queue &queue) {
    for (auto program : {graphs::recorded, graphs::nested, graphs::with_buffers}) program(name, queue);
  });
}

inline void graph_updates() {
  on_each_kind_of_queue([](const std::string &name, sycl::queue &queue) {
    for (auto program : {graphs::dynamic_parameter, graphs::whole_update}) program(name, queue);
  });
}
