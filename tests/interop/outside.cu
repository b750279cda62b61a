#include "outside.hpp"

#include <ferrocu.h>

#include <cub/device/device_scan.cuh>
#include <cuda_runtime.h>
#include <thrust/for_each.h>
#include <thrust/reduce.h>
#include <thrust/system/cuda/execution_policy.h>

#if __has_include(<cublas_v2.h>)
#include <cublas_v2.h>
#endif

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace outside {
namespace {

void check(cudaError_t status) {
    if (status != cudaSuccess) {
        throw std::runtime_error(cudaGetErrorString(status));
    }
}

/// Gives Thrust its temporary storage from the pool of the stream's context.
struct PoolScratch {
    using value_type = char;

    char* allocate(std::ptrdiff_t bytes) const {
        void* memory = nullptr;
        if (ferrocu_allocate(stream, static_cast<size_t>(bytes), &memory) != FERROCU_OK) {
            throw std::runtime_error(ferrocu_last_error());
        }
        return static_cast<char*>(memory);
    }

    void deallocate(char* memory, size_t /*bytes*/) const { ferrocu_free(stream, memory); }

    CUstream stream;
};

struct Negate {
    __device__ void operator()(int& value) const { value = -value; }
};

} // namespace

void negate(CUstream stream, int* values, int count) {
    thrust::for_each_n(thrust::cuda::par_nosync.on(stream), values, count, Negate());
}

int sum(CUstream stream, const int* values, int count) {
    PoolScratch scratch{stream};
    return thrust::reduce(thrust::cuda::par(scratch).on(stream), values, values + count);
}

std::size_t running_total(CUstream stream, void* scratch, std::size_t scratch_bytes,
                          const int* from, int* to, int count) {
    check(cub::DeviceScan::InclusiveSum(scratch, scratch_bytes, from, to, count, stream));
    return scratch_bytes;
}

#ifdef CUBLAS_VER_MAJOR

namespace {

/// Opened at run time, so that the program starts where cuBLAS is missing.
void* open_cublas() {
    const std::string name = "libcublas.so." + std::to_string(CUBLAS_VER_MAJOR);
    void* library = dlopen(name.c_str(), RTLD_NOW);
    return library != nullptr ? library
                              : dlopen(("/usr/local/cuda/lib64/" + name).c_str(), RTLD_NOW);
}

template <class Function, class... Arguments>
void call(void* library, const char* name, Arguments... arguments) {
    auto* function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function == nullptr || function(arguments...) != CUBLAS_STATUS_SUCCESS) {
        throw std::runtime_error(std::string(name) + " failed");
    }
}

} // namespace

#define CUBLAS(function, ...) call<decltype(function)>(library, #function, __VA_ARGS__)

bool axpy(CUstream stream, float factor, const float* x, float* y, int count) {
    void* library = open_cublas();
    if (library == nullptr) {
        return false;
    }
    cublasHandle_t handle = nullptr;
    CUBLAS(cublasCreate_v2, &handle);
    CUBLAS(cublasSetStream_v2, handle, stream);
    CUBLAS(cublasSaxpy_v2, handle, count, &factor, x, 1, y, 1);
    CUBLAS(cublasDestroy_v2, handle);
    return true;
}

#else

bool axpy(CUstream, float, const float*, float*, int) {
    return false;
}

#endif

Resources::Resources(int count) {
    const size_t bytes = count * sizeof(int);
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cudaMalloc(&plain, bytes));
    check(cudaMallocAsync(&pooled, bytes, stream));
    check(cudaMallocHost(&pinned, bytes));
}

Resources::~Resources() {
    cudaFreeAsync(pooled, stream);
    cudaStreamSynchronize(stream);
    cudaFreeHost(pinned);
    cudaFree(plain);
    cudaStreamDestroy(stream);
}

} // namespace outside
