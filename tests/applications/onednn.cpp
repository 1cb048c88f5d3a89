// Takes oneDNN as far as it goes on the GPU, and prints how each step ended. tools/test-wheel compares two adapters.
// It fails unless the GPU is listed.

#include <oneapi/dnnl/dnnl.hpp>

#include <functional>
#include <iostream>
#include <numeric>

using dnnl::memory;

static void step(const char *name, const std::function<std::string()> &action) {
  try {
    const std::string outcome = action();
    std::cout << name << ": " << outcome << '\n';
  } catch (const dnnl::error &error) {
    std::cout << name << ": status " << error.status << ", " << error.what() << '\n';
  }
}

static std::string sum(const memory &block) {
  float *numbers = block.map_data<float>();
  const float total = std::accumulate(numbers, numbers + 64, 0.0f);
  block.unmap_data(numbers);
  return "the sum is " + std::to_string(total);
}

int main() {
  const std::size_t gpus = dnnl::engine::get_count(dnnl::engine::kind::gpu);
  std::cout << "GPUs: " << gpus << '\n';
  if (gpus == 0) return 1;

  const memory::desc square{{8, 8}, memory::data_type::f32, memory::format_tag::ab};
  dnnl::engine engine;
  dnnl::stream stream;
  memory source, target;
  step("engine", [&] { return engine = {dnnl::engine::kind::gpu, 0}, "made"; });
  if (!engine) return 0;
  step("stream", [&] { return stream = dnnl::stream{engine}, "made"; });
  step("memory", [&] {
    source = memory{square, engine}, target = memory{square, engine};
    float *numbers = source.map_data<float>();
    std::iota(numbers, numbers + 64, -32.0f);
    source.unmap_data(numbers);
    return sum(source);
  });
  const auto run = [&](const dnnl::primitive &primitive) {
    primitive.execute(stream, {{DNNL_ARG_SRC, source}, {DNNL_ARG_WEIGHTS, source}, {DNNL_ARG_DST, target}});
    stream.wait();
    return sum(target);
  };
  step("relu", [&] {
    const auto inference = dnnl::prop_kind::forward_inference;
    return run(dnnl::eltwise_forward{{engine, inference, dnnl::algorithm::eltwise_relu, square, square, 0.0f}});
  });
  step("matmul", [&] { return run(dnnl::matmul{{engine, square, square, square}}); });
}
