#include "versions.hpp"

namespace ferrocu::runtime {

const int major_version = 13;

EXPORT_AS(cudaGetDeviceProperties, (void* properties, int device),
          get_properties(properties, device))

EXPORT_AS(cudaMemAdvise,
          (const void* pointer, size_t bytes, CUmem_advise advice, CUmemLocation location),
          advise(pointer, bytes, advice, location))

EXPORT_ON_STREAM(cudaMemPrefetchAsync,
                 (const void* pointer, size_t bytes, CUmemLocation location, unsigned flags,
                  CUstream stream),
                 prefetch(pointer, bytes, location, flags, stream))

EXPORT_ON_STREAM(cudaStreamGetCaptureInfo,
                 (CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                  const CUgraphNode** nodes, const CUgraphEdgeData** edges, size_t* count),
                 get_capture(stream, status, id, graph, nodes, edges, count))

} // namespace ferrocu::runtime
