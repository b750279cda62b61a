// The three headers beside the runtime API, in a program that nvcc builds.
#include "check.h"

#include <cuda_utils.h>
#include <ferrocu.h>
#include <ferrocu_sim.h>
#include <gpu_mem_util.h>

#include <cuda_runtime.h>

#include <vector>

#define NEEDS_GPU()                                                                                \
    if (ferrocu_sim() != nullptr) {                                                                \
        return skip_case("needs a GPU");                                                           \
    }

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
    NEEDS_GPU()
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
    NEEDS_GPU()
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
    NEEDS_GPU()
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

TEST("pool memory works on the runtime's streams, and kernels on ours") {
    NEEDS_GPU()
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
    NEEDS_GPU()
    for (int round = 0; round < 2; ++round) {
        int* device = nullptr;
        OK(allocate(&device, count));
        OK(copy_HtoD_sync(series(round).data(), device, count));
        launch_add(device, count, 1);
        EXPECT(fetch(device) == series(round + 1));
        OK(cudaDeviceReset());
    }
}
