#include "pool.hpp"

#include "capture.hpp"
#include "scheduler.hpp"

#include <algorithm>
#include <span>

using namespace ferrocu::sim;

namespace {

using PoolPtr = std::shared_ptr<Pool>;

constexpr std::uint64_t growth_step = std::uint64_t{32} << 20;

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

void set_reserved(Pool& pool, std::uint64_t bytes) {
    Device& device = state().devices[static_cast<std::size_t>(pool.device)];
    device.used = device.used - pool.reserved + bytes;
    pool.reserved = bytes;
    pool.reserved_high = std::max(pool.reserved_high, bytes);
}

void trim(Pool& pool, std::uint64_t keep) {
    const auto needed = std::max(std::min(keep, pool.reserved), pool.used + pool.being_freed);
    set_reserved(pool, std::min(pool.reserved, round_up(needed, growth_step)));
}

void take(Pool& pool, std::size_t size) {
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

void allocate(CUdeviceptr* address, std::size_t size, const PoolPtr& pool,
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
    take(*pool, size);
    RegionPtr region;
    try {
        region = add_device_region(Kind::pooled, pool->device, size);
    } catch (...) {
        pool->used -= size;
        throw;
    }
    region->pool = pool;
    region->usable = false;
    submit_work(stream, [region = std::weak_ptr(region)] {
        if (const auto alive = region.lock()) {
            alive->usable = true;
        }
    });
    *address = region->base;
}

int* reuse_switch(Pool& pool, CUmemPool_attribute attribute) {
    const bool is_switch = attribute >= CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES &&
                           attribute <= CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES;
    return is_switch ? &pool.reuse[attribute - 1] : nullptr;
}

std::uint64_t& size_attribute(Pool& pool, CUmemPool_attribute attribute) {
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: return pool.threshold;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: return pool.reserved;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: return pool.reserved_high;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: return pool.used;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH: return pool.used_high;
    default: throw Failure{CUDA_ERROR_INVALID_VALUE};
    }
}

} // namespace

namespace ferrocu::sim {

void free_pooled(const RegionPtr& region, const StreamPtr& stream) {
    const bool captured = stream && stream->capture;
    require(!region->freed && (!captured || region->in_graph));
    region->freed = true;
    Operation release;
    if (region->charge) { // made by a graph, and so not in the pool's accounts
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
                            state().regions.erase(region->base);
                            if (pool.destroyed) {
                                trim(pool, 0);
                            }
                        })] {};
    }
    if (stream) {
        submit(stream, std::move(release));
    } else {
        release.work();
    }
}

void trim_pools_to_threshold() {
    for (const auto& [handle, pool] : state().pools) {
        trim(*pool, pool->threshold);
    }
}

} // namespace ferrocu::sim

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream handle) {
    return call(__func__, [&] {
        const auto stream = stream_at(handle);
        allocate(address, size, default_pool(stream->context->device), stream);
    });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t size, CUmemoryPool pool,
                                 CUstream stream) {
    return call(__func__, [&] { allocate(address, size, pool_at(pool), stream_at(stream)); });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
    return call(__func__, [&] {
        const auto stream = stream_at(handle);
        if (address == 0) {
            return;
        }
        if (!stream->capture) {
            refuse_if_unsafe_in_capture();
        }
        const auto region = region_from(address);
        if (region->kind == Kind::pooled) {
            free_pooled(region, stream);
            return;
        }
        require(region->kind == Kind::device && !region->freed && !stream->capture);
        region->freed = true;
        submit_work(stream, [region] { state().regions.erase(region->base); });
    });
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
    return call(__func__, [&] { required(pool) = default_pool(device)->handle; });
}

CUresult cuMemPoolCreate(CUmemoryPool* handle, const CUmemPoolProps* properties) {
    return call(__func__, [&] {
        refuse_if_unsafe_in_capture();
        require(handle != nullptr &&
                required(properties).allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
        const auto pool = make_pool(device_of(properties->location));
        pool->limit = std::min<std::uint64_t>(properties->maxSize, device_at(pool->device).memory);
        *handle = pool->handle;
    });
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
    return call(__func__, [&] {
        refuse_if_unsafe_in_capture();
        const auto pool = pool_at(handle);
        require(handle != device_at(pool->device).default_pool);
        pool->destroyed = true;
        trim(*pool, 0);
        state().pools.erase(handle);
    });
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
    return call(__func__, [&] {
        refuse_if_unsafe_in_capture();
        trim(*pool_at(pool), keep);
    });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
    return call(__func__, [&] {
        refuse_if_unsafe_in_capture();
        const auto pool = pool_at(handle);
        if (const int* setting = reuse_switch(*pool, attribute)) {
            required(static_cast<int*>(value)) = *setting;
        } else {
            required(static_cast<cuuint64_t*>(value)) = size_attribute(*pool, attribute);
        }
    });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
    return call(__func__, [&] {
        refuse_if_unsafe_in_capture();
        const auto pool = pool_at(handle);
        if (int* setting = reuse_switch(*pool, attribute)) {
            *setting = required(static_cast<int*>(value)) != 0;
            return;
        }
        const cuuint64_t size = required(static_cast<cuuint64_t*>(value));
        if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
            pool->threshold = size;
        } else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH && size == 0) {
            pool->used_high = pool->used;
        } else {
            require(attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH && size == 0);
            pool->reserved_high = pool->reserved;
        }
    });
}

CUresult cuMemPoolSetAccess(CUmemoryPool handle, const CUmemAccessDesc* grants, size_t count) {
    return call(__func__, [&] {
        refuse_if_unsafe_in_capture();
        const auto pool = pool_at(handle);
        require(grants != nullptr);
        for (const CUmemAccessDesc& grant : std::span(grants, count)) {
            check_grant(grant, pool->device);
            require(grant.location.id != pool->device ||
                        grant.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
                    CUDA_ERROR_INVALID_DEVICE);
        }
        for (const CUmemAccessDesc& grant : std::span(grants, count)) {
            pool->grants[grant.location.id] = grant.flags;
        }
    });
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags* flags, CUmemoryPool pool, CUmemLocation* location) {
    return call(__func__, [&] {
        refuse_if_unsafe_in_capture();
        required(flags) = pool_at(pool)->grants[device_of(required(location))];
    });
}
