// Allocation, and what is known of a pointer.
#include "registry.hpp"

#include <array>

using namespace ferrocu::runtime;

namespace {

/// The runtime gives a null pointer for no bytes, where the driver fails.
template <class Allocate>
cudaError_t allocate(void** pointer, std::size_t size, const Allocate& from_driver) {
    return call([&] {
        required(pointer) = nullptr;
        return size == 0 ? CUDA_SUCCESS : from_driver();
    });
}

} // namespace

cudaError_t cudaMalloc(void** pointer, size_t size) {
    return allocate(pointer, size, [&] { return cuMemAlloc(as_address(pointer), size); });
}

cudaError_t cudaMallocManaged(void** pointer, size_t size, unsigned flags) {
    return allocate(pointer, size,
                    [&] { return cuMemAllocManaged(as_address(pointer), size, flags); });
}

cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned flags) {
    return allocate(pointer, size, [&] { return cuMemHostAlloc(pointer, size, flags); });
}

cudaError_t cudaMallocHost(void** pointer, size_t size) {
    return cudaHostAlloc(pointer, size, cudaHostAllocDefault);
}

cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
    constexpr unsigned widest_access = 16;
    return allocate(pointer, width != 0 ? height : 0, [&] {
        return cuMemAllocPitch(as_address(pointer), pitch, width, height, widest_access);
    });
}

cudaError_t cudaMalloc3D(cudaPitchedPtr* box, cudaExtent extent) {
    std::size_t rows = 0;
    if (box == nullptr || __builtin_mul_overflow(extent.height, extent.depth, &rows)) {
        return record(cudaErrorInvalidValue);
    }
    *box = {nullptr, 0, extent.width, extent.height};
    return cudaMallocPitch(&box->ptr, &box->pitch, extent.width, rows);
}

cudaError_t cudaFree(void* pointer) {
    return call([&] { return pointer == nullptr ? CUDA_SUCCESS : cuMemFree(address_of(pointer)); });
}

cudaError_t cudaFreeHost(void* pointer) {
    return call([&] { return pointer == nullptr ? CUDA_SUCCESS : cuMemFreeHost(pointer); });
}

cudaError_t cudaHostRegister(void* pointer, size_t size, unsigned flags) {
    return call([&] { return cuMemHostRegister(pointer, size, flags); });
}

cudaError_t cudaHostUnregister(void* pointer) {
    return call([&] { return cuMemHostUnregister(pointer); });
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned flags) {
    return call([&] { return cuMemHostGetDevicePointer(as_address(on_device), on_host, flags); });
}

cudaError_t cudaHostGetFlags(unsigned* flags, void* pointer) {
    return call([&] { return cuMemHostGetFlags(flags, pointer); });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
    return call([&] { return cuMemGetInfo(free, total); });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
    return call([&] {
        // It is not cleared whole, since it is shorter in CUDA 12.
        cudaPointerAttributes& all = required(attributes);
        unsigned type = 0;
        unsigned is_managed = 0;
        std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                         CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                         CU_POINTER_ATTRIBUTE_HOST_POINTER};
        std::array<void*, names.size()> values{&type, &is_managed, &all.device, &all.devicePointer,
                                               &all.hostPointer};
        check(
            cuPointerGetAttributes(names.size(), names.data(), values.data(), address_of(pointer)));
        all.type = is_managed != 0 ? cudaMemoryTypeManaged : static_cast<cudaMemoryType>(type);
    });
}

cudaError_t cudaMemRangeGetAttribute(void* value, size_t size, cudaMemRangeAttribute attribute,
                                     const void* pointer, size_t bytes) {
    return call([&] {
        return cuMemRangeGetAttribute(value, size, static_cast<CUmem_range_attribute>(attribute),
                                      address_of(pointer), bytes);
    });
}

cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) {
    return call([&] { required(as_address(pointer)) = symbol_of(symbol).address; });
}

cudaError_t cudaGetSymbolSize(size_t* size, const void* symbol) {
    return call([&] { required(size) = symbol_of(symbol).size; });
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
    return call([&] { return cuDeviceGetDefaultMemPool(pool, device); });
}

// No other pool can be made the device's here.
cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int device) {
    return cudaDeviceGetDefaultMemPool(pool, device);
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
    static_assert(sizeof(cudaMemPoolProps) == sizeof(CUmemPoolProps));
    return call(
        [&] { return cuMemPoolCreate(pool, reinterpret_cast<const CUmemPoolProps*>(properties)); });
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
    return call([&] { return cuMemPoolDestroy(pool); });
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t pool, const cudaMemAccessDesc* grants,
                                 size_t count) {
    static_assert(sizeof(cudaMemAccessDesc) == sizeof(CUmemAccessDesc));
    return call([&] {
        return cuMemPoolSetAccess(pool, reinterpret_cast<const CUmemAccessDesc*>(grants), count);
    });
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
    return call([&] {
        return cuMemPoolGetAttribute(pool, static_cast<CUmemPool_attribute>(attribute), value);
    });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
    return call([&] {
        return cuMemPoolSetAttribute(pool, static_cast<CUmemPool_attribute>(attribute), value);
    });
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t kept) {
    return call([&] { return cuMemPoolTrimTo(pool, kept); });
}

cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w,
                                            cudaChannelFormatKind kind) {
    return {x, y, z, w, kind};
}
