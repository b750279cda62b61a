// A sum in one cooperative launch, whose result is left in a device variable.
//   nvcc -std=c++20 -cudart shared reduction.cu $(pkg-config --cflags --libs ferrocu)
#include <ferrocu/ferrocu.hpp>

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include <cstdio>

namespace cg = cooperative_groups;
namespace cu = ferrocu;

namespace {

constexpr unsigned threads = 256;

__device__ long long total;

/// The sum of every `step`th value from each thread's `first`. Thread 0 gets it.
template <class T>
__device__ long long block_sum(cu::View<T> values, std::size_t first, std::size_t step) {
    __shared__ long long of_warps[threads / 32];
    long long sum = 0;
    for (std::size_t i = first; i < values.size(); i += step) {
        sum += values[i];
    }
    const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    sum = cg::reduce(warp, sum, cg::plus<long long>());
    if (warp.thread_rank() == 0) {
        of_warps[warp.meta_group_rank()] = sum;
    }
    __syncthreads();
    for (unsigned i = 1; threadIdx.x == 0 && i < warp.meta_group_size(); ++i) {
        sum += of_warps[i];
    }
    return sum;
}

__global__ void sum(cu::View<const int> values, cu::View<long long> of_blocks) {
    const auto grid = cg::this_grid();
    const long long own = block_sum(values, grid.thread_rank(), grid.size());
    if (threadIdx.x == 0) {
        of_blocks[blockIdx.x] = own;
    }
    grid.sync();
    if (blockIdx.x == 0) {
        const long long all = block_sum(of_blocks, threadIdx.x, blockDim.x);
        if (threadIdx.x == 0) {
            total = all;
        }
    }
}

cu::Result<> run() {
    const auto context = FERROCU_TRY(cu::Context::primary(FERROCU_TRY(cu::Device::best())));
    const auto stream = FERROCU_TRY(cu::Stream::create(context));
    const auto values = FERROCU_TRY(cu::make_series(stream, 1'000'000, 1));

    // All of a cooperative launch's blocks must run at once.
    const auto kernel = FERROCU_TRY(cu::kernel_of(context, sum));
    const auto grid = FERROCU_TRY(kernel.occupying(context, {.max_threads = threads}));
    auto of_blocks = FERROCU_TRY(cu::DeviceBuffer<long long>::allocate(stream, grid.blocks.x));
    FERROCU_TRY(kernel.launch(stream, grid.with({.cooperative = true}), values, of_blocks));

    const auto result = FERROCU_TRY(cu::global_of(context, total));
    std::printf("%zu blocks found the sum %lld\n", grid.blocks.x,
                FERROCU_TRY(cu::read_value(stream, result)));
    return {};
}

} // namespace

int main() {
    const cu::Result<> done = run();
    if (!done) {
        std::fprintf(stderr, "%s\n", done.error().message().c_str());
    }
    return done ? 0 : 1;
}
