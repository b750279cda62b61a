// The driver's stream-ordered allocator.
#pragma once

#include "device_memory.hpp"

namespace ferrocu::sim {

using PoolPtr = std::shared_ptr<Pool>;

PoolPtr pool_at(CUmemoryPool handle);
PoolPtr make_pool(CUdevice device);
PoolPtr default_pool(CUdevice ordinal);

/// Gives unused memory back to the device, down to `keep` bytes.
void trim_pool(Pool& pool, std::uint64_t keep);

/// Allocates in the stream's order, or adds an allocation to its capture.
void allocate_pooled(CUdeviceptr* address, std::size_t size, const PoolPtr& pool,
                     const StreamPtr& stream);

/// Frees in the stream's order, or at once for null.
void free_pooled(const RegionPtr& region, const StreamPtr& stream);

/// What every synchronising call does to the pools.
void trim_pools_to_threshold();

} // namespace ferrocu::sim
