// What the driver can tell about an address.
#include "call.hpp"

#include "core/context.hpp"
#include "core/device.hpp"
#include "core/region.hpp"
#include "core/scheduler.hpp"

#include <cstring>

using namespace ferrocu::sim;

namespace {

template <class T>
void put(void* destination, std::type_identity_t<T> value) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): some attributes are handles
    std::memcpy(destination, &value, sizeof(T));
}

CUmemAccess_flags access_to(const Region& region) {
    if (region.kind == Kind::mapped) {
        const auto found = region.grants.find(region.device);
        return found != region.grants.end() ? found->second : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    }
    const bool reads_only =
        region.kind == Kind::registered && (region.flags & CU_MEMHOSTREGISTER_READ_ONLY) != 0;
    return reads_only ? CU_MEM_ACCESS_FLAGS_PROT_READ : CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
}

bool is_rdma_capable(const Region& region) {
    return region.kind == Kind::mapped
               ? region.physical->rdma_capable
               : region.kind == Kind::device && device_at(region.device).model->data_centre;
}

/// As on an H100, this is true of another context's memory on the same GPU, though a kernel faults.
bool visible_here(const Region& region) {
    const auto& stack = this_thread().stack;
    return !stack.empty() &&
           (visible_to(region, *owner(stack.back())) ||
            (region.kind == Kind::device && region.device == stack.back()->device));
}

/// With no region, gives the values that stand for memory the driver does not know.
void get_pointer_attribute(void* value, CUpointer_attribute attribute, CUdeviceptr address,
                           const Region* region) {
    require(value != nullptr);
    const bool known = region != nullptr;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return put<CUcontext>(value, known && region->context ? region->context->handle : nullptr);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return put<unsigned>(value, !known              ? 0
                                    : region->on_host() ? CU_MEMORYTYPE_HOST
                                                        : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return put<CUdeviceptr>(value, known && visible_here(*region) ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return put<CUdeviceptr>(value, known && region->on_device() ? 0 : address);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: return put<int>(value, known && region->sync_memops);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return put<std::uint64_t>(value, known ? region->id : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return put<int>(value, known && region->kind == Kind::managed);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return put<int>(value, known ? region->device : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return put<int>(value, known && region->kind == Kind::device);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        if (const auto reservation = reservation_at(address)) {
            return put<CUdeviceptr>(value, reservation->base());
        }
        [[fallthrough]];
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return put<CUdeviceptr>(value, known ? region->base : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        if (const auto reservation = reservation_at(address)) {
            return put<size_t>(value, reservation->size);
        }
        [[fallthrough]];
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE: return put<size_t>(value, known ? region->size : 0);
    case CU_POINTER_ATTRIBUTE_MAPPED: return put<int>(value, known);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES: return put<std::uint64_t>(value, 0);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return put<int>(value, known && is_rdma_capable(*region));
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
        return put<unsigned>(value, known ? access_to(*region) : CU_MEM_ACCESS_FLAGS_PROT_NONE);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return put<CUmemoryPool>(value, known && region->pool ? region->pool->handle : nullptr);
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
        require(state().settings.driver >= 12080);
        return put<int>(value, 0);
    default: throw Failure{CUDA_ERROR_INVALID_VALUE};
    }
}

/// Pool memory stops being known when its free is queued, not when that runs.
Region* known_region(CUdeviceptr address) {
    Region* region = region_at(address);
    return region != nullptr && !region->freed ? region : nullptr;
}

} // namespace

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
    return call(__func__, Needs::init, [&] {
        const Region& region = required(known_region(address));
        require(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || !region.on_device());
        require(attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER ||
                visible_to(region, *owner(current_context())));
        get_pointer_attribute(value, attribute, address, &region);
    });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address) {
    return call(__func__, Needs::init, [&] {
        require(count > 0 && attributes != nullptr && values != nullptr);
        for (unsigned index = 0; index < count; ++index) {
            get_pointer_attribute(values[index], attributes[index], address, known_region(address));
        }
    });
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute,
                               CUdeviceptr address) {
    return call(__func__, [&] {
        Region& region = required(known_region(address));
        require(value != nullptr && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
        require(region.kind != Kind::mapped, CUDA_ERROR_NOT_SUPPORTED);
        region.sync_memops = *static_cast<const unsigned*>(value) != 0;
        if (region.sync_memops && region.context) {
            const StreamPtr legacy = region.context->legacy_stream;
            synchronize({{legacy, legacy->last_blocking_call}});
        }
    });
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
    return call(__func__, [&] {
        current_context();
        const Region* region = known_region(address);
        require(region != nullptr, CUDA_ERROR_NOT_FOUND);
        store_if_wanted(base, region->base);
        store_if_wanted(size, region->size);
    });
}
