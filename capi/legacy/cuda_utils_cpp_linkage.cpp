// cuda_utils.h: the original's symbols, which have C++ linkage, for objects that only relink.
//
// The parameters decide the mangled names, so they are exactly the original's. This file is
// compiled by itself, since these names cannot share a scope with those of our header.
#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <vector_types.h>

#include <cstdint>
#include <vector>

// All that the header includes is above, so only its own declarations land here.
namespace c {
#define FERROCU_INT_STATUS
#define FERROCU_DETAIL_C_ONLY
#include <cuda_utils.h>
} // namespace c

namespace ferrocu::capi {
std::uint64_t failure_count() noexcept;
} // namespace ferrocu::capi

namespace {

/// These callers check nothing, and an answer of -1 may be a priority, so failures are counted.
template <class T, class... Parameters, class... Arguments>
T or_exit(const char* name, T (*function)(Parameters...), Arguments... arguments) {
    const std::uint64_t before = ferrocu::capi::failure_count();
    const T result = function(arguments...);
    if (ferrocu::capi::failure_count() != before) {
        c::ferrocu_unchecked_failure(name);
    }
    return result;
}

} // namespace

#define ARRAYS(kind)                                                                               \
    void allocate##kind##_T(void** pp, int len, size_t element) {                                  \
        or_exit(__func__, c::allocate##kind##_T, pp, len, element);                                \
    }                                                                                              \
    void deallocate##kind##_T(void** pp) {                                                         \
        or_exit(__func__, c::deallocate##kind##_T, pp);                                            \
    }                                                                                              \
    void reallocate##kind##_T(void** pp, int* curlen, int newlen, float fac, size_t element) {     \
        or_exit(__func__, c::reallocate##kind##_T, pp, curlen, newlen, fac, element);              \
    }                                                                                              \
    void resize##kind##_T(void** pp, int* curlen, int cur_size, int new_size, float fac,           \
                          size_t element) {                                                        \
        or_exit(__func__, c::resize##kind##_T, pp, curlen, cur_size, new_size, fac, element);      \
    }
ARRAYS()
ARRAYS(_host)
ARRAYS(_unified)

#define COPIES(way)                                                                                \
    void copy_##way##_T(const void* src, void* dst, int len, size_t element) {                     \
        or_exit(__func__, c::copy_##way##_T, src, dst, len, element);                              \
    }                                                                                              \
    void copy_##way##_async_T(const void* src, void* dst, int len, CUstream stream,                \
                              size_t element) {                                                    \
        or_exit(__func__, c::copy_##way##_async_T, src, dst, len, stream, element);                \
    }
COPIES(HtoD)
COPIES(DtoH)
COPIES(DtoD)

#define BOX(way)                                                                                   \
    void copy3D_##way##_T(void* src, void* dst, int src_x0, int src_y0, int src_z0,                \
                          size_t src_xsize, size_t src_ysize, int dst_x0, int dst_y0, int dst_z0,  \
                          size_t width, size_t height, size_t depth, size_t dst_xsize,             \
                          size_t dst_ysize, size_t element) {                                      \
        or_exit(__func__, c::copy3D_##way##_T, src, dst, src_x0, src_y0, src_z0, src_xsize,        \
                src_ysize, dst_x0, dst_y0, dst_z0, width, height, depth, dst_xsize, dst_ysize,     \
                element);                                                                          \
    }
BOX(HtoD)
BOX(DtoH)

void clear_gpu_array_T(void* data, int n, size_t element) {
    or_exit(__func__, c::clear_gpu_array_T, data, n, element);
}

void clear_gpu_array_async_T(void* data, int n, CUstream stream, size_t element) {
    or_exit(__func__, c::clear_gpu_array_async_T, data, n, stream, element);
}

void set_gpu_array_T(void* data, int n, int value, size_t element) {
    or_exit(__func__, c::set_gpu_array_T, data, n, value, element);
}

void set_gpu_array_async_T(void* data, int n, int value, CUstream stream, size_t element) {
    or_exit(__func__, c::set_gpu_array_async_T, data, n, value, stream, element);
}

void save_float3(int n, const float3* buf, const char* filename) {
    or_exit(__func__, c::save_float3, n, buf, filename);
}

void start_gpu(int numnode, int mynode, std::vector<int>& devices) {
    or_exit(__func__, c::start_gpu, numnode, mynode, devices.data(),
            static_cast<int>(devices.size()));
}

void start_gpu(int /*prnlev*/, int numnode, int mynode, std::vector<int>& devices) {
    start_gpu(numnode, mynode, devices);
}

void stop_gpu() {
    or_exit(__func__, c::stop_gpu);
}

void gpu_range_start(const char* name) {
    or_exit(__func__, c::gpu_range_start, name);
}

void gpu_range_stop() {
    or_exit(__func__, c::gpu_range_stop);
}

#define GETTER(name)                                                                               \
    decltype(c::name()) name() {                                                                   \
        return or_exit(__func__, c::name);                                                         \
    }
GETTER(get_gpu_ind)
GETTER(get_max_nblock)
GETTER(get_max_nthread)
GETTER(get_max_shmem_size)
GETTER(get_major)
GETTER(has_stream_priorities)
GETTER(low_stream_priority)
GETTER(high_stream_priority)
GETTER(get_cuda_arch)
GETTER(read_CUDA_ARCH)
