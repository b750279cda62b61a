// Mistakes that a GPU often hides. A comment marks the line that a report should name.
#include "common.cuh"

#include <ferrocu.h>

#include <cassert>

namespace {

__global__ void write_bytes(char* bytes, int first) {
    bytes[first + static_cast<int>(threadIdx.x)] = 1; // write_bytes
}

__global__ void read_words(const int* words, int* sum) {
    sum[threadIdx.x] += words[threadIdx.x]; // read_words
}

__global__ void overrun_shared(int* out, int last) {
    __shared__ char first[33];
    __shared__ char second[33];
    second[threadIdx.x] = 2;
    first[last + threadIdx.x] = 1; // overrun_shared
    __syncthreads();
    out[threadIdx.x] = first[threadIdx.x ^ 1] + second[threadIdx.x ^ 1];
}

__global__ void overrun_local(int* out, int index) {
    volatile char own[16];
    for (int i = 0; i < 16; ++i) {
        own[i] = out[i];
    }
    out[threadIdx.x] = own[index]; // overrun_local
}

__global__ void reverse_with_no_barrier(int* values) {
    __shared__ int staged[64];
    staged[threadIdx.x] = values[threadIdx.x];
    values[threadIdx.x] = staged[63 - threadIdx.x]; // reverse_with_no_barrier
}

__global__ void reuse_with_no_barrier(int* values) {
    __shared__ int staged[64];
    for (int round = 0; round < 2; ++round) {
        staged[threadIdx.x] = values[threadIdx.x] + round + 1; // reuse_with_no_barrier
        __syncthreads();
        values[threadIdx.x] += staged[63 - threadIdx.x];
    }
}

__global__ void count_with_no_barrier(int* values) {
    __shared__ int staged[64];
    staged[threadIdx.x] = threadIdx.x;
    atomicAdd(&values[0], 1);
    atomicAdd(&values[1], staged[threadIdx.x % 32]); // count_with_no_barrier
}

__global__ void clear_with_no_barrier(int* values) {
    __shared__ int count;
    if (threadIdx.x == 0) {
        count = 0; // clear_with_no_barrier
    }
    values[threadIdx.x] = atomicAdd(&count, 1);
}

/// As libcu++'s barriers do, it looks at the clock while it waits.
__global__ void spin_with_backoff(int* out) {
    __shared__ volatile int flag;
    flag = 0;
    while (flag == 0 && clock64() != 0) { // spin_with_backoff
    }
    *out = 1;
}

__global__ void wait_at_two_barriers(int* out) {
    if (threadIdx.x < 16) {
        __syncthreads(); // wait_at_two_barriers
        out[0] = 1;
    } else {
        __syncwarp();
        out[1] = 1;
    }
}

__global__ void spin_on_shared(int* out) {
    __shared__ volatile int flag;
    flag = 0;
    __syncthreads();
    while (threadIdx.x == 3 && flag == 0) { // spin_on_shared
    }
    __syncthreads();
    flag = out[0];
}

__global__ void spin_on_global(const volatile int* flag, int* tries) {
    int count = 0;
    while (*flag == 0) { // spin_on_global
        ++count;
    }
    *tries = count;
}

__global__ void assert_small(int limit) {
    assert(threadIdx.x < limit); // assert_small
}

__global__ void use_after_device_free(int* out) {
    volatile int* own = static_cast<int*>(malloc(16));
    free(const_cast<int*>(own));
    *out = *own; // use_after_device_free
}

__device__ __noinline__ int endless(volatile int* out) {
    return *out < 0 ? 0 : *out = endless(out) + 1; // endless
}

__global__ void recurse(int* out) {
    *out = endless(out);
}

__global__ void fetch_texture(float* out, cudaTextureObject_t texture) {
    *out = tex1Dfetch<float>(texture, 0); // fetch_texture
}

template <class T>
T* from_pool(std::size_t bytes) {
    void* memory = nullptr;
    ferrocu_allocate(nullptr, bytes, &memory);
    return static_cast<T*>(memory);
}

cudaStream_t new_stream() {
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

void finish() {
    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());
}

void race_two_kernels(int* words, int* sums, bool is_first_done) {
    finish();
    write_bytes<<<1, 5, 0, new_stream()>>>(reinterpret_cast<char*>(words), 120);
    // The simulator runs a kernel by itself after a while, which orders nothing.
    if (is_first_done && std::system("sleep 0.7") != 0) {
        std::exit(4);
    }
    read_words<<<1, 32, 0, new_stream()>>>(words, sums);
    finish();
}

} // namespace

PROGRAM(overrun) {
    const OnDevice<char> bytes(100);
    write_bytes<<<1, 32>>>(bytes, 69);
    finish();
}

PROGRAM(managed_overrun) {
    char *first, *second;
    CHECK(cudaMallocManaged(&first, 4096));
    CHECK(cudaMallocManaged(&second, 4096));
    write_bytes<<<1, 32>>>(second, 4065);
    finish();
}

PROGRAM(pinned_after_free) {
    char *first, *second;
    CHECK(cudaMallocHost(&first, 32 << 20));
    CHECK(cudaFreeHost(first));
    CHECK(cudaMallocHost(&second, 32 << 20));
    write_bytes<<<1, 32>>>(first, 0);
    finish();
}

PROGRAM(pool_fill_overrun) {
    CHECK(cudaMemset(from_pool<char>(40), 0, 41));
}

PROGRAM(wrong_direction) {
    int on_host[4];
    CHECK(cudaMemcpy(on_host, OnDevice<int>(4), sizeof on_host, cudaMemcpyHostToDevice));
}

PROGRAM(pool_overrun) {
    char* bytes = from_pool<char>(1024);
    from_pool<char>(1024);
    write_bytes<<<1, 32>>>(bytes, 993);
    finish();
}

PROGRAM(pool_underrun) {
    from_pool<char>(1024);
    write_bytes<<<1, 32>>>(from_pool<char>(1024), -1);
    finish();
}

PROGRAM(after_free) {
    char* bytes = OnDevice<char>(100);
    write_bytes<<<1, 32>>>(bytes, 0);
    finish();
}

PROGRAM(pool_after_free) {
    char* bytes = from_pool<char>(1024);
    // This one is right, since a pool's free is in stream order.
    write_bytes<<<1, 32>>>(bytes, 992);
    ferrocu_free(nullptr, bytes);
    write_bytes<<<1, 1>>>(bytes, 0);
    finish();
}

PROGRAM(after_device_free) {
    const OnDevice<int> out(1);
    use_after_device_free<<<1, 1>>>(out);
    finish();
}

PROGRAM(misaligned) {
    const OnDevice<int> words(64);
    read_words<<<1, 32>>>(reinterpret_cast<int*>(reinterpret_cast<char*>(words.data) + 2), words);
    finish();
}

PROGRAM(pool_misaligned) {
    read_words<<<1, 32>>>(reinterpret_cast<int*>(from_pool<char>(256) + 2), from_pool<int>(256));
    finish();
}

#define ON_INTS(name, kernel, threads, ...)                                                        \
    PROGRAM(name) {                                                                                \
        const OnDevice<int> values(numbers<int>(64, 100));                                         \
        kernel<<<1, threads>>>(values, ##__VA_ARGS__);                                             \
        finish();                                                                                  \
    }

ON_INTS(shared_overrun, overrun_shared, 32, 2)
ON_INTS(local_overrun, overrun_local, 1, 16)
ON_INTS(read_race, reverse_with_no_barrier, 64)
ON_INTS(write_race, reuse_with_no_barrier, 64)
ON_INTS(counter_race, count_with_no_barrier, 64)
ON_INTS(clearing_race, clear_with_no_barrier, 64)
ON_INTS(timed_wait, spin_with_backoff, 1)
ON_INTS(two_barriers, wait_at_two_barriers, 32)
ON_INTS(endless_wait, spin_on_shared, 64)
ON_INTS(endless_recursion, recurse, 1)

PROGRAM(flag_never_set) {
    const OnDevice<int> flag(2);
    spin_on_global<<<1, 1>>>(flag, flag + 1);
    finish();
}

PROGRAM(assertion) {
    assert_small<<<1, 8>>>(7);
    finish();
}

PROGRAM(stream_race) {
    race_two_kernels(OnDevice<int>(32), OnDevice<int>(32), false);
}

PROGRAM(late_stream_race) {
    race_two_kernels(OnDevice<int>(32), OnDevice<int>(32), true);
}

PROGRAM(pool_stream_race) {
    race_two_kernels(from_pool<int>(128), from_pool<int>(128), false);
}

PROGRAM(free_race) {
    char* bytes = nullptr;
    CHECK(cudaMallocAsync(&bytes, 32, nullptr));
    finish();
    write_bytes<<<1, 32, 0, new_stream()>>>(bytes, 0);
    CHECK(cudaFreeAsync(bytes, new_stream()));
    finish();
}

PROGRAM(graph_race) {
    const OnDevice<int> words(32), sums(32);
    const cudaStream_t trunk = new_stream(), branch = new_stream();
    cudaEvent_t event;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    finish();
    CHECK(cudaEventCreate(&event));
    CHECK(cudaStreamBeginCapture(trunk, cudaStreamCaptureModeGlobal));
    CHECK(cudaEventRecord(event, trunk));
    CHECK(cudaStreamWaitEvent(branch, event));
    write_bytes<<<1, 5, 0, trunk>>>(reinterpret_cast<char*>(words.data), 120);
    read_words<<<1, 32, 0, branch>>>(words, sums);
    CHECK(cudaEventRecord(event, branch));
    CHECK(cudaStreamWaitEvent(trunk, event));
    CHECK(cudaStreamEndCapture(trunk, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphLaunch(executable, trunk));
    finish();
}

PROGRAM(copy_race) {
    const OnDevice<char> bytes(100);
    finish();
    write_bytes<<<1, 32, 0, new_stream()>>>(bytes, 0);
    bytes.get();
    finish();
}

PROGRAM(interleaved_streams) {
    const OnDevice<char> bytes(100);
    finish();
    for (int first = 0; first < 99; first += 3) {
        write_bytes<<<1, 3, 0, new_stream()>>>(bytes, first);
    }
    finish();
}

PROGRAM(texture) {
    const OnDevice<float> out(1);
    fetch_texture<<<1, 1>>>(out, 0);
    std::puts(cudaGetErrorName(cudaGetLastError()));
    write_bytes<<<1, 4>>>(reinterpret_cast<char*>(out.data), 0);
    finish();
    std::puts("the module's other kernels run");
}

PROGRAM(missing_function) {
    cudaArray_t array;
    const cudaChannelFormatDesc format{32, 0, 0, 0, cudaChannelFormatKindFloat};
    CHECK(cudaMallocArray(&array, &format, 8, 8));
}
