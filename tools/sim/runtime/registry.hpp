// The kernels and variables that nvcc's generated code registers.
#pragma once

#include "call.hpp"

namespace ferrocu::runtime {

/// The kernel in the current context, by its host function or by its handle.
CUfunction function_of(const void* kernel);

/// The kernel of a host function, for any context. Null if it is none.
CUkernel kernel_of(const void* function);

struct Symbol {
    CUdeviceptr address;
    std::size_t size;
};

Symbol symbol_of(const void* variable);

/// For the program's end.
void unload_images() noexcept;

} // namespace ferrocu::runtime
