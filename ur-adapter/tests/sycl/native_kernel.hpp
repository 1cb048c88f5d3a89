// Kernels that the program builds with Level Zero itself and hands to SYCL, from the module in kernels.c.
#pragma once

#include <level_zero/ze_api.h>

#include <fstream>
#include <iterator>
#include <sycl/ext/oneapi/backend/level_zero.hpp>

#include "buffers.hpp"
#include "common.hpp"

inline sycl::kernel load_kernel(const sycl::queue &queue, const char *name) {
  constexpr auto backend = sycl::backend::ext_oneapi_level_zero;
  std::ifstream file{"kernels.so", std::ios::binary};
  const std::vector<std::uint8_t> binary{std::istreambuf_iterator<char>{file}, {}};
  const ze_module_desc_t module_desc{
      ZE_STRUCTURE_TYPE_MODULE_DESC, nullptr, ZE_MODULE_FORMAT_NATIVE, binary.size(), binary.data(), "", nullptr};
  const ze_kernel_desc_t kernel_desc{ZE_STRUCTURE_TYPE_KERNEL_DESC, nullptr, 0, name};
  ze_module_handle_t module = nullptr;
  ze_kernel_handle_t kernel = nullptr;
  if (zeModuleCreate(sycl::get_native<backend>(queue.get_context()), sycl::get_native<backend>(queue.get_device()),
                     &module_desc, &module, nullptr) != ZE_RESULT_SUCCESS ||
      zeKernelCreate(module, &kernel_desc, &kernel) != ZE_RESULT_SUCCESS) {
    throw std::runtime_error(std::string{"Level Zero cannot load "} + name);
  }
  auto bundle = sycl::make_kernel_bundle<backend, sycl::bundle_state::executable>({module}, queue.get_context());
  return sycl::make_kernel<backend>({bundle, kernel}, queue.get_context());
}

inline void kernels_on_usm(const std::string &name, sycl::queue &queue) {
  constexpr std::size_t count = 1000;
  const sycl::kernel axpy = load_kernel(queue, "axpy");
  Word *x = sycl::malloc_shared<Word>(count, queue), *y = sycl::malloc_device<Word>(count, queue);
  std::iota(x, x + count, 0);
  sycl::event step = queue.memset(y, 0, count * sizeof(Word));
  for (Word factor = 1; factor <= 10; ++factor) {
    step = queue.submit([&](sycl::handler &handler) {
      handler.depends_on(step);
      handler.set_args(factor, x, y);
      handler.parallel_for(sycl::range{count}, axpy);
    });
  }
  step = queue.submit([&](sycl::handler &handler) {
    handler.depends_on(step);
    handler.set_args(Word{1}, x, y);
    handler.parallel_for(sycl::range<1>{0}, axpy);
  });
  Words wanted = counting(count, 0);
  for (Word &word : wanted) word *= 55;
  expect_equal(name + ": ten launches and an empty one", read_back(queue, y, count, {step}), wanted);
  queue.wait();
  for (Word *block : {x, y}) sycl::free(block, queue);
}

inline void kernel_on_a_buffer(const std::string &name, sycl::queue &queue) {
  const sycl::kernel reverse = load_kernel(queue, "reverse");
  Words wanted = counting(64, 0);
  sycl::buffer<Word> buffer{wanted.cbegin(), wanted.cend()};
  queue.submit([&](sycl::handler &handler) {
    handler.set_args(sycl::accessor{buffer, handler}, sycl::local_accessor<Word>{16, handler});
    handler.parallel_for(sycl::nd_range<1>{64, 16}, reverse);
  });
  for (auto group = wanted.begin(); group != wanted.end(); group += 16) std::reverse(group, group + 16);
  expect_equal(name + ": an accessor and local memory", contents(buffer), wanted);
}

inline void native_kernel() {
  on_each_kind_of_queue(kernels_on_usm);
  on_each_kind_of_queue(kernel_on_a_buffer);
  if (sycl::get_native<sycl::backend::ext_oneapi_level_zero>(sycl::event{}) == nullptr) {
    throw std::runtime_error("an event without a command has no handle");
  }
}
