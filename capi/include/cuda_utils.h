/* Arrays and GPU selection, with their legacy names. C99 and C++.
 *
 * A failure returns -1, changes nothing, and goes to ferrocu_last_error and the error handler of
 * ferrocu.h. In C++ the -1 is a status that converts to int, and one that is never looked at ends
 * the program, unless a handler is set. Define FERROCU_INT_STATUS to get the plain int, as C does.
 * C code that checks nothing should begin with
 *
 *     ferrocu_set_error_handler(ferrocu_print_error_and_exit, NULL);
 *
 * As the runtime API does, these work in the thread's current context, or else the primary context
 * of GPU 0, which allocating, copying and filling then leave current. Counts are elements, and the
 * source comes first. A CUstream is a cudaStream_t.
 *
 * Objects that were compiled against the original header, with C++ linkage, need only relink. */
#ifndef FERROCU_CUDA_UTILS_H
#define FERROCU_CUDA_UTILS_H

/* cuda.h has unnamed unions, which strict C99 lacks. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpedantic"
#include <cuda.h>
#pragma GCC diagnostic pop

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <vector_types.h>

/* Runs a call of the runtime API. If that fails, it names the call and exits with status 1. */
#ifndef cudaCheck
#define cudaCheck(...)                                                                             \
    do {                                                                                           \
        const cudaError_t ferrocu_checked_error = (__VA_ARGS__);                                   \
        if (ferrocu_checked_error != cudaSuccess) {                                                \
            fprintf(stderr, "%s:%d: %s failed: %s\n", __FILE__, __LINE__, #__VA_ARGS__,            \
                    cudaGetErrorString(ferrocu_checked_error));                                    \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#endif

/* Marks a member function for both host and device code. */
#ifndef CUDA_CALLABLE_MEMBER
#ifdef __CUDACC__
#define CUDA_CALLABLE_MEMBER __host__ __device__
#else
#define CUDA_CALLABLE_MEMBER
#endif
#endif

#if defined(__cplusplus) && !defined(FERROCU_INT_STATUS)
#define FERROCU_DETAIL_CHECKED
/* This frees the names for the C++ functions below. The symbols are the same. */
namespace ferrocu_legacy_c {
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Device, pinned (_host) and managed (_unified) arrays ---- */

/* They can also be given to cudaFree, or for _host cudaFreeHost. A len of 0 gives NULL. */
int allocate_T(void** pp, int len, size_t sizeofT);
int allocate_host_T(void** pp, int len, size_t sizeofT);
int allocate_unified_T(void** pp, int len, size_t sizeofT);

/* Accept NULL in *pp, and set it. */
int deallocate_T(void** pp);
int deallocate_host_T(void** pp);
int deallocate_unified_T(void** pp);

/* If *pp is NULL or *curlen is below newlen, replace the array with one of newlen elements, or
 * (int)(newlen * fac) when fac > 1, and set *curlen. The contents are dropped. */
int reallocate_T(void** pp, int* curlen, int newlen, float fac, size_t sizeofT);
int reallocate_host_T(void** pp, int* curlen, int newlen, float fac, size_t sizeofT);
int reallocate_unified_T(void** pp, int* curlen, int newlen, float fac, size_t sizeofT);

/* The same, but the first cur_size elements are kept, as they are after the default stream's work.
 */
int resize_T(void** pp, int* curlen, int cur_size, int new_size, float fac, size_t sizeofT);
int resize_host_T(void** pp, int* curlen, int cur_size, int new_size, float fac, size_t sizeofT);
int resize_unified_T(void** pp, int* curlen, int cur_size, int new_size, float fac, size_t sizeofT);

/* ---- Copies and fills ----
 *
 * With no stream, they come after the default stream's work and have landed on return. With one,
 * pageable memory is finished with on return, and pinned memory is used in stream order. */

int copy_HtoD_T(const void* src, void* dst, int len, size_t sizeofT);
int copy_DtoH_T(const void* src, void* dst, int len, size_t sizeofT);
int copy_DtoD_T(const void* src, void* dst, int len, size_t sizeofT);
int copy_HtoD_async_T(const void* src, void* dst, int len, CUstream stream, size_t sizeofT);
int copy_DtoH_async_T(const void* src, void* dst, int len, CUstream stream, size_t sizeofT);
int copy_DtoD_async_T(const void* src, void* dst, int len, CUstream stream, size_t sizeofT);

int clear_gpu_array_T(void* data, int n, size_t sizeofT);
int clear_gpu_array_async_T(void* data, int n, CUstream stream, size_t sizeofT);

/* Set every byte to the low byte of value. */
int set_gpu_array_T(void* data, int n, int value, size_t sizeofT);
int set_gpu_array_async_T(void* data, int n, int value, CUstream stream, size_t sizeofT);

/* A box of width x height x depth elements, between volumes whose rows have xsize elements and
 * whose slices have ysize rows. */
int copy3D_HtoD_T(void* src, void* dst, int src_x0, int src_y0, int src_z0, size_t src_xsize,
                  size_t src_ysize, int dst_x0, int dst_y0, int dst_z0, size_t width, size_t height,
                  size_t depth, size_t dst_xsize, size_t dst_ysize, size_t sizeofT);
int copy3D_DtoH_T(void* src, void* dst, int src_x0, int src_y0, int src_z0, size_t src_xsize,
                  size_t src_ysize, int dst_x0, int dst_y0, int dst_z0, size_t width, size_t height,
                  size_t depth, size_t dst_xsize, size_t dst_ysize, size_t sizeofT);

/* A device array as text, "x y z" a line, that reads back exactly. An old file changes only once
 * the whole text is ready. */
int save_float3(int n, const float3* buf, const char* filename);

/* ---- The GPU ---- */

/* Makes a GPU current for rank mynode of numnode. If the list has numnode ordinals, it is the
 * rank's entry; otherwise ranks are dealt over the GPUs in turn, strongest first. A rank past the
 * end wraps round. */
int start_gpu(int numnode, int mynode, const int* devices, int ndevices);

/* Waits for that GPU's work. Its memory and its context stay as they are. */
int stop_gpu(void);

/* Nested ranges for a profiler: red, green, blue and magenta in turn. They need no driver. */
int gpu_range_start(const char* name);
int gpu_range_stop(void);

/* Not for callers: a C++ status calls it when it is dropped with a failure that nobody saw. */
void ferrocu_unchecked_failure(const char* function);

#ifdef FERROCU_DETAIL_CHECKED
}
} /* namespace ferrocu_legacy_c */
extern "C" {
#endif

/* ---- Questions. These give their answer, not a status, and never end the program ---- */

/* The ordinal that start_gpu chose; -1 before it, and after stop_gpu. */
int get_gpu_ind(void);

/* Of that GPU on any thread, or while there is none of the current GPU. On failure the int3 holds
 * -1, and the bool is false. */
int3 get_max_nblock(void);
int get_max_nthread(void);
int get_max_shmem_size(void);
int get_major(void);
bool has_stream_priorities(void);

/* The least and the most urgent. -1 can be a priority: the error handler tells a failure. */
int low_stream_priority(void);
int high_stream_priority(void);

/* Both give the GPU's architecture: 900 for 9.0. */
int get_cuda_arch(void);
int read_CUDA_ARCH(void);

#ifdef __cplusplus
}
#endif

#if defined(__cplusplus) && !defined(FERROCU_DETAIL_C_ONLY)
/* So that the header can also be included inside extern "C". */
extern "C++" {

#include <type_traits>
#include <vector>

/* Files that differ in FERROCU_INT_STATUS can share a program, since their symbols differ. */
#ifdef FERROCU_DETAIL_CHECKED
inline namespace ferrocu_legacy_checked {

/* 0 or -1. Reading it, copying it or doing arithmetic on it counts as looking at it. */
class ferrocu_legacy_status {
public:
    explicit ferrocu_legacy_status(int value = 0, const char* function = nullptr) noexcept
        : value_(value), unseen_(value != 0 ? function : nullptr) {}

    ferrocu_legacy_status(const ferrocu_legacy_status& other) noexcept : value_(other) {}

    ferrocu_legacy_status(ferrocu_legacy_status&& other) noexcept
        : value_(other.value_), unseen_(other.unseen_) {
        other.unseen_ = nullptr;
    }

    /* The old status leaves with `other`, so a failure cannot be overwritten unseen. */
    ferrocu_legacy_status& operator=(ferrocu_legacy_status other) noexcept {
        const char* const old = unseen_;
        value_ = other.value_;
        unseen_ = other.unseen_;
        other.unseen_ = old;
        return *this;
    }

    ferrocu_legacy_status& operator=(int value) noexcept {
        *this = ferrocu_legacy_status(value);
        return *this;
    }

    ~ferrocu_legacy_status() {
        if (unseen_ != nullptr) {
            ferrocu_legacy_c::ferrocu_unchecked_failure(unseen_);
        }
    }

    operator int() const noexcept {
        /* No write otherwise, so that threads may share a status that has been seen. */
        if (unseen_ != nullptr) {
            unseen_ = nullptr;
        }
        return value_;
    }

    // NOLINTNEXTLINE(modernize-type-traits, modernize-use-constraints): it must compile as C++11
    template <class Enum, class = typename std::enable_if<std::is_enum<Enum>::value>::type>
    explicit operator Enum() const noexcept {
        return static_cast<Enum>(operator int());
    }

    ferrocu_legacy_status& operator|=(int other) noexcept { return *this = operator int() | other; }
    ferrocu_legacy_status& operator&=(int other) noexcept { return *this = operator int() & other; }
    ferrocu_legacy_status& operator+=(int other) noexcept { return *this = operator int() + other; }
    ferrocu_legacy_status& operator-=(int other) noexcept { return *this = operator int() - other; }

private:
    int value_;
    /* The function that failed, until the failure is looked at. */
    mutable const char* unseen_ = nullptr;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are lists, in their own parentheses */
#define FERROCU_CHECKED(name, parameters, arguments)                                               \
    inline ferrocu_legacy_status name parameters {                                                 \
        return ferrocu_legacy_status(ferrocu_legacy_c::name arguments, #name);                     \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

#define FERROCU_CHECKED_ARRAYS(kind)                                                               \
    FERROCU_CHECKED(allocate##kind##_T, (void** pp, int len, size_t sizeofT), (pp, len, sizeofT))  \
    FERROCU_CHECKED(deallocate##kind##_T, (void** pp), (pp))                                       \
    FERROCU_CHECKED(reallocate##kind##_T,                                                          \
                    (void** pp, int* curlen, int newlen, float fac, size_t sizeofT),               \
                    (pp, curlen, newlen, fac, sizeofT))                                            \
    FERROCU_CHECKED(                                                                               \
        resize##kind##_T,                                                                          \
        (void** pp, int* curlen, int cur_size, int new_size, float fac, size_t sizeofT),           \
        (pp, curlen, cur_size, new_size, fac, sizeofT))

#define FERROCU_CHECKED_COPIES(way)                                                                \
    FERROCU_CHECKED(copy_##way##_T, (const void* src, void* dst, int len, size_t sizeofT),         \
                    (src, dst, len, sizeofT))                                                      \
    FERROCU_CHECKED(copy_##way##_async_T,                                                          \
                    (const void* src, void* dst, int len, CUstream stream, size_t sizeofT),        \
                    (src, dst, len, stream, sizeofT))

#define FERROCU_CHECKED_BOX(way)                                                                   \
    FERROCU_CHECKED(copy3D_##way##_T,                                                              \
                    (void* src, void* dst, int src_x0, int src_y0, int src_z0, size_t src_xsize,   \
                     size_t src_ysize, int dst_x0, int dst_y0, int dst_z0, size_t width,           \
                     size_t height, size_t depth, size_t dst_xsize, size_t dst_ysize,              \
                     size_t sizeofT),                                                              \
                    (src, dst, src_x0, src_y0, src_z0, src_xsize, src_ysize, dst_x0, dst_y0,       \
                     dst_z0, width, height, depth, dst_xsize, dst_ysize, sizeofT))

FERROCU_CHECKED_ARRAYS()
FERROCU_CHECKED_ARRAYS(_host)
FERROCU_CHECKED_ARRAYS(_unified)
FERROCU_CHECKED_COPIES(HtoD)
FERROCU_CHECKED_COPIES(DtoH)
FERROCU_CHECKED_COPIES(DtoD)
FERROCU_CHECKED_BOX(HtoD)
FERROCU_CHECKED_BOX(DtoH)
FERROCU_CHECKED(clear_gpu_array_T, (void* data, int n, size_t sizeofT), (data, n, sizeofT))
FERROCU_CHECKED(clear_gpu_array_async_T, (void* data, int n, CUstream stream, size_t sizeofT),
                (data, n, stream, sizeofT))
FERROCU_CHECKED(set_gpu_array_T, (void* data, int n, int value, size_t sizeofT),
                (data, n, value, sizeofT))
FERROCU_CHECKED(set_gpu_array_async_T,
                (void* data, int n, int value, CUstream stream, size_t sizeofT),
                (data, n, value, stream, sizeofT))
FERROCU_CHECKED(save_float3, (int n, const float3* buf, const char* filename), (n, buf, filename))
FERROCU_CHECKED(start_gpu, (int numnode, int mynode, const int* devices, int ndevices),
                (numnode, mynode, devices, ndevices))
FERROCU_CHECKED(stop_gpu, (), ())
FERROCU_CHECKED(gpu_range_start, (const char* name), (name))
FERROCU_CHECKED(gpu_range_stop, (), ())
#undef FERROCU_CHECKED_BOX
#undef FERROCU_CHECKED_COPIES
#undef FERROCU_CHECKED_ARRAYS
#undef FERROCU_CHECKED
#undef FERROCU_DETAIL_CHECKED

#else
inline namespace ferrocu_legacy_unchecked {

using ferrocu_legacy_status = int;
#endif

inline ferrocu_legacy_status start_gpu(int numnode, int mynode, const std::vector<int>& devices) {
    return ::start_gpu(numnode, mynode, devices.data(), static_cast<int>(devices.size()));
}

/* Some versions of the original take a print level first. Nothing is printed at any level. */
inline ferrocu_legacy_status start_gpu(int /*prnlev*/, int numnode, int mynode,
                                       const std::vector<int>& devices) {
    return start_gpu(numnode, mynode, devices);
}

} /* inline namespace */

/* allocate, deallocate, reallocate and resize, each also with _host and _unified. */
#define FERROCU_TYPED_ARRAYS(kind)                                                                 \
    template <class T>                                                                             \
    ferrocu_legacy_status allocate##kind(T** pp, int len) {                                        \
        return allocate##kind##_T(reinterpret_cast<void**>(pp), len, sizeof(T));                   \
    }                                                                                              \
    template <class T>                                                                             \
    ferrocu_legacy_status deallocate##kind(T** pp) {                                               \
        return deallocate##kind##_T(reinterpret_cast<void**>(pp));                                 \
    }                                                                                              \
    template <class T>                                                                             \
    ferrocu_legacy_status reallocate##kind(T** pp, int* curlen, int newlen, float fac = 1.0F) {    \
        return reallocate##kind##_T(reinterpret_cast<void**>(pp), curlen, newlen, fac, sizeof(T)); \
    }                                                                                              \
    template <class T>                                                                             \
    ferrocu_legacy_status resize##kind(T** pp, int* curlen, int cur_size, int new_size,            \
                                       float fac = 1.0F) {                                         \
        return resize##kind##_T(reinterpret_cast<void**>(pp), curlen, cur_size, new_size, fac,     \
                                sizeof(T));                                                        \
    }
FERROCU_TYPED_ARRAYS()
FERROCU_TYPED_ARRAYS(_host)
FERROCU_TYPED_ARRAYS(_unified)
#undef FERROCU_TYPED_ARRAYS

/* A copy or fill that is given no stream is queued on the default one under nvcc. Under a host
 * compiler it blocks, as its _sync form does. */
#ifdef __CUDACC__
#define FERROCU_STREAM_PARAMETER CUstream stream = nullptr
#else
#define FERROCU_STREAM_PARAMETER CUstream stream
#endif

/* copy_HtoD, copy_DtoH and copy_DtoD on a stream, and each with _sync. */
#define FERROCU_TYPED_COPIES(way)                                                                  \
    template <class T>                                                                             \
    ferrocu_legacy_status copy_##way(const T* src, T* dst, int len, FERROCU_STREAM_PARAMETER) {    \
        return copy_##way##_async_T(src, dst, len, stream, sizeof(T));                             \
    }                                                                                              \
    template <class T>                                                                             \
    ferrocu_legacy_status copy_##way##_sync(const T* src, T* dst, int len) {                       \
        return copy_##way##_T(src, dst, len, sizeof(T));                                           \
    }
FERROCU_TYPED_COPIES(HtoD)
FERROCU_TYPED_COPIES(DtoH)
FERROCU_TYPED_COPIES(DtoD)
#undef FERROCU_TYPED_COPIES

template <class T>
ferrocu_legacy_status copy_DtoD_async(const T* src, T* dst, int len, CUstream stream) {
    return copy_DtoD_async_T(src, dst, len, stream, sizeof(T));
}

/* copy3D_HtoD and copy3D_DtoH. */
#define FERROCU_TYPED_BOX(way)                                                                     \
    template <class T>                                                                             \
    ferrocu_legacy_status copy3D_##way(const T* src, T* dst, int src_x0, int src_y0, int src_z0,   \
                                       size_t src_xsize, size_t src_ysize, int dst_x0, int dst_y0, \
                                       int dst_z0, size_t width, size_t height, size_t depth,      \
                                       size_t dst_xsize, size_t dst_ysize) {                       \
        return copy3D_##way##_T(const_cast<T*>(src), dst, src_x0, src_y0, src_z0, src_xsize,       \
                                src_ysize, dst_x0, dst_y0, dst_z0, width, height, depth,           \
                                dst_xsize, dst_ysize, sizeof(T));                                  \
    }
FERROCU_TYPED_BOX(HtoD)
FERROCU_TYPED_BOX(DtoH)
#undef FERROCU_TYPED_BOX

template <class T>
ferrocu_legacy_status clear_gpu_array(T* data, int n, FERROCU_STREAM_PARAMETER) {
    return clear_gpu_array_async_T(data, n, stream, sizeof(T));
}

template <class T>
ferrocu_legacy_status clear_gpu_array_sync(T* data, int n) {
    return clear_gpu_array_T(data, n, sizeof(T));
}

template <class T>
ferrocu_legacy_status set_gpu_array(T* data, int n, int value, FERROCU_STREAM_PARAMETER) {
    return set_gpu_array_async_T(data, n, value, stream, sizeof(T));
}

template <class T>
ferrocu_legacy_status set_gpu_array_sync(T* data, int n, int value) {
    return set_gpu_array_T(data, n, value, sizeof(T));
}
#undef FERROCU_STREAM_PARAMETER

#ifdef __CUDACC__
template <class T>
__global__ void ferrocu_legacy_gather(unsigned count, const int* indices, const T* from, T* to) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) {
        to[i] = from[indices[i]];
    }
}

/* Queues local[i] = global[loc2glo[i]] for each i below n. A failure ends as in cudaCheck. */
template <class T>
void map_to_local_array(int n, const int* loc2glo, const T* global, T* local,
                        cudaStream_t stream = nullptr) {
    cudaCheck(n >= 0 ? cudaSuccess : cudaErrorInvalidValue);
    if (n != 0) {
        const unsigned count = static_cast<unsigned>(n);
        const unsigned threads = 256;
        ferrocu_legacy_gather<T><<<(count + threads - 1) / threads, threads, 0, stream>>>(
            count, loc2glo, global, local);
        cudaCheck(cudaGetLastError());
    }
}
#else
template <class T>
ferrocu_legacy_status copy_HtoD(const T* src, T* dst, int len) {
    return copy_HtoD_T(src, dst, len, sizeof(T));
}

template <class T>
ferrocu_legacy_status copy_DtoH(const T* src, T* dst, int len) {
    return copy_DtoH_T(src, dst, len, sizeof(T));
}

template <class T>
ferrocu_legacy_status copy_DtoD(const T* src, T* dst, int len) {
    return copy_DtoD_T(src, dst, len, sizeof(T));
}

template <class T>
ferrocu_legacy_status clear_gpu_array(T* data, int n) {
    return clear_gpu_array_T(data, n, sizeof(T));
}

template <class T>
ferrocu_legacy_status set_gpu_array(T* data, int n, int value) {
    return set_gpu_array_T(data, n, value, sizeof(T));
}
#endif
}
#endif

#endif
