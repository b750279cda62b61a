// The driver's stream-ordered allocator.
#pragma once

#include "region.hpp"

namespace ferrocu::sim {

/// A pool is modelled by its accounts. Each allocation gets new addresses, so that a use out of
/// stream order faults where the real pool would let it corrupt a neighbour.
struct Pool {
    CUmemoryPool handle = nullptr;
    CUdevice device = 0;
    Grants grants;
    std::uint64_t limit = 0, threshold = 0;
    std::uint64_t used = 0, used_high = 0;
    std::uint64_t reserved = 0, reserved_high = 0;
    std::uint64_t being_freed = 0; // frees that their streams have not reached
    bool destroyed = false;
    int reuse[3] = {1, 1, 1};
};

/// Frees in the stream's order, or at once for null.
void free_pooled(const RegionPtr& region, const StreamPtr& stream);

/// What every synchronising call does to the pools.
void trim_pools_to_threshold();

} // namespace ferrocu::sim
