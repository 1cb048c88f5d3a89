// What is settled when device code is built and linked.
#pragma once

#include "common.hpp"

struct Tuning {
  bool on;
  std::uint16_t small;
  double large;
};

inline constexpr sycl::specialization_id<Tuning> tuning{Tuning{false, 1, 2.0}};
inline sycl::ext::oneapi::experimental::device_global<Word[4]> tallies;

// In library.cpp, whose image the runtime links to this program's.
SYCL_EXTERNAL unsigned triple(unsigned value);

class Tuned;
class Imports;

// Runs `Tuned` after `prepare` has seen the handler.
template <typename Prepare> Words run_tuned(sycl::queue &queue, Prepare prepare) {
  Word *out = sycl::malloc_shared<Word>(3, queue);
  const auto launch = [out](sycl::handler &handler) {
    handler.single_task<Tuned>([=](sycl::kernel_handler constants) {
      const Tuning value = constants.get_specialization_constant<tuning>();
      out[0] = value.on, out[1] = value.small, out[2] = value.large;
    });
  };
  queue.submit([&](sycl::handler &handler) { prepare(handler), launch(handler); }).wait_and_throw();
  const Words words(out, out + 3);
  sycl::free(out, queue);
  return words;
}

using Preparation = std::function<void(sycl::handler &)>;

inline void constants() {
  sycl::queue queue{sycl::gpu_selector_v};
  const Preparation nothing = [](sycl::handler &) {};
  const Preparation set = [](sycl::handler &handler) { handler.set_specialization_constant<tuning>({true, 300, 1e9}); };
  expect_equal("the defaults", run_tuned(queue, nothing), {0, 1, 2});
  expect_equal("values of three sizes", run_tuned(queue, set), {1, 300, 1000000000});
  expect_equal("the defaults again", run_tuned(queue, nothing), {0, 1, 2});
}

inline void bundles() {
  sycl::queue queue{sycl::gpu_selector_v};
  const sycl::kernel_id id = sycl::get_kernel_id<Tuned>();
  auto input = sycl::get_kernel_bundle<sycl::bundle_state::input>(queue.get_context(), {id});
  input.set_specialization_constant<tuning>({true, 300, 1e9});
  for (const auto &bundle : {sycl::build(input), sycl::link(sycl::compile(input))}) {
    const Preparation use = [&](sycl::handler &handler) { handler.use_kernel_bundle(bundle); };
    expect_equal("a kernel from a bundle", run_tuned(queue, use), {1, 300, 1000000000});
    using largest_group = sycl::info::kernel_device_specific::work_group_size;
    expect("it takes groups of 1024", bundle.get_kernel(id).get_info<largest_group>(queue.get_device()) == 1024);
  }
}

inline void linking() {
  sycl::queue queue{sycl::gpu_selector_v};
  Word *out = sycl::malloc_shared<Word>(1, queue);
  queue.single_task<Imports>([=] { *out = triple(14); }).wait_and_throw();
  expect_equal("a function of another library", {*out}, {42});
  sycl::free(out, queue);
}

inline void device_global() {
  sycl::queue queue{sycl::gpu_selector_v, sycl::property::queue::in_order{}};
  const auto count = [&] { queue.parallel_for(4, [](sycl::id<1> index) { tallies[index.get(0)] += index + 1; }); };
  const auto read = [&] {
    Words words(4);
    queue.memcpy(words.data(), tallies).wait_and_throw();
    return words;
  };
  for (int round = 0; round < 50; ++round) count();
  expect_equal("counting from zero", read(), {50, 100, 150, 200});
  const Words start = counting(4, 10);
  queue.memcpy(tallies, start.data());
  count();
  expect_equal("counting from what the host wrote", read(), {11, 13, 15, 17});
}
