// Thrust's containers and temporaries in ferrocu's pool. Compile it with nvcc.
#pragma once

#include <thrust/device_malloc_allocator.h>
#include <thrust/device_ptr.h>
#include <thrust/system/cuda/execution_policy.h>

#include <cstddef>
#include <optional>
#include <type_traits>

#include <ferrocu/allocation_error.hpp>
#include <ferrocu/memory.hpp>
#include <ferrocu/stream.hpp>

namespace ferrocu {

namespace detail {

/// Thrust copies its allocators in functions that are also for the device, which never runs these.
struct ThrustPool {
#pragma nv_exec_check_disable
    __host__ __device__ ThrustPool(const Stream& home, const std::optional<Allocator>& source)
        : stream(home), allocator(source) {}
#pragma nv_exec_check_disable
    __host__ __device__ ThrustPool(const ThrustPool& other)
        : stream(other.stream), allocator(other.allocator) {}
#pragma nv_exec_check_disable
    __host__ __device__ ~ThrustPool() {}
    ThrustPool& operator=(const ThrustPool&) = default;

    [[nodiscard]] void* allocate(std::size_t count, std::size_t size, bool waits) const {
        return value_or_throw(allocate_pointer(stream, allocator ? &*allocator : nullptr,
                                               value_or_throw(size_in_bytes(count, size)), waits));
    }

    /// If the stream cannot be told of it, the memory is leaked rather than reused too soon.
    void free(void* pointer) const {
        [[maybe_unused]] const Result<> freed = free_pointer(stream, pointer);
    }

    Stream stream;
    std::optional<Allocator> allocator;
};

/// Its memory is used only on its own stream, so it never waits.
struct ThrustTemporaries {
    using value_type = char;

    [[nodiscard]] char* allocate(std::size_t bytes) const {
        return static_cast<char*>(pool.allocate(bytes, 1, false));
    }
    void deallocate(char* pointer, std::size_t /*bytes*/) const { pool.free(pointer); }

    ThrustPool pool;
};

} // namespace detail

/// For `thrust::device_vector`. The memory is from the context's pool, or from the allocator that
/// is given, and is reused only after the stream's work. A failure throws `AllocationError`.
///
/// A container fills itself on the default stream, so allocating waits if the memory's last user
/// has not finished.
template <class T>
class ThrustAllocator : public thrust::device_malloc_allocator<T> {
public:
    using pointer = thrust::device_ptr<T>;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;
    using is_always_equal = std::false_type;

    template <class U>
    struct rebind { // NOLINT(readability-identifier-naming): the standard's name
        using other = ThrustAllocator<U>;
    };

    explicit ThrustAllocator(const Stream& stream, const std::optional<Allocator>& allocator = {})
        : pool_(stream, allocator) {}

    template <class U>
    ThrustAllocator(const ThrustAllocator<U>& other) : pool_(other.pool_) {}

    [[nodiscard]] pointer allocate(std::size_t count) const {
        return pointer(static_cast<T*>(pool_.allocate(count, sizeof(T), true)));
    }

    void deallocate(pointer memory, std::size_t /*count*/) const noexcept {
        pool_.free(memory.get());
    }

    [[nodiscard]] bool operator==(const ThrustAllocator& other) const noexcept {
        return pool_.stream == other.pool_.stream && pool_.allocator == other.pool_.allocator;
    }
    [[nodiscard]] bool operator!=(const ThrustAllocator& other) const noexcept {
        return !(*this == other);
    }

private:
    template <class>
    friend class ThrustAllocator;

    detail::ThrustPool pool_;
};

/// Runs an algorithm on the stream, with its temporaries from the pool. It waits for the GPU only
/// where the algorithm returns a result.
///
///     thrust::sort(ferrocu::thrust_policy(stream), keys.as_ptr(), keys.as_ptr() + keys.size());
[[nodiscard]] inline auto thrust_policy(const Stream& stream,
                                        const std::optional<Allocator>& allocator = {}) {
    return thrust::cuda::par_nosync(detail::ThrustTemporaries{{stream, allocator}})
        .on(stream.native());
}

} // namespace ferrocu
