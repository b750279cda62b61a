// The three headers beside the runtime API, in a program that nvcc builds.
#include "check.h"

#include <cuda_utils.h>
#include <ferrocu.h>
#include <gpu_mem_util.h>

#include <cuda_runtime.h>

#include <cstring>
#include <vector>

namespace {

constexpr int count = 1 << 20;
constexpr size_t bytes = count * sizeof(int);

__global__ void add(int* values, int length, int amount) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < length) {
        values[i] += amount;
    }
}

void launch_add(void* values, int length, int amount, cudaStream_t stream = nullptr) {
    add<<<(length + 255) / 256, 256, 0, stream>>>(static_cast<int*>(values), length, amount);
    OK(cudaGetLastError());
}

std::vector<int> series(int first) {
    std::vector<int> values(count);
    for (int& value : values) {
        value = first++;
    }
    return values;
}

std::vector<int> fetch(const void* device) {
    std::vector<int> values(count);
    OK(cudaMemcpy(values.data(), device, bytes, cudaMemcpyDefault));
    return values;
}

} // namespace

TEST_IN_NEW_PROCESS("the runtime API takes up a work buffer that was made before it started", "") {
    NEEDS_DRIVER(CUDA_VERSION)
    ferrocu_device_properties gpu;
    int active = -1;
    OK(ferrocu_device_get_properties(0, &gpu));
    void* buffer = work_buffer_alloc(bytes, 1, gpu.pci_address);
    OK(cudaGetDevice(&active));
    EXPECT_EQ(active, 0);
    OK(cudaMemcpy(buffer, series(0).data(), bytes, cudaMemcpyHostToDevice));
    launch_add(buffer, count, 1);
    work_buffer_free(work_buffer_alloc(1, 1, gpu.pci_address), 1);
    EXPECT(fetch(buffer) == series(1));
    work_buffer_free(buffer, 1);
    OK(ferrocu_last_status());
}

TEST("start_gpu and the GPU's limits agree with the runtime API") {
    NEEDS_DRIVER(CUDA_VERSION)
    int active = -1;
    int least = 1;
    int greatest = 1;
    cudaDeviceProp is;
    OK(start_gpu(4, 3, std::vector<int>()));
    OK(cudaGetDevice(&active));
    OK(cudaGetDeviceProperties(&is, active));
    OK(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    EXPECT_EQ(get_gpu_ind(), active);
    EXPECT_EQ(get_cuda_arch(), is.major * 100 + is.minor * 10);
    EXPECT_EQ(get_max_nblock().y, is.maxGridSize[1]);
    EXPECT_EQ(get_max_shmem_size(), is.sharedMemPerBlock);
    EXPECT(low_stream_priority() == least && high_stream_priority() == greatest);
    OK(stop_gpu());
}

TEST("arrays pass between cuda_utils.h, kernels and the runtime API") {
    NEEDS_DRIVER(CUDA_VERSION)
    int* device = nullptr;
    int* pinned = nullptr;
    int* managed = nullptr;
    int capacity = count;
    cudaStream_t stream = nullptr;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    OK(cudaMalloc(&device, bytes));
    OK(allocate_host(&pinned, count));
    OK(allocate_unified(&managed, 256));

    OK(copy_HtoD_sync(series(0).data(), device, count));
    launch_add(device, count, 2);
    OK(resize(&device, &capacity, count, count + 1, 1.5F));
    launch_add(device, count, 3, stream);
    OK(copy_DtoH(device, pinned, count, stream));
    OK(clear_gpu_array(managed, 256, stream));
    launch_add(managed, 256, 7, stream);
    OK(cudaStreamSynchronize(stream));
    EXPECT(std::vector<int>(pinned, pinned + count) == series(5));
    EXPECT(managed[0] == 7 && managed[255] == 7);

    OK(cudaFree(device));
    OK(cudaFreeHost(pinned));
    OK(cudaFree(managed));
    OK(cudaMallocHost(&pinned, bytes));
    OK(deallocate_host(&pinned));
    OK(cudaStreamDestroy(stream));
}

TEST("map_to_local_array gathers on a stream") {
    NEEDS_DRIVER(CUDA_VERSION)
    constexpr int length = 1000;
    int* indices = nullptr;
    int3* global = nullptr;
    int3* local = nullptr;
    cudaStream_t stream = nullptr;
    cudaCheck(cudaStreamCreate(&stream));
    OK(allocate_unified(&indices, length));
    OK(allocate_unified(&global, 7));
    OK(allocate_unified(&local, length + 1));
    for (int i = 0; i < length; ++i) {
        indices[i] = i * 3 % 7;
        global[i % 7] = {i % 7, -1, 10 * (i % 7)};
    }
    local[length].x = 99;
    map_to_local_array(0, indices, global, local);
    map_to_local_array<int3>(length, indices, global, local, stream);
    cudaCheck(cudaStreamSynchronize(stream));
    int right = 0;
    for (int i = 0; i < length; ++i) {
        right += local[i].x == i * 3 % 7 && local[i].z == 10 * local[i].x;
    }
    EXPECT(right == length && local[length].x == 99);
    OK(deallocate_unified(&indices) + deallocate_unified(&global) + deallocate_unified(&local));
    cudaCheck(cudaStreamDestroy(stream));
}

TEST("cudaCheck runs its statement once, and names a failure and exits with 1") {
    const char* output = "";
    int runs = 0;
    cudaCheck((++runs, cudaSuccess));
    EXPECT_EQ(runs, 1);
    if (is_child()) {
        cudaCheck(static_cast<cudaError_t>(runs));
        return;
    }
    EXPECT_EQ(run_case_again(&output), 1);
    EXPECT(strstr(output, "static_cast<cudaError_t>(runs) failed: ") != nullptr);
}

TEST("under nvcc, a template with no stream is queued on the default one") {
    NEEDS_DRIVER(CUDA_VERSION)
    int* device = nullptr;
    int* pinned = nullptr;
    OK(allocate(&device, 2) + allocate_host(&pinned, 2));
    pinned[0] = 7;
    OK(copy_HtoD(pinned, device, 1) + copy_DtoD(device, device + 1, 1));
    OK(set_gpu_array(device, 1, 1) + clear_gpu_array(device, 1) + copy_DtoH(device, pinned, 2));
    cudaCheck(cudaStreamSynchronize(nullptr));
    EXPECT(pinned[0] == 0 && pinned[1] == 7);
    OK(deallocate(&device) + deallocate_host(&pinned));
}

TEST("pool memory works on the runtime's streams, and kernels on ours") {
    NEEDS_DRIVER(CUDA_VERSION)
    CUcontext context = nullptr;
    cudaStream_t streams[] = {nullptr, cudaStreamPerThread, nullptr, nullptr};
    OK(ferrocu_context_primary(0, &context));
    OK(ferrocu_stream_create(context, 0, &streams[2]));
    OK(cudaStreamCreate(&streams[3]));
    for (cudaStream_t stream : streams) {
        void* memory = nullptr;
        std::vector<int> result(count);
        OK(ferrocu_allocate(stream, bytes, &memory));
        OK(ferrocu_copy(stream, series(0).data(), memory, bytes));
        launch_add(memory, count, 9, stream);
        OK(ferrocu_copy(stream, memory, result.data(), bytes));
        EXPECT(result == series(9) && fetch(memory) == result);
        OK(ferrocu_free(stream, memory));
    }
    OK(ferrocu_stream_destroy(streams[2]));
    OK(cudaStreamDestroy(streams[3]));
    OK(ferrocu_context_synchronize(context));
}

TEST_IN_NEW_PROCESS("cuda_utils.h goes on after cudaDeviceReset", "") {
    NEEDS_DRIVER(CUDA_VERSION)
    for (int round = 0; round < 2; ++round) {
        int* device = nullptr;
        OK(allocate(&device, count));
        OK(copy_HtoD_sync(series(round).data(), device, count));
        launch_add(device, count, 1);
        EXPECT(fetch(device) == series(round + 1));
        OK(cudaDeviceReset());
    }
}
