// A pointer and a length for kernels. It needs no other header of ferrocu's, and only C++11, so any
// device code can include it. `Module::compile` has it built in.
#pragma once

#if defined(__CUDACC__) && !defined(__CUDACC_RTC__)
#include <assert.h>
#endif

#ifdef __CUDACC__
#define FERROCU_HOST_DEVICE __host__ __device__
#else
#define FERROCU_HOST_DEVICE
#endif

namespace ferrocu {

/// Elements that a kernel takes by value, and indexes. Only device code can read them.
template <class T>
class View {
public:
    using element_type = T;
    using size_type = decltype(sizeof(T));
    /// Keeps host code from taking it for a range that it can read.
    using on_device = void;

    View() = default;
    FERROCU_HOST_DEVICE constexpr View(T* data, size_type size) noexcept
        : data_(data), size_(size) {}

    /// To a view of const elements.
    template <class Mutable,
              class = decltype(static_cast<T (*)[1]>(static_cast<Mutable (*)[1]>(nullptr)))>
    FERROCU_HOST_DEVICE constexpr View(View<Mutable> other) noexcept
        : data_(other.data()), size_(other.size()) {}

    FERROCU_HOST_DEVICE constexpr T* data() const noexcept { return data_; }
    FERROCU_HOST_DEVICE constexpr size_type size() const noexcept { return size_; }
    FERROCU_HOST_DEVICE constexpr bool empty() const noexcept { return size_ == 0; }

#ifdef __CUDACC__
    /// The index is checked by `assert`, so not under `NDEBUG`.
    __device__ T& operator[](size_type index) const noexcept {
#ifndef NDEBUG
        assert(index < size_);
#endif
        return data_[index];
    }

    __device__ T* begin() const noexcept { return data_; }
    __device__ T* end() const noexcept { return data_ + size_; }
#endif

private:
    T* data_ = nullptr;
    size_type size_ = 0;
};

} // namespace ferrocu

#undef FERROCU_HOST_DEVICE
