// The functions whose names or parameters differ between CUDA 12 and 13. One toolkit's header
// serves for both runtimes, so version_12.cpp and version_13.cpp give these their symbols.
#pragma once

#include "call.hpp"

// CUDA 12's header points this name at its own revision.
#undef cudaStreamGetCaptureInfo

/// Defines a function under a symbol that the header may declare in another way.
#define EXPORT_AS(symbol, parameters, body)                                                        \
    cudaError_t export_##symbol parameters __asm__(#symbol);                                       \
    cudaError_t export_##symbol parameters {                                                       \
        return body;                                                                               \
    }

/// The same for both kinds of default stream. The body has the stream to use as `stream`.
#define EXPORT_ON_STREAM(symbol, parameters, body)                                                 \
    EXPORT_AS(symbol, parameters, body)                                                            \
    EXPORT_AS(symbol##_ptsz, parameters,                                                           \
              (stream = stream != nullptr ? stream : CU_STREAM_PER_THREAD, body))

namespace ferrocu::runtime {

/// Fills in this version's `cudaDeviceProp`.
cudaError_t get_properties(void* properties, int device);

inline cudaError_t advise(const void* pointer, size_t bytes, CUmem_advise advice,
                          CUmemLocation location) {
    return call([&] { return cuMemAdvise_v2(address_of(pointer), bytes, advice, location); });
}

inline cudaError_t prefetch(const void* pointer, size_t bytes, CUmemLocation location,
                            unsigned flags, CUstream stream) {
    return call(
        [&] { return cuMemPrefetchAsync_v2(address_of(pointer), bytes, location, flags, stream); });
}

inline cudaError_t get_capture(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                               CUgraph* graph, const CUgraphNode** nodes,
                               const CUgraphEdgeData** edges, size_t* count) {
    return call([&] {
        return edges == nullptr
                   ? cuStreamGetCaptureInfo_v2(stream, status, id, graph, nodes, count)
                   : cuStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, edges, count);
    });
}

} // namespace ferrocu::runtime
