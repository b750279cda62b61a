#include "pool.hpp"

#include "capture.hpp"
#include "device.hpp"
#include "region.hpp"
#include "scheduler.hpp"

#include <algorithm>

namespace ferrocu::sim {
namespace {

constexpr std::uint64_t growth_step = std::uint64_t{32} << 20;

void set_reserved(Pool& pool, std::uint64_t bytes) {
    Device& device = state().devices[static_cast<std::size_t>(pool.device)];
    device.used = device.used - pool.reserved + bytes;
    pool.reserved = bytes;
    pool.reserved_high = std::max(pool.reserved_high, bytes);
}

void count_allocation(Pool& pool, std::size_t size) {
    const Device& device = device_at(pool.device);
    std::uint64_t room = pool.reserved + device.memory - device.used;
    if (pool.limit != 0) {
        room = std::min(room, round_up(pool.limit, growth_step));
    }
    require(size <= room - pool.used, CUDA_ERROR_OUT_OF_MEMORY);
    pool.used += size;
    pool.used_high = std::max(pool.used_high, pool.used);
    if (pool.used > pool.reserved) {
        set_reserved(pool, std::min(round_up(pool.used, growth_step), room));
    }
}

/// Calls a function when its last copy goes, whether the work that held it ran or was cancelled.
template <class Action>
std::shared_ptr<void> when_dropped(const Action& action) {
    return {nullptr, [action](void*) { action(); }};
}

/// The memory keeps its address for as long as a graph can allocate it again.
CUdeviceptr allocate_in_graph(std::size_t size, const PoolPtr& pool, const StreamPtr& stream) {
    auto charge = std::make_unique<Charge>(pool->device, size);
    const auto region = add_device_region(Kind::pooled, pool->device, size);
    region->pool = pool;
    region->charge = std::move(charge);
    region->usable = false;
    region->in_graph = true;
    Operation operation;
    operation.bind = [region](const StreamPtr&, Operation&) { region->freed = false; };
    operation.work = [region, last_graph = when_dropped([region] {
                                  region->in_graph = false;
                                  if (!region->usable) {
                                      state().regions.erase(region->base);
                                  }
                              })] { region->usable = true; };
    submit(stream, std::move(operation));
    stream->capture->graph.allocations.push_back(region);
    return region->base;
}

} // namespace

PoolPtr pool_at(CUmemoryPool handle) {
    return state().pools.get(handle, CUDA_ERROR_INVALID_VALUE);
}

PoolPtr make_pool(CUdevice device) {
    auto pool = std::make_shared<Pool>();
    pool->device = device;
    pool->grants[device] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    pool->handle = state().pools.add(pool);
    return pool;
}

PoolPtr default_pool(CUdevice ordinal) {
    Device& device = device_at(ordinal);
    if (device.default_pool == nullptr) {
        device.default_pool = make_pool(ordinal)->handle;
    }
    return pool_at(device.default_pool);
}

void trim_pool(Pool& pool, std::uint64_t keep) {
    const auto needed = std::max(std::min(keep, pool.reserved), pool.used + pool.being_freed);
    set_reserved(pool, std::min(pool.reserved, round_up(needed, growth_step)));
}

void allocate_pooled(CUdeviceptr* address, std::size_t size, const PoolPtr& pool,
                     const StreamPtr& stream) {
    required(address) = 0;
    if (size == 0) {
        return;
    }
    if (stream->capture) {
        *address = allocate_in_graph(size, pool, stream);
        return;
    }
    refuse_if_unsafe_in_capture();
    count_allocation(*pool, size);
    RegionPtr region;
    try {
        region = add_device_region(Kind::pooled, pool->device, size);
    } catch (...) {
        pool->used -= size;
        throw;
    }
    region->pool = pool;
    region->usable = false;
    submit_work(
        stream,
        [region = std::weak_ptr(region)] {
            if (const auto alive = region.lock()) {
                alive->usable = true;
            }
        },
        HostEffect::none);
    *address = region->base;
}

void free_pooled(const RegionPtr& region, const StreamPtr& stream) {
    const bool captured = stream && stream->capture;
    require(!region->freed && (!captured || region->in_graph));
    region->freed = true;
    Operation release;
    if (region->charge) { // made by a graph, and so not in the pool's counters
        release.bind = [region](const StreamPtr&, Operation&) { region->freed = true; };
        release.work = [region] {
            region->usable = false;
            if (!region->in_graph) {
                state().regions.erase(region->base);
            }
        };
    } else {
        region->pool->used -= region->size;
        region->pool->being_freed += region->size;
        release.work = [done = when_dropped([region] {
                            Pool& pool = *region->pool;
                            pool.being_freed -= region->size;
                            free_region(region->base);
                            if (pool.destroyed) {
                                trim_pool(pool, 0);
                            }
                        })] {};
    }
    if (stream) {
        release.work = [region, free = std::move(release.work)] {
            record_free(*region);
            free();
        };
        submit(stream, std::move(release));
    } else {
        release.work();
    }
}

void trim_pools_to_threshold() {
    for (const auto& [handle, pool] : state().pools) {
        trim_pool(*pool, pool->threshold);
    }
}

} // namespace ferrocu::sim
