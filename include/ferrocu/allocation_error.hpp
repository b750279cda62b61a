// How the allocators for other libraries fail, since their interfaces have no other way.
#pragma once

#include <new>
#include <utility>

#include <ferrocu/error.hpp>

namespace ferrocu {

class AllocationError : public std::bad_alloc {
public:
    explicit AllocationError(CudaError error) noexcept : error_(std::move(error)) {}

    [[nodiscard]] const CudaError& error() const noexcept { return error_; }
    [[nodiscard]] const char* what() const noexcept override { return error_.message().c_str(); }

private:
    CudaError error_;
};

namespace detail {

template <class T>
T value_or_throw(Result<T> result) {
    if (!result) {
        throw AllocationError(std::move(result.error()));
    }
    return std::move(*result);
}

} // namespace detail
} // namespace ferrocu
