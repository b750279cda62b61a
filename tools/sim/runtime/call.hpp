// What every function of the runtime goes through: the current context, and the last error.
#pragma once

#include "../core/abi.hpp"

// After the driver's header, whose ordinary forms are called with the stream named.
#ifdef FERROCU_PER_THREAD
#define CUDA_API_PER_THREAD_DEFAULT_STREAM
#endif
#include <cuda_runtime_api.h>

#include <new>
#include <type_traits>

namespace ferrocu::runtime {

/// 12 or 13. A program gets the library of the toolkit that built it.
extern const int major_version;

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
inline namespace per_thread {
inline constexpr bool is_per_thread = true;
#else
inline namespace legacy {
inline constexpr bool is_per_thread = false;
#endif

inline CUstream named(cudaStream_t stream) {
    return stream != nullptr ? stream : is_per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

} // namespace per_thread or legacy

/// Keeps an error for `cudaGetLastError`, and returns it.
cudaError_t record(cudaError_t code) noexcept;

/// The device's primary context, which the runtime keeps until a reset or the program's end.
CUcontext primary_context(int device);

/// Starts the driver, which must be as new as this runtime.
void start_driver();

/// Makes the chosen device's primary context current, if the thread has no context.
void enter_context();

/// For a function that needs no context.
template <class Body>
cudaError_t query(const Body& body) noexcept {
    try {
        start_driver();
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
