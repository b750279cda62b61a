// A program that was written for the original cuda_utils.h, for relink_test.cpp. It declares the
// functions itself, with C++ linkage. With an argument it makes that function fail.
#include <ferrocu.h>
#include <vector_types.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <vector>

using cudaStream_t = struct CUstream_st*;

#define DECLARE_ARRAYS(kind)                                                                       \
    void allocate##kind##_T(void**, int, size_t);                                                  \
    void deallocate##kind##_T(void**);                                                             \
    void reallocate##kind##_T(void**, int*, int, float, size_t);                                   \
    void resize##kind##_T(void**, int*, int, int, float, size_t);
DECLARE_ARRAYS()
DECLARE_ARRAYS(_host)
DECLARE_ARRAYS(_unified)
void copy_HtoD_T(const void*, void*, int, size_t);
void copy_DtoH_T(const void*, void*, int, size_t);
void copy_DtoD_T(const void*, void*, int, size_t);
void copy_HtoD_async_T(const void*, void*, int, cudaStream_t, size_t);
void copy_DtoH_async_T(const void*, void*, int, cudaStream_t, size_t);
void copy_DtoD_async_T(const void*, void*, int, cudaStream_t, size_t);
void clear_gpu_array_T(void*, int, size_t);
void clear_gpu_array_async_T(void*, int, cudaStream_t, size_t);
void set_gpu_array_T(void*, int, int, size_t);
void set_gpu_array_async_T(void*, int, int, cudaStream_t, size_t);
void copy3D_HtoD_T(void*, void*, int, int, int, size_t, size_t, int, int, int, size_t, size_t,
                   size_t, size_t, size_t, size_t);
void copy3D_DtoH_T(void*, void*, int, int, int, size_t, size_t, int, int, int, size_t, size_t,
                   size_t, size_t, size_t, size_t);
void save_float3(int, const float3*, const char*);
void gpu_range_start(const char*);
void gpu_range_stop();
void start_gpu(int, int, std::vector<int>&);
void start_gpu(int, int, int, std::vector<int>&);
void stop_gpu();
int get_gpu_ind();
int3 get_max_nblock();
int get_max_nthread();
int get_max_shmem_size();
int get_major();
bool has_stream_priorities();
int low_stream_priority();
int high_stream_priority();
int get_cuda_arch();
int read_CUDA_ARCH();

#define EXPECT(...) expect(__VA_ARGS__, __LINE__)

namespace {

using Ints = std::vector<int>;

void expect(bool holds, int line) {
    if (!holds) {
        std::printf("wrong at line %d\n", line);
        std::exit(2);
    }
}

Ints fetch(const void* array, int length) {
    Ints values(static_cast<size_t>(length));
    copy_DtoH_T(array, values.data(), length, sizeof(int));
    return values;
}

void ask_about_the_gpu() {
    ferrocu_device_properties is;
    Ints devices{0, 0};
    EXPECT(get_gpu_ind() == -1 && ferrocu_device_get_properties(0, &is) == FERROCU_OK);
    start_gpu(2, 1, devices);
    EXPECT(get_gpu_ind() == 0 && get_major() == is.compute_major);
    EXPECT(get_cuda_arch() == is.compute_major * 100 + is.compute_minor * 10);
    EXPECT(read_CUDA_ARCH() == get_cuda_arch());
    const int3 blocks = get_max_nblock();
    EXPECT(blocks.x == 0x7fffffff && blocks.y == 65535 && blocks.z == 65535);
    EXPECT(get_max_nthread() == 1024 && get_max_shmem_size() == 48 * 1024);
    EXPECT(has_stream_priorities() && high_stream_priority() < low_stream_priority());
    stop_gpu();
    EXPECT(get_gpu_ind() == -1);
    start_gpu(5, 2, 1, devices);
    EXPECT(get_gpu_ind() == 0);
}

#define GROW(kind)                                                                                 \
    do {                                                                                           \
        void* array = nullptr;                                                                     \
        int room = 1;                                                                              \
        allocate##kind##_T(&array, 1, 4);                                                          \
        reallocate##kind##_T(&array, &room, 2, 1.5F, 4);                                           \
        EXPECT(room == 3 && ferrocu_copy(nullptr, values.data(), array, 12) == FERROCU_OK);        \
        resize##kind##_T(&array, &room, 3, 50, 2, 4);                                              \
        Ints kept(3);                                                                              \
        EXPECT(room == 100 && ferrocu_copy(nullptr, array, kept.data(), 12) == FERROCU_OK);        \
        deallocate##kind##_T(&array);                                                              \
        EXPECT(array == nullptr && kept == values);                                                \
    } while (false)

void grow_arrays() {
    const Ints values{4, 5, 6};
    GROW();
    GROW(_host);
    GROW(_unified);
}

void copy_and_fill() {
    Ints host{1, 2, 3, 4};
    void* memory = nullptr;
    allocate_T(&memory, 8, 4);
    int* device = static_cast<int*>(memory);
    copy_HtoD_T(host.data(), device, 4, 4);
    copy_DtoD_T(device, device + 4, 4, 4);
    set_gpu_array_T(device, 2, 0xff, 4);
    clear_gpu_array_T(device + 7, 1, 4);
    EXPECT(fetch(device, 8) == Ints{-1, -1, 3, 4, 1, 2, 3, 0});

    copy_HtoD_async_T(host.data(), device, 2, nullptr, 4);
    copy_DtoD_async_T(device + 6, device + 2, 1, nullptr, 4);
    set_gpu_array_async_T(device + 3, 1, 1, nullptr, 4);
    clear_gpu_array_async_T(device, 1, nullptr, 4);
    copy_DtoH_async_T(device, host.data(), 4, nullptr, 4);
    EXPECT(host == Ints{0, 2, 3, 0x01010101});

    host = {1, 2, 3, 4};
    clear_gpu_array_T(device, 8, 4);
    copy3D_HtoD_T(host.data(), device, 1, 0, 0, 2, 2, 0, 0, 1, 1, 2, 1, 2, 2, 4);
    EXPECT(fetch(device, 8) == Ints{0, 0, 0, 0, 2, 0, 4, 0});
    copy3D_DtoH_T(device, host.data(), 0, 1, 1, 2, 2, 1, 0, 0, 1, 1, 1, 2, 2, 4);
    EXPECT(host == Ints{1, 4, 3, 4});

    const float3 point{1, 2.5F, -3};
    copy_HtoD_T(&point, device, 1, sizeof point);
    save_float3(1, static_cast<const float3*>(memory), std::getenv("SAVED_POINTS"));
    deallocate_T(&memory);
}

void* raw = nullptr;
int capacity = 0;
Ints no_devices;

/// Each has a bad argument, or needs the driver, which the test takes away.
std::map<std::string, std::function<void()>> failures() {
#define CALL(function, ...) {#function, [] { function(__VA_ARGS__); }}
#define ASK(function) {#function, [] { function(); }}
    return {
        CALL(allocate_T, &raw, 1, 4),
        CALL(deallocate_host_T, nullptr),
        CALL(reallocate_unified_T, &raw, &capacity, 1, 1, 4),
        CALL(resize_host_T, &raw, &capacity, 0, 1, 1, 4),
        CALL(copy_HtoD_T, raw, raw, 1, 4),
        CALL(copy_DtoH_async_T, raw, raw, 1, nullptr, 4),
        CALL(clear_gpu_array_T, raw, 1, 4),
        CALL(set_gpu_array_async_T, raw, 1, 0, nullptr, 4),
        CALL(copy3D_DtoH_T, raw, raw, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 1, 1, 1, 4),
        CALL(save_float3, 1, nullptr, nullptr),
        CALL(start_gpu, 1, 0, no_devices),
        ASK(get_max_nblock),
        ASK(has_stream_priorities),
        ASK(high_stream_priority),
        ASK(read_CUDA_ARCH),
    };
}

} // namespace

int main(int count, char** arguments) {
    if (count > 2) {
        ferrocu_set_error_handler(ferrocu_print_error, nullptr);
    }
    if (count > 1) {
        failures().at(arguments[1])();
    } else {
        gpu_range_start("all");
        ask_about_the_gpu();
        grow_arrays();
        copy_and_fill();
        gpu_range_stop();
        stop_gpu();
    }
    std::puts("went on");
    return 0;
}
