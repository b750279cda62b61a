// Cooperative groups, and libcu++'s atomics, barriers and asynchronous copies.
#include "common.cuh"

#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/atomic>
#include <cuda/barrier>

namespace cg = cooperative_groups;

namespace {

__global__ void tiles(const int* values, int* results) {
    __shared__ int staged[128];
    // Before compute 8.0, a tile wider than a warp needs it.
    __shared__ cg::block_tile_memory<128> scratch;
    const auto block = cg::this_thread_block(scratch);
    cg::memcpy_async(block, staged, values + blockIdx.x * 128, sizeof staged);
    cg::wait(block);
    const int value = staged[127 - threadIdx.x];
    const auto eight = cg::tiled_partition<8>(block);
    const auto warp = cg::tiled_partition<32>(block);
    int result = cg::reduce(eight, value, cg::greater<int>()) + cg::inclusive_scan(warp, value);
    result += cg::reduce(cg::tiled_partition<64>(block), value, cg::plus<int>());
    result += cg::reduce(cg::labeled_partition(warp, value % 3), value, cg::plus<int>());
    if (eight.meta_group_rank() % 2 == 0) {
        result += eight.shfl_xor(value, 1) + eight.ballot(value > 500);
    }
    result += __syncthreads_count(value > 500) + __syncthreads_or(value == 7);
    results[blockIdx.x * 128 + threadIdx.x] = result;
}

__global__ void relax(int* values, int* spare, int rounds) {
    const auto grid = cg::this_grid();
    const int i = grid.thread_rank();
    for (int round = 0; round < rounds; ++round) {
        spare[i] = (values[i] + values[(i * 7 + 1) % grid.size()]) % 1000;
        grid.sync();
        values[i] = spare[grid.size() - 1 - i];
        grid.sync();
    }
}

#pragma nv_diag_suppress static_var_with_dynamic_init
__global__ void hand_over(const int* values, int* results, int* largest) {
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ alignas(16) int staged[96];
    __shared__ int message;
    __shared__ int is_sent;
    if (threadIdx.x == 0) {
        init(&barrier, blockDim.x);
        is_sent = 0;
    }
    __syncthreads();
    cuda::memcpy_async(&staged[threadIdx.x], &values[threadIdx.x],
                       cuda::aligned_size_t<4>(sizeof(int)), barrier);
    barrier.arrive_and_wait();
    cuda::atomic_ref<int, cuda::thread_scope_block> flag(is_sent);
    if (threadIdx.x == 95) {
        message = staged[0] * 2;
        flag.store(1, cuda::memory_order_release);
    }
    while (flag.load(cuda::memory_order_acquire) == 0) {
    }
    results[threadIdx.x] = staged[95 - threadIdx.x] + message;
    cuda::atomic_ref<int>(*largest).fetch_max(results[threadIdx.x]);
}

/// One warp fills a slot and the other empties it, with a named barrier for each way.
__global__ void produce_and_consume(int* results) {
    __shared__ int slot[32];
    int sum = 0;
    for (int round = 0; round < 5; ++round) {
        if (threadIdx.x < 32) {
            slot[threadIdx.x] = round * threadIdx.x;
            asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            sum += slot[63 - threadIdx.x];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
    results[threadIdx.x] = sum;
}

/// From compute 9.0 this is a bulk copy.
__global__ void reverse_in_bulk(const int* values, int* results) {
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ alignas(16) int staged[128];
    const auto block = cg::this_thread_block();
    if (threadIdx.x == 0) {
        init(&barrier, blockDim.x);
    }
    block.sync();
    cuda::memcpy_async(block, staged, values, cuda::aligned_size_t<16>(sizeof staged), barrier);
    barrier.arrive_and_wait();
    results[threadIdx.x] = staged[127 - threadIdx.x];
}

} // namespace

PROGRAM(groups) {
    const OnDevice<int> values(numbers<int>(6 * 128, 1000));
    const OnDevice<int> results(6 * 128);
    tiles<<<6, 128>>>(values, results);
    show("tiles", results.get());
    const OnDevice<int> largest(1);
    hand_over<<<1, 96>>>(values, results, largest);
    show("handed over", results.get());
    std::printf("largest: %d\n", largest.get()[0]);
    produce_and_consume<<<1, 64>>>(results);
    show("consumed", results.get());
    reverse_in_bulk<<<1, 128>>>(values, results);
    EXPECT(results.get()[3] == values.get()[124]);
}

PROGRAM(cooperative) {
    OnDevice<int> values(numbers<int>(12 * 64, 1000));
    OnDevice<int> spare(12 * 64);
    int rounds = 5;
    void* arguments[] = {&values.data, &spare.data, &rounds};
    CHECK(cudaLaunchCooperativeKernel(relax, 12, 64, arguments));
    show("relaxed", values.get());
    std::printf("too many blocks: %s\n",
                cudaGetErrorName(cudaLaunchCooperativeKernel(relax, 100'000, 64, arguments)));
}
