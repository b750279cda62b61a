// PyTorch's caching allocator, for `ferrocu bench memory --peer`. peers.py builds it.
#include "../cli/bench/peer.h"

#include <c10/cuda/CUDACachingAllocator.h>

namespace caching = c10::cuda::CUDACachingAllocator;

const char* peer_name() {
    caching::init(c10::cuda::device_count());
    return "PyTorch";
}

void* peer_allocate(size_t bytes, CUstream stream) {
    try {
        return caching::raw_alloc_with_stream(bytes, stream);
    } catch (const c10::Error&) {
        return nullptr;
    }
}

void peer_free(void* pointer) {
    pointer != nullptr ? caching::raw_delete(pointer) : caching::emptyCache();
}
