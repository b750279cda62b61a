// CUB's caching allocator, as a library of its own so that the command needs no CUDA runtime.
#include "peer.h"

#include <cub/util_allocator.cuh>

namespace {

cub::CachingDeviceAllocator& cache() {
    // Its best settings for the traces: a bin for each power of two, and no cap on the cache.
    static auto& allocator = *new cub::CachingDeviceAllocator(2U, 8U);
    return allocator;
}

} // namespace

const char* peer_name() {
    return "CUB";
}

void* peer_allocate(size_t bytes, CUstream stream) {
    void* pointer = nullptr;
    return cache().DeviceAllocate(&pointer, bytes, stream) == cudaSuccess ? pointer : nullptr;
}

void peer_free(void* pointer) {
    pointer != nullptr ? cache().DeviceFree(pointer) : cache().FreeAllCached();
}
