// Measures with direct CUDA calls what `zectx bench` measures on one GPU, in the same way: by the host's clock, from
// the first submission to the end of the wait, with the same number of commands in a sample. It prints a line for
// each case: benchmark, variant, size and median. tools/bench_with_cuda.py runs it.
#include <cuda.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

#define CU(call)                                                   \
    if (CUresult status = (call)) {                                \
        std::fprintf(stderr, "%s gave %d\n", #call, int(status));  \
        std::exit(1);                                              \
    }

namespace {

constexpr size_t MiB = 1 << 20, largest = 256 * MiB;
constexpr int samples = 41;
CUstream streams[2];

__global__ void mix(unsigned *target, const unsigned *source, unsigned salt) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    target[i] = target[i] * 31 + source[i] + salt;
}

void finish(int count) {
    for (int stream = 0; stream < count; stream++) CU(cuStreamSynchronize(streams[stream]));
}

// The median nanoseconds of `timed`. As in `zectx bench`, `around` writes new data before each sample.
double median_time(const std::function<void()> &around, const std::function<void()> &timed) {
    std::vector<double> times;
    for (int sample = 0; sample < samples; sample++) {
        around();
        CU(cuCtxSynchronize());
        auto start = std::chrono::steady_clock::now();
        timed();
        times.push_back(std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count());
    }
    std::sort(times.begin(), times.end());
    return times[samples / 2];
}

void print(const char *names, size_t size, double figure) { std::printf("%s %zu %f\n", names, size, figure); }

} // namespace

int main() {
    CUdevice gpu;
    CUcontext context;
    CU(cuInit(0));
    CU(cuDeviceGet(&gpu, 0));
    CU(cuDevicePrimaryCtxRetain(&context, gpu));
    CU(cuCtxSetCurrent(context));
    CUdeviceptr host[2], device[2];
    for (int index = 0; index < 2; index++) {
        CU(cuStreamCreate(&streams[index], CU_STREAM_NON_BLOCKING));
        CU(cuMemHostAlloc(reinterpret_cast<void **>(&host[index]), largest, CU_MEMHOSTALLOC_PORTABLE));
        CU(cuMemAlloc(&device[index], largest));
    }

    for (size_t size : {16 * MiB, 64 * MiB}) {
        auto renew = [&] {
            std::memset(reinterpret_cast<void *>(host[0]), std::rand(), size);
            CU(cuMemcpy(device[0], host[0], size));
            CU(cuMemcpy(host[1], device[1], size));
            // Reading the data leaves it in the processor's cache, as a check does.
            volatile bool is_uniform = !std::memcmp(reinterpret_cast<char *>(host[1]), reinterpret_cast<char *>(host[1]) + 1, size - 1);
            (void)is_uniform;
        };
        auto copy = [&](CUdeviceptr to, CUdeviceptr from, int stream) { CU(cuMemcpyAsync(to, from, size, streams[stream])); };
        print("copy upload", size, size / median_time(renew, [&] { copy(device[1], host[0], 0), finish(1); }));
        print("copy download", size, size / median_time(renew, [&] { copy(host[1], device[0], 0), finish(1); }));
        print("copy local", size, size / median_time(renew, [&] { copy(device[1], device[0], 0), finish(1); }));
        print("fill one_byte", size, size / median_time(renew, [&] {
            CU(cuMemsetD8Async(device[1], 7, size, streams[0]));
            finish(1);
        }));
        print("duplex both_directions", size, 2 * size / median_time(renew, [&] {
            copy(device[1], host[0], 0), copy(host[1], device[0], 1), finish(2);
        }));
    }

    CUfunction kernel;
    if (cudaGetFuncBySymbol(&kernel, reinterpret_cast<void *>(mix))) return 1;
    auto launch = [&](unsigned groups, unsigned items) {
        unsigned salt = 1;
        void *arguments[] = {&device[1], &device[0], &salt};
        CU(cuLaunchKernel(kernel, groups, 1, 1, items, 1, 1, 0, streams[0], arguments, nullptr));
    };
    auto clear = [&] { CU(cuMemsetD8(device[1], 0, largest)); };
    print("kernel read_and_write", largest, 4 * 3 * largest / median_time(clear, [&] {
        for (int count = 0; count < 4; count++) launch(largest / sizeof(unsigned) / 256, 256);
        finish(1);
    }));
    auto each_of_32 = [&](const std::function<void()> &step) {
        return median_time([] {}, [&] { for (int count = 0; count < 32; count++) step(); }) / 32;
    };
    auto small_copy = [&] { CU(cuMemcpyAsync(device[1], host[0], 8, streams[0])); };
    print("kernel_latency submit", 4, each_of_32([&] { launch(1, 1); }));
    print("kernel_latency round_trip", 4, each_of_32([&] { launch(1, 1), finish(1); }));
    print("submit in_order_immediate", 8, each_of_32(small_copy));
    print("round_trip in_order_immediate", 8, each_of_32([&] { small_copy(), finish(1); }));
}
