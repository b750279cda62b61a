#include "generators.hpp"

namespace ferrocu::gpu {
namespace {

/// Known to be global memory, so that its loads and stores are not the slower generic ones.
__device__ U8* at(U64 address) {
    return static_cast<U8*>(__cvta_global_to_generic(address));
}

} // namespace

extern "C" __global__ void ferrocu_fill(const Fill job) {
    fill(job, at(job.table_address), at(job.to.address), this_thread());
}

extern "C" __global__ void ferrocu_series(const Series job) {
    series(job, at(job.to.address), this_thread());
}

extern "C" __global__ void ferrocu_random(const Random job) {
    random(job, at(job.to.address), this_thread());
}

extern "C" __global__ void ferrocu_reorder(const Reorder job) {
    reorder(job, at(job.from), at(job.indices), at(job.to), at(job.failures), this_thread());
}

} // namespace ferrocu::gpu
