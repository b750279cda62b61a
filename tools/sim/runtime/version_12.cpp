#include "versions.hpp"

namespace ferrocu::runtime {

const int major_version = 12;

EXPORT_AS(cudaGetDeviceProperties_v2, (void* properties, int device),
          get_properties(properties, device))

EXPORT_AS(cudaMemAdvise, (const void* pointer, size_t bytes, CUmem_advise advice, int device),
          call([&] { return cuMemAdvise(address_of(pointer), bytes, advice, device); }))

EXPORT_AS(cudaMemAdvise_v2,
          (const void* pointer, size_t bytes, CUmem_advise advice, CUmemLocation location),
          advise(pointer, bytes, advice, location))

EXPORT_ON_STREAM(cudaMemPrefetchAsync,
                 (const void* pointer, size_t bytes, int device, CUstream stream), call([&] {
                     return cuMemPrefetchAsync(address_of(pointer), bytes, device, stream);
                 }))

EXPORT_ON_STREAM(cudaMemPrefetchAsync_v2,
                 (const void* pointer, size_t bytes, CUmemLocation location, unsigned flags,
                  CUstream stream),
                 prefetch(pointer, bytes, location, flags, stream))

EXPORT_ON_STREAM(cudaStreamGetCaptureInfo_v2,
                 (CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                  const CUgraphNode** nodes, size_t* count),
                 get_capture(stream, status, id, graph, nodes, nullptr, count))

EXPORT_ON_STREAM(cudaStreamGetCaptureInfo_v3,
                 (CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                  const CUgraphNode** nodes, const CUgraphEdgeData** edges, size_t* count),
                 get_capture(stream, status, id, graph, nodes, edges, count))

EXPORT_AS(cudaEventElapsedTime_v2, (float* milliseconds, CUevent start, CUevent end),
          cudaEventElapsedTime(milliseconds, start, end))

EXPORT_AS(cudaThreadSynchronize, (), cudaDeviceSynchronize())

EXPORT_AS(cudaThreadExit, (), cudaDeviceReset())

} // namespace ferrocu::runtime
