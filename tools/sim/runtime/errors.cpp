// The last error, the errors' names, and the functions that this runtime lacks.
#include "call.hpp"

#include <cstdio>
#include <utility>

using namespace ferrocu::runtime;

namespace {

thread_local cudaError_t last_error = cudaSuccess;

constexpr const char* unknown_code = "unrecognized error code";

} // namespace

cudaError_t ferrocu::runtime::record(cudaError_t code) noexcept {
    if (code != cudaErrorNotReady) {
        last_error = code;
    }
    return code;
}

/// What the generated functions in missing.cpp call.
extern "C" int ferrocu_runtime_lacks(const char* function) {
    std::fprintf(stderr, "ferrocu sim: the simulator's runtime does not implement %s\n", function);
    return record(cudaErrorNotSupported);
}

cudaError_t cudaGetLastError() {
    return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaPeekAtLastError() {
    return last_error;
}

const char* cudaGetErrorName(cudaError_t code) {
    switch (code) {
#define ERROR(name)                                                                                \
    case name: return #name;
#include "errors.def"
#undef ERROR
    default: return unknown_code;
    }
}

const char* cudaGetErrorString(cudaError_t code) {
    const char* text = nullptr;
    return cuGetErrorString(static_cast<CUresult>(code), &text) == CUDA_SUCCESS
               ? text
               : cudaGetErrorName(code);
}
