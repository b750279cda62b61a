// Memory pools and stream-ordered allocation.
#include "call.hpp"

#include "core/capture.hpp"
#include "core/device.hpp"
#include "core/device_memory.hpp"
#include "core/pool.hpp"
#include "core/region.hpp"
#include "core/scheduler.hpp"
#include "core/stream.hpp"

#include <algorithm>
#include <span>

using namespace ferrocu::sim;

namespace {

int* reuse_policy(Pool& pool, CUmemPool_attribute attribute) {
    const bool is_policy = attribute >= CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES &&
                           attribute <= CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES;
    return is_policy ? &pool.reuse[attribute - 1] : nullptr;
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

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream handle) {
    return call(__func__, [&] {
        const auto stream = stream_at(handle);
        allocate_pooled(address, size, default_pool(stream->context->device), stream);
    });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t size, CUmemoryPool pool,
                                 CUstream stream) {
    return call(__func__,
                [&] { allocate_pooled(address, size, pool_at(pool), stream_at(stream)); });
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
        submit_work(
            stream,
            [region] {
                record_free(*region);
                free_region(region->base);
            },
            HostEffect::none);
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
        require(properties->maxSize == 0 || driver_is_at_least(12020)); // reserved until then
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
        trim_pool(*pool, 0);
        state().pools.erase(handle);
    });
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
    return call(__func__, [&] {
        refuse_if_unsafe_in_capture();
        trim_pool(*pool_at(pool), keep);
    });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
    return call(__func__, [&] {
        refuse_if_unsafe_in_capture();
        const auto pool = pool_at(handle);
        if (const int* setting = reuse_policy(*pool, attribute)) {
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
        if (int* setting = reuse_policy(*pool, attribute)) {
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
