// Code that nvcc builds, and so knows only pointers and streams. A failure throws.
#pragma once

#include <cuda.h>

#include <cstddef>

namespace outside {

/// Queues `values[i] = -values[i]`, by Thrust.
void negate(CUstream stream, int* values, int count);

/// Thrust's sum, with its scratch from ferrocu's pool.
[[nodiscard]] int sum(CUstream stream, const int* values, int count);

/// Queues CUB's running total. With no scratch, it only says how much it needs.
std::size_t running_total(CUstream stream, void* scratch, std::size_t scratch_bytes,
                          const int* from, int* to, int count);

/// Queues `y += factor * x`, by cuBLAS. False if this machine or this build has no cuBLAS.
[[nodiscard]] bool axpy(CUstream stream, float factor, const float* x, float* y, int count);

/// A stream of the runtime API's, with memory from cudaMalloc, cudaMallocAsync and cudaMallocHost.
class Resources {
public:
    explicit Resources(int count);
    Resources(const Resources&) = delete;
    Resources& operator=(const Resources&) = delete;
    ~Resources();

    CUstream stream = nullptr;
    int* plain = nullptr;
    int* pooled = nullptr;
    int* pinned = nullptr;
};

} // namespace outside
