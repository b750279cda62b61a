// The interpreter's benchmark. Usage: ferrocu sim -- speed
#include "programs/common.cuh"

#include <algorithm>
#include <chrono>

namespace {

/// The least of five runs.
template <class Work>
double seconds_for(const Work& work) {
    double least = 1e9;
    for (int run = 0; run < 5; ++run) {
        const auto start = std::chrono::steady_clock::now();
        work();
        CHECK(cudaDeviceSynchronize());
        least = std::min(
            least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return least;
}

__global__ void add(const float* a, const float* b, float* sum, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) {
        sum[i] = a[i] + b[i];
    }
}

constexpr int rounds = 1000;

struct Hash {
    using Value = unsigned;
    __host__ __device__ static Value step(Value x) { return (x ^ x >> 15U) * 0x2c1b3c6dU + 7; }
};

/// The logistic map, with no sum that could be fused, so that both sides round alike.
template <class Real>
struct Logistic {
    using Value = Real;
    __host__ __device__ static Value step(Value x) {
        return Real(3.7) * x * (x > 1 ? Real(1e-7) : Real(1) - x);
    }
};

/// Threads leave its loop at different times.
struct Collatz {
    using Value = unsigned;
    __host__ __device__ static Value step(Value x) {
        x = 3 * x + 1;
        while (x % 2 == 0 && x != 0) {
            x /= 2;
        }
        return x | 0x100000U;
    }
};

template <class Work>
__global__ void repeat_each(const typename Work::Value* from, typename Work::Value* to) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    auto x = from[i];
    for (int round = 0; round < rounds; ++round) {
        x = Work::step(x);
    }
    to[i] = x;
}

template <class Work>
void race(const char* name) {
    using Value = typename Work::Value;
    constexpr int count = 1 << 13;
    const auto inputs = numbers<Value>(count, 1000);
    std::vector<Value> on_host(count);
    const OnDevice<Value> from(inputs), to(count);
    // With the rounds outermost, the host works on several values at once, as a warp does.
    const double host = seconds_for([&] {
        on_host = inputs;
        for (int round = 0; round < rounds; ++round) {
            for (int i = 0; i < count; ++i) {
                on_host[i] = Work::step(on_host[i]);
            }
        }
    });
    const double kernel = seconds_for([&] { repeat_each<Work><<<count / 256, 256>>>(from, to); });
    if (to.get() != on_host) {
        std::printf("%s: the results differ\n", name);
        std::exit(1);
    }
    std::printf("%-28s %7.1f ms, %.1f times the host's loop\n", name, 1e3 * kernel, kernel / host);
}

} // namespace

int main() {
    constexpr int count = 1 << 20;
    const OnDevice<float> a(numbers<float>(count, 1000)), sum(count);
    const OnDevice<float> b(numbers<float>(count, 1000, 2));
    std::printf("%-28s %7.1f ms\n", "Adding 2^20 floats",
                1e3 * seconds_for([&] { add<<<count / 256, 256>>>(a, b, sum, count); }));
    race<Hash>("Integer arithmetic");
    race<Logistic<float>>("Single precision");
    race<Logistic<double>>("Double precision");
    race<Collatz>("Divergent integer loops");
}
