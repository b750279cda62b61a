// The functions whose symbols or structs differ between the runtimes of CUDA 12 and 13.
#include "common.cuh"

namespace {

__global__ void count_up(int* values) {
    values[threadIdx.x] += threadIdx.x;
}

int attribute(cudaDeviceAttr name) {
    int value = -1;
    CHECK(cudaDeviceGetAttribute(&value, name, 0));
    return value;
}

/// With bytes after it, to show a struct that is too long.
template <class T>
struct Guarded {
    T value;
    int after = 7;
};

void compare_properties() {
    Guarded<cudaDeviceProp> found;
    const cudaDeviceProp& gpu = found.value;
    CHECK(cudaGetDeviceProperties(&found.value, 0));
    EXPECT(found.after == 7 && gpu.totalGlobalMem > 0 && gpu.totalConstMem == 65536);
    EXPECT(gpu.major == attribute(cudaDevAttrComputeCapabilityMajor));
    EXPECT(gpu.multiProcessorCount == attribute(cudaDevAttrMultiProcessorCount));
    EXPECT(gpu.canMapHostMemory == 1 && gpu.concurrentKernels == 1);
    EXPECT(gpu.pciBusID == attribute(cudaDevAttrPciBusId));
    EXPECT(gpu.l2CacheSize == attribute(cudaDevAttrL2CacheSize));
    EXPECT(gpu.regsPerMultiprocessor == attribute(cudaDevAttrMaxRegistersPerMultiprocessor));
    EXPECT(gpu.sharedMemPerBlockOptin == attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin));
    EXPECT(gpu.reservedSharedMemPerBlock == attribute(cudaDevAttrReservedSharedMemoryPerBlock));
    EXPECT(gpu.memoryPoolsSupported == 1 && gpu.ipcEventSupported == 1);
}

void move_managed(cudaStream_t stream) {
    constexpr std::size_t bytes = 32 * sizeof(int);
    int* values = nullptr;
    CHECK(cudaMallocManaged(&values, bytes));
    std::memset(values, 0, bytes);
#if CUDART_VERSION < 13000
    CHECK(cudaMemAdvise(values, bytes, cudaMemAdviseSetPreferredLocation, 0));
    CHECK(cudaMemPrefetchAsync(values, bytes, 0, stream));
#else
    const cudaMemLocation gpu{cudaMemLocationTypeDevice, 0};
    CHECK(cudaMemAdvise(values, bytes, cudaMemAdviseSetPreferredLocation, gpu));
    CHECK(cudaMemPrefetchAsync(values, bytes, gpu, 0, stream));
#endif
    CHECK(cudaStreamAttachMemAsync(stream, values));
    count_up<<<1, 32, 0, stream>>>(values);
    CHECK(cudaStreamSynchronize(stream));
    for (const auto name :
         {cudaMemRangeAttributePreferredLocation, cudaMemRangeAttributeLastPrefetchLocation}) {
        int device = -5;
        CHECK(cudaMemRangeGetAttribute(&device, sizeof device, name, values, bytes));
        EXPECT(device == 0);
    }
    Guarded<cudaPointerAttributes> found;
    CHECK(cudaPointerGetAttributes(&found.value, values));
    EXPECT(found.after == 7 && found.value.type == cudaMemoryTypeManaged && values[31] == 31);
    CHECK(cudaFree(values));
}

void look_at_a_capture(cudaStream_t stream) {
    cudaStreamCaptureStatus status;
    cudaGraph_t after = nullptr;
    cudaGraphExec_t executable = nullptr;
    unsigned long long id = 0;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK(cudaStreamGetCaptureInfo(stream, &status, &id));
    CHECK(cudaStreamEndCapture(stream, &after));
    EXPECT(status == cudaStreamCaptureStatusActive && id != 0);
    CHECK(cudaGraphInstantiate(&executable, after));
    CHECK(cudaGraphUpload(executable, stream));
    CHECK(cudaGraphExecDestroy(executable));
    CHECK(cudaGraphDestroy(after));
}

void use_a_pool(cudaStream_t stream) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, 0};
    cudaMemPool_t pool;
    int* values = nullptr;
    const OnDevice<int> copy(32);
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemPoolCreate(&pool, &properties));
    CHECK(cudaMallocFromPoolAsync(&values, 32 * sizeof(int), pool, stream));
    CHECK(cudaMemsetAsync(values, 0, 32 * sizeof(int), stream));
    CHECK(cudaFuncSetCacheConfig(count_up, cudaFuncCachePreferL1));
    count_up<<<1, 32, 0, stream>>>(values);
    CHECK(cudaMemcpyPeerAsync(copy, 0, values, 0, 32 * sizeof(int), stream));
    CHECK(cudaFreeAsync(values, stream));
    CHECK(cudaStreamSynchronize(stream));
    EXPECT(copy.get()[9] == 9);
    CHECK(cudaMemPoolDestroy(pool));
}

} // namespace

PROGRAM(runtime) {
    int version = 0;
    CHECK(cudaRuntimeGetVersion(&version));
    EXPECT(version / 1000 == CUDART_VERSION / 1000);
    compare_properties();
    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    move_managed(stream);
    look_at_a_capture(stream);
    use_a_pool(stream);
    CHECK(cudaStreamDestroy(stream));
    count_up<<<1, 2000>>>(nullptr);
    EXPECT(cudaGetLastError() ==
           (CUDART_VERSION < 13000 ? cudaErrorInvalidConfiguration : cudaErrorInvalidValue));
    std::puts("all holds");
}
