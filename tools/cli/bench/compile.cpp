// Compiling, and finding the result in the cache.
#include <cstdlib>
#include <filesystem>

#include "race.hpp"

namespace cli {
namespace {

constexpr const char* saxpy_source = R"(
extern "C" __global__ void saxpy(float a, const float* x, float* y, size_t count) {
    const size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) y[i] += a * x[i];
})";

constexpr const char* half_source = R"(
#include <cuda_fp16.h>
extern "C" __global__ void gelu(__half* values, size_t count) {
    const size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[i] *= __float2half(0.5F + 0.5F * erff(__half2float(values[i]) / sqrtf(2)));
})";

constexpr const char* cub_source = R"(
#include <cub/block/block_reduce.cuh>
extern "C" __global__ void sums(const int* values, int* to) {
    const int sum = cub::BlockReduce<int, 256>().Sum(values[blockIdx.x * 256 + threadIdx.x]);
    if (threadIdx.x == 0) to[blockIdx.x] = sum;
})";

cu::Result<> race_cache(Bench& bench, const cu::Context& context, const char* name,
                        const char* source) {
    // Each source differs from all before it, since NVRTC has a cache of its own from CUDA 12.9.
    auto number = std::chrono::system_clock::now().time_since_epoch().count();
    const auto compile = [&] {
        const std::string text = concat(source, "\n__device__ long long number = ", number, ";");
        std::optional<cu::Module> kept;
        return time_of([&] {
            return cu::Module::compile(context, text).map([&](const cu::Module& made) {
                kept = made;
            });
        });
    };
    const auto miss = [&] { return ++number, compile(); };
    const std::string work = concat("compile ", name, " again");
    if (!bench.wants(work)) {
        return {};
    }
    if (const auto first = miss(); !first) {
        return first.error().kind() == cu::ErrorKind::unsupported ? cu::Result<>()
                                                                  : cu::fail(first.error());
    }
    return bench.run({.work = work,
                      .ours = {"ferrocu", compile},
                      .baselines = {{"first time", miss}},
                      .repeats = 5,
                      .pauses = false});
}

} // namespace

cu::Result<> bench_compile(Bench& bench) {
    const auto stream = FERROCU_TRY(bench.stream());
    // The user's own cache is left as it is.
    std::string folder = std::filesystem::temp_directory_path() / "ferrocu-bench-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) {
        return cu::fail(cu::ErrorKind::io, "make a folder for the cache", std::strerror(errno));
    }
    const auto remove = gsl::finally([&] {
        std::error_code ignored;
        std::filesystem::remove_all(folder, ignored);
    });
    setenv("FERROCU_COMPILE_CACHE", folder.c_str(), 1);
    unsetenv("FERROCU_COMPILE_CACHE_LIMIT");
    FERROCU_TRY(race_cache(bench, stream.context(), "saxpy", saxpy_source));
    FERROCU_TRY(race_cache(bench, stream.context(), "a kernel with cuda_fp16.h", half_source));
    return race_cache(bench, stream.context(), "a kernel with CUB", cub_source);
}

} // namespace cli
