// The runtime's streams, events, graphs, memory and errors.
#include "common.cuh"

namespace {

__global__ void __launch_bounds__(256) step(int* values, int count, int factor) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) {
        values[i] = values[i] * factor + i;
    }
}

__global__ void wait_for_flag(const volatile int* flag, int* result) {
    while (*flag == 0) {
    }
    *result = *flag;
}

void say(const char* what, cudaError_t code) {
    std::printf("%s: %s\n", what, cudaGetErrorName(code));
}

} // namespace

PROGRAM(streams) {
    constexpr int count = 1000;
    constexpr std::size_t bytes = count * sizeof(int);
    cudaStream_t first, second;
    cudaEvent_t start, ready;
    CHECK(cudaStreamCreate(&first));
    CHECK(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    CHECK(cudaEventCreate(&start));
    CHECK(cudaEventCreate(&ready));
    int *pinned, *pooled, *managed;
    CHECK(cudaMallocHost(&pinned, bytes));
    CHECK(cudaMallocManaged(&managed, bytes));
    CHECK(cudaMallocAsync(&pooled, bytes, first));
    CHECK(cudaEventRecord(start, first));
    CHECK(cudaMemsetAsync(pooled, 1, bytes, first));
    step<<<4, 256, 0, first>>>(pooled, count, 3);
    CHECK(cudaEventRecord(ready, first));
    CHECK(cudaStreamWaitEvent(second, ready));
    step<<<4, 256, 0, second>>>(pooled, count, 5);
    CHECK(cudaMemcpyAsync(pinned, pooled, bytes, cudaMemcpyDeviceToHost, second));
    CHECK(cudaLaunchHostFunc(second, [](void* data) { ++*static_cast<int*>(data); }, pinned));
    CHECK(cudaMemcpyAsync(managed, pinned, bytes, cudaMemcpyDefault, second));
    CHECK(cudaFreeAsync(pooled, second));
    CHECK(cudaStreamSynchronize(second));
    float milliseconds = -1;
    CHECK(cudaEventElapsedTime(&milliseconds, start, ready));
    std::printf("time goes forward: %d\n", milliseconds >= 0);
    show("streams", std::vector<int>(managed, managed + count));

    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    step<<<2, 250, 0, first>>>(managed, 500, 7);
    CHECK(cudaEventRecord(ready, first));
    CHECK(cudaStreamWaitEvent(second, ready));
    step<<<2, 250, 0, second>>>(managed + 500, 500, 9);
    CHECK(cudaEventRecord(ready, second));
    CHECK(cudaStreamWaitEvent(first, ready));
    CHECK(cudaStreamEndCapture(first, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));
    for (int round = 0; round < 3; ++round) {
        CHECK(cudaGraphLaunch(executable, first));
    }
    // This stream comes after a blocking one.
    step<<<4, 256, 0, cudaStreamLegacy>>>(managed, count, 11);
    CHECK(cudaDeviceSynchronize());
    show("graph", std::vector<int>(managed, managed + count));
    CHECK(cudaGraphExecDestroy(executable));
    CHECK(cudaGraphDestroy(graph));

    const OnDevice<int> flag(2);
    // An upload of pageable memory may return before it lands.
    CHECK(cudaDeviceSynchronize());
    pinned[0] = 42;
    wait_for_flag<<<1, 1, 0, first>>>(flag, flag + 1);
    say("a kernel that waits", cudaStreamQuery(first));
    CHECK(cudaMemcpyAsync(flag, pinned, sizeof(int), cudaMemcpyHostToDevice, second));
    CHECK(cudaStreamSynchronize(first));
    CHECK(cudaStreamSynchronize(second));
    std::printf("it saw %d\n", flag.get()[1]);
}

PROGRAM(queries) {
    cudaDeviceProp properties;
    CHECK(cudaGetDeviceProperties(&properties, 0));
    std::printf("warp %d, block %d, grid %d, shared %zu, unified %d, NVIDIA %d\n",
                properties.warpSize, properties.maxThreadsPerBlock, properties.maxGridSize[1],
                properties.sharedMemPerBlock, properties.unifiedAddressing,
                std::strncmp(properties.name, "NVIDIA", 6) == 0);
    cudaFuncAttributes attributes;
    CHECK(cudaFuncGetAttributes(&attributes, step));
    int grid = 0, block = 0;
    CHECK(cudaOccupancyMaxPotentialBlockSize(&grid, &block, step));
    std::printf("at most %d threads, %d suggested\n", attributes.maxThreadsPerBlock, block);

    // The reset below frees it.
    int* values = nullptr;
    CHECK(cudaMalloc(&values, 100 * sizeof(int)));
    int host[100];
    for (const void* pointer : {static_cast<void*>(values), static_cast<void*>(host)}) {
        cudaPointerAttributes found;
        CHECK(cudaPointerGetAttributes(&found, pointer));
        std::printf("memory type %d on device %d\n", found.type, found.device);
    }
    step<<<1, 2000>>>(values, 100, 1);
    say("too many threads", cudaPeekAtLastError());
    say("and again", cudaGetLastError());
    say("and then", cudaGetLastError());
    step<<<0, 32>>>(values, 100, 1);
    say("no blocks", cudaGetLastError());
    step<<<1, 512>>>(values, 100, 1);
    say("past the launch bounds", cudaGetLastError());
    void* nothing = nullptr;
    say("too much memory", cudaMalloc(&nothing, std::size_t{1} << 45U));
    say("no memory", cudaMalloc(&nothing, 0));
    say("free null", cudaFree(nothing));
    say("free the host's", cudaFree(host));
    say("no such device", cudaSetDevice(99));
    say("past the end", cudaMemset(values, 0, 1 << 30));
    say("no such direction", cudaMemcpy(host, values, 4, static_cast<cudaMemcpyKind>(7)));
    say("no such symbol", cudaMemcpyToSymbol(static_cast<const void*>(host), host, 4));
    say("too narrow a pitch", cudaMemcpy2D(host, 4, values, 4, 8, 2, cudaMemcpyDeviceToHost));
    std::puts(cudaGetErrorString(cudaErrorMemoryAllocation));
    cudaGetLastError();

    auto volume = numbers<int>(4 * 5 * 5, 1000);
    cudaPitchedPtr pitched;
    const cudaExtent extent = make_cudaExtent(4 * sizeof(int), 5, 5);
    CHECK(cudaMalloc3D(&pitched, extent));
    CHECK(cudaMemset3D(pitched, 2, extent));
    cudaMemcpy3DParms copy{};
    copy.srcPtr = pitched;
    copy.dstPtr = make_cudaPitchedPtr(volume.data(), extent.width, 4, 5);
    copy.dstPos = make_cudaPos(4, 1, 2);
    copy.extent = make_cudaExtent(8, 3, 2);
    copy.kind = cudaMemcpyDeviceToHost;
    CHECK(cudaMemcpy3D(&copy));
    show("volume", volume);

    CHECK(cudaDeviceReset());
    const OnDevice<int> fresh(numbers<int>(100, 10));
    step<<<1, 100>>>(fresh, 100, 2);
    show("after a reset", fresh.get());
}
