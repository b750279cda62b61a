// Right programs that order their work, or use the device, in ways that a checker could mistake.
#include "common.cuh"

#include <atomic>
#include <thread>

namespace {

__device__ int on_device = 1;
__managed__ int managed = 3;

__global__ void put(int* to, int value) {
    *to = value;
}

__global__ void pass_on(const int* from, int* to) {
    *to = *from;
}

__global__ void await(const volatile int* flag) {
    while (*flag == 0) {
    }
}

__global__ void put_and_tell(int* to, int* flag) {
    *to = 9;
    __threadfence_system();
    atomicExch_system(flag, 1);
}

__global__ void allocate_each(int** blocks) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    blocks[i] = new int(i);
}

__global__ void free_half(int** blocks, int half, int* wrong) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i % 2 == half) {
        atomicAdd(wrong, *blocks[i] != i ? 1 : 0);
        delete blocks[i];
    }
}

__global__ void read_timer(unsigned long long* times, int count) {
    for (int i = 0; i < count; ++i) {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(*times));
    }
}

/// As older code does, it counts on the lanes joining again after the loop.
__global__ void sum_in_lockstep(const volatile int* values, int count, int* sums) {
    __shared__ volatile int partial[32];
    int sum = 0;
    for (int i = threadIdx.x == 0 ? 0 : count; i < count; ++i) {
        sum += values[i];
    }
    partial[threadIdx.x] = sum;
    sums[blockIdx.x * 32 + threadIdx.x] = partial[0];
}

/// The loop waits for another lane, and writes as it does.
__global__ void wait_and_count(volatile int* words) {
    if (threadIdx.x == 0) {
        while (words[0] == 0) {
            words[1] = words[1] + 1;
        }
    }
    words[threadIdx.x == 1 ? 0 : 2] = 1;
}

__global__ void largest_by_swapping(int* result) {
    __shared__ int largest;
    if (threadIdx.x == 0) {
        largest = 0;
    }
    __syncthreads();
    for (int old = largest, guess = -1; old != guess;) {
        guess = old;
        old = atomicCAS(&largest, guess, max(guess, static_cast<int>(threadIdx.x)));
    }
    __syncthreads();
    *result = largest;
}

void work_in_old_styles() {
    const OnDevice<int> ones(std::vector<int>(20'000, 1)), results(64);
    wait_and_count<<<1, 2>>>(results);
    EXPECT(results.get()[0] == 1);
    sum_in_lockstep<<<2, 32>>>(ones, 20'000, results);
    EXPECT(results.get() == std::vector<int>(64, 20'000));
    largest_by_swapping<<<1, 128>>>(results);
    EXPECT(results.get()[0] == 127);
}

std::atomic<bool> is_open;

void order_through_the_host() {
    cudaStream_t writer, reader;
    int* flag = nullptr;
    const OnDevice<int> words(2);
    CHECK(cudaStreamCreateWithFlags(&writer, cudaStreamNonBlocking));
    CHECK(cudaStreamCreateWithFlags(&reader, cudaStreamNonBlocking));
    CHECK(cudaMallocHost(&flag, sizeof(int)));
    volatile int& word = *flag = 0;
    // Loading a kernel would wait behind the gate.
    put<<<1, 1>>>(words, 0);
    pass_on<<<1, 1>>>(words, words + 1);
    CHECK(cudaDeviceSynchronize());

    for (const int value : {5, 6}) {
        word = 0;
        is_open = false;
        if (value == 5) {
            await<<<1, 1, 0, reader>>>(flag);
        } else {
            CHECK(cudaLaunchHostFunc(
                reader,
                [](void*) {
                    while (!is_open) {
                        std::this_thread::yield();
                    }
                },
                nullptr));
        }
        pass_on<<<1, 1, 0, reader>>>(words, words + 1);
        put<<<1, 1, 0, writer>>>(words, value);
        CHECK(cudaStreamSynchronize(writer));
        word = 1;
        is_open = true;
        CHECK(cudaStreamSynchronize(reader));
        EXPECT(words.get()[1] == value);
    }

    word = 0;
    put_and_tell<<<1, 1, 0, writer>>>(words, flag);
    while (word == 0) {
    }
    pass_on<<<1, 1, 0, reader>>>(words, words + 1);
    CHECK(cudaDeviceSynchronize());
    EXPECT(words.get()[1] == 9);
}

/// More than the host allows of mappings.
void allocate_many_blocks() {
    constexpr int count = 140 * 1024;
    CHECK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 64 << 20));
    const OnDevice<int*> blocks(count);
    const OnDevice<int> wrong(1);
    allocate_each<<<count / 256, 256>>>(blocks);
    for (const int half : {0, 1}) {
        free_half<<<count / 256, 256>>>(blocks, half, wrong);
    }
    EXPECT(wrong.get()[0] == 0);
}

void keep_time() {
    const OnDevice<unsigned long long> times(2);
    read_timer<<<1, 1>>>(times, 5);
    read_timer<<<1, 1>>>(times + 1, 1);
    EXPECT(times.get()[0] <= times.get()[1]);
}

int read_back(const int& variable) {
    int value = 0;
    CHECK(cudaMemcpyFromSymbol(&value, variable, sizeof value));
    return value;
}

void reset_devices() {
    const int nine = 9;
    int count = 0;
    CHECK(cudaGetDeviceCount(&count));
    CHECK(cudaMemcpyToSymbol(managed, &nine, sizeof nine));
    EXPECT(read_back(managed) == 9);
    CHECK(cudaMemcpyToSymbol(on_device, &nine, sizeof nine));
    if (count > 1) {
        CHECK(cudaSetDevice(1));
        EXPECT(read_back(on_device) == 1);
        CHECK(cudaDeviceReset());
        CHECK(cudaSetDevice(0));
        EXPECT(read_back(on_device) == 9);
    }
    CHECK(cudaMemcpyToSymbol(on_device, &nine, sizeof nine));
    CHECK(cudaDeviceReset());
    EXPECT(read_back(on_device) == 1);
}

} // namespace

PROGRAM(unusual) {
    allocate_many_blocks();
    work_in_old_styles();
    order_through_the_host();
    keep_time();
    reset_devices();
    std::puts("all holds");
}
