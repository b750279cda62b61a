// How a failed check becomes the result of a driver call.
#pragma once

#include "abi.hpp"

#include <string>

namespace ferrocu::sim {

/// Carries a result from a failed check out to the entry point.
struct Failure {
    CUresult code;
};

inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
    if (!condition) {
        throw Failure{otherwise};
    }
}

/// What a pointer argument points at; null is refused.
template <class T>
T& required(T* pointer) {
    require(pointer != nullptr);
    return *pointer;
}

template <class T, class U>
void store_if_wanted(T* pointer, const U& value) {
    if (pointer != nullptr) {
        *pointer = value;
    }
}

/// Writes to stderr. A message may have a program's own text in it, so what a terminal would act on
/// is escaped.
void print_diagnostic(const std::string& message);

/// For a failure whose code alone would not tell the cause.
[[noreturn]] void explain_and_fail(CUresult code, const std::string& message);

} // namespace ferrocu::sim
