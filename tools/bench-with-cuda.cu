// Measures with direct CUDA calls what `zectx bench` measures on one GPU: bandwidth between CUDA events around a loop,
// and latency by the host's clock. Its arguments are benchmarks, as for `--only`. It runs them in the same order, and
// prints a line for each case: benchmark, variant, size and median. tools/bench_with_cuda.py runs it.
#include <cuda.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <set>
#include <string>
#include <vector>

#define CU(call)                                                   \
    if (CUresult status = (call)) {                                \
        std::fprintf(stderr, "%s gave %d\n", #call, int(status));  \
        std::exit(1);                                              \
    }

namespace {

constexpr size_t MiB = 1 << 20, largest = 256 * MiB;
CUstream streams[2];
CUevent start, end, joined;

__global__ void mix(uint4 *target, const uint4 *source, unsigned salt) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    uint4 t = target[i], s = source[i];
    target[i] = {t.x * 31 + s.x + salt, t.y * 31 + s.y + salt, t.z * 31 + s.z + salt, t.w * 31 + s.w + salt};
}

double median(int samples, const std::function<double()> &sample) {
    std::vector<double> figures(samples);
    std::generate(figures.begin(), figures.end(), sample);
    std::sort(figures.begin(), figures.end());
    return figures[samples / 2];
}

// GB/s of `step`, which moves `bytes` on one stream or on both.
double bandwidth(size_t bytes, int repeats, const std::function<void()> &step) {
    return median(41, [&] {
        CU(cuEventRecord(start, streams[0]));
        CU(cuStreamWaitEvent(streams[1], start, 0));
        for (int count = 0; count < repeats; count++) step();
        CU(cuEventRecord(joined, streams[1]));
        CU(cuStreamWaitEvent(streams[0], joined, 0));
        CU(cuEventRecord(end, streams[0]));
        CU(cuEventSynchronize(end));
        float milliseconds;
        CU(cuEventElapsedTime(&milliseconds, start, end));
        return double(bytes) * repeats / milliseconds / 1e6;
    });
}

// Nanoseconds for each of 32 steps in a row, sampled as `zectx bench` does: 200 times, after as many untimed steps, and
// with `between`, which handles the data on the other stream.
double latency(const std::function<void()> &step, const std::function<void()> &between) {
    auto take = [&] {
        auto before = std::chrono::steady_clock::now();
        for (int count = 0; count < 32; count++) step();
        std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - before;
        CU(cuStreamSynchronize(streams[0]));
        return time.count() / 32;
    };
    return median(200, [&] { return between(), take(), take(); });
}

void print(const char *names, size_t size, double figure) { std::printf("%s %zu %f\n", names, size, figure); }

} // namespace

int main(int count, char **arguments) {
    const std::set<std::string> only(arguments + 1, arguments + count);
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
    for (CUevent *event : {&start, &end, &joined}) CU(cuEventCreate(event, CU_EVENT_DEFAULT));

    CUfunction kernel;
    if (cudaGetFuncBySymbol(&kernel, reinterpret_cast<void *>(mix))) return 1;
    auto launch = [&](unsigned groups, unsigned items) {
        unsigned salt = 1;
        void *values[] = {&device[1], &device[0], &salt};
        CU(cuLaunchKernel(kernel, groups, 1, 1, items, 1, 1, 0, streams[0], values, nullptr));
    };
    auto finish = [&] { CU(cuStreamSynchronize(streams[0])); };
    auto read_back = [&] {
        CU(cuMemcpyAsync(host[1], device[1], 512, streams[1]));
        CU(cuStreamSynchronize(streams[1]));
    };
    auto read_and_clear = [&] {
        read_back();
        CU(cuMemsetD8Async(device[1], 0, 16, streams[1]));
        CU(cuStreamSynchronize(streams[1]));
    };
    if (only.count("kernel")) {
        print("kernel_latency submit", 16, latency([&] { launch(1, 1); }, read_and_clear));
        print("kernel_latency round_trip", 16, latency([&] { launch(1, 1), finish(); }, read_and_clear));
    }

    // As in `zectx bench`, each copy of a sample has bytes of its own, which costs CUDA a little more.
    size_t copies = 0;
    auto small_copy = [&] {
        size_t offset = 8 * (copies++ % 64);
        CU(cuMemcpyAsync(device[1] + offset, host[0] + offset, 8, streams[0]));
    };
    if (only.count("latency")) {
        print("submit in_order_immediate", 8, latency(small_copy, read_back));
        print("round_trip in_order_immediate", 8, latency([&] { small_copy(), finish(); }, read_back));
    }

    for (size_t size : {16 * MiB, 64 * MiB}) {
        auto upload = [&] { CU(cuMemcpyAsync(device[0], host[0], size, streams[0])); };
        auto download = [&](int stream) { CU(cuMemcpyAsync(host[1], device[1], size, streams[stream])); };
        auto local = [&] { CU(cuMemcpyAsync(device[1], device[0], size, streams[0])); };
        auto fill = [&] { CU(cuMemsetD8Async(device[1], 7, size, streams[0])); };
        if (only.count("copy")) {
            print("copy upload", size, bandwidth(size, 8, upload));
            print("copy download", size, bandwidth(size, 8, [&] { download(0); }));
            print("copy local", size, bandwidth(size, 100, local));
        }
        if (only.count("fill")) print("fill one_byte", size, bandwidth(size, 100, fill));
        if (only.count("duplex") && size == 16 * MiB) {
            print("duplex both_directions", size, bandwidth(2 * size, 8, [&] { upload(), download(1); }));
        }
        // CUDA picks the copy engine itself, so its driver offers a single engine to choose.
        if (only.count("engines") && size == 16 * MiB) {
            print("engine upload_compute_0", size, bandwidth(size, 8, upload));
            print("engine download_compute_0", size, bandwidth(size, 8, [&] { download(0); }));
        }
    }

    if (only.count("kernel")) {
        print("kernel read_and_write", largest, bandwidth(3 * largest, 20, [&] { launch(largest / 16 / 256, 256); }));
    }
}
