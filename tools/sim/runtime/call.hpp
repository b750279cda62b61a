// What every function of the runtime goes through: the current context, and the last error.
#pragma once

#include <cuda.h>

// After the driver's header, whose ordinary forms are called with the stream named.
#ifdef FERROCU_PER_THREAD
#define CUDA_API_PER_THREAD_DEFAULT_STREAM
#endif
#include <cuda_runtime_api.h>

#include <new>
#include <type_traits>

namespace ferrocu::runtime {

struct Failure {
    cudaError_t code;
};

inline void require(bool condition, cudaError_t code = cudaErrorInvalidValue) {
    if (!condition) {
        throw Failure{code};
    }
}

/// The two APIs number their errors alike.
inline void check(CUresult code) {
    require(code == CUDA_SUCCESS, static_cast<cudaError_t>(code));
}

template <class T>
T& required(T* pointer) {
    require(pointer != nullptr);
    return *pointer;
}

inline CUdeviceptr address_of(const void* pointer) {
    return reinterpret_cast<CUdeviceptr>(pointer);
}

inline CUdeviceptr* as_address(void** pointer) {
    return reinterpret_cast<CUdeviceptr*>(pointer);
}

#ifdef FERROCU_PER_THREAD
static const CUstream default_stream = CU_STREAM_PER_THREAD;
#else
static const CUstream default_stream = CU_STREAM_LEGACY;
#endif

[[maybe_unused]] static CUstream named(cudaStream_t stream) {
    return stream != nullptr ? stream : default_stream;
}

/// Keeps an error for `cudaGetLastError`, and returns it.
cudaError_t record(cudaError_t code) noexcept;

/// The device's primary context, which the runtime keeps until a reset or the program's end.
CUcontext primary_context(int device);

/// Makes the chosen device's primary context current, if the thread has no context.
void enter_context();

/// For a function that needs no context.
template <class Body>
cudaError_t query(const Body& body) noexcept {
    try {
        check(cuInit(0));
        if constexpr (std::is_void_v<decltype(body())>) {
            body();
        } else {
            check(body());
        }
        return cudaSuccess;
    } catch (const Failure& failure) {
        return record(failure.code);
    } catch (const std::bad_alloc&) {
        return record(cudaErrorMemoryAllocation);
    }
}

template <class Body>
cudaError_t call(const Body& body) noexcept {
    return query([&] {
        enter_context();
        return body();
    });
}

} // namespace ferrocu::runtime
