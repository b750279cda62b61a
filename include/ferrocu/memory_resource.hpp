// ferrocu's pool as a resource of CCCL's `cuda::mr`.
#pragma once

// Before CCCL 3.1 the header is empty without this.
#ifndef LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#endif
#include <cuda/memory_resource>
#include <cuda/version>

#include <cstddef>
#include <optional>
#include <string>

#include <ferrocu/allocation_error.hpp>
#include <ferrocu/context.hpp>
#include <ferrocu/memory.hpp>
#include <ferrocu/stream.hpp>

namespace ferrocu {

/// Device memory from the context's pool, or from the allocator that is given, in the order of any
/// stream of that context. A failure throws `AllocationError`.
class PoolResource {
public:
    /// The most that can be asked for.
    static constexpr std::size_t alignment = 256;

    explicit PoolResource(const Context& context, const std::optional<Allocator>& allocator = {})
        : context_(context), allocator_(allocator) {}

    [[nodiscard]] void* allocate(cuda::stream_ref stream, std::size_t bytes,
                                 std::size_t aligned_to = alignment) {
        return obtain(stream.get(), bytes, aligned_to, false);
    }

    /// If the stream cannot be told of it, the memory is leaked rather than reused too soon.
    void deallocate(cuda::stream_ref stream, void* pointer, std::size_t /*bytes*/,
                    std::size_t /*aligned_to*/ = alignment) noexcept {
        if (const auto user = Stream::borrow(context_, stream.get())) {
            [[maybe_unused]] const Result<> freed = detail::free_pointer(*user, pointer);
        }
    }

    /// Memory that any stream can use at once.
    [[nodiscard]] void* allocate_sync(std::size_t bytes, std::size_t aligned_to = alignment) {
        return obtain(nullptr, bytes, aligned_to, true);
    }

    /// Work on it must have finished, but for the default stream's.
    void deallocate_sync(void* pointer, std::size_t bytes,
                         std::size_t aligned_to = alignment) noexcept {
        deallocate(cuda::stream_ref(CUstream()), pointer, bytes, aligned_to);
    }

#if CCCL_VERSION < 3001000
    // The same four, by the names that CCCL had before 3.1.
    [[nodiscard]] void* allocate_async(std::size_t bytes, std::size_t aligned_to,
                                       cuda::stream_ref stream) {
        return allocate(stream, bytes, aligned_to);
    }
    void deallocate_async(void* pointer, std::size_t bytes, std::size_t aligned_to,
                          cuda::stream_ref stream) noexcept {
        deallocate(stream, pointer, bytes, aligned_to);
    }
    [[nodiscard]] void* allocate(std::size_t bytes, std::size_t aligned_to = alignment) {
        return allocate_sync(bytes, aligned_to);
    }
    void deallocate(void* pointer, std::size_t bytes, std::size_t aligned_to = alignment) noexcept {
        deallocate_sync(pointer, bytes, aligned_to);
    }
#elif CCCL_VERSION >= 3002000
    using default_queries = cuda::mr::properties_list<cuda::mr::device_accessible>;
#endif

    [[nodiscard]] bool operator==(const PoolResource& other) const noexcept {
        return context_ == other.context_ && allocator_ == other.allocator_;
    }

    friend constexpr void get_property(const PoolResource& /*resource*/,
                                       cuda::mr::device_accessible /*property*/) noexcept {}

private:
    [[nodiscard]] void* obtain(CUstream handle, std::size_t bytes, std::size_t aligned_to,
                               bool waits) const {
        if (aligned_to == 0 || alignment % aligned_to != 0) {
            throw AllocationError(
                {ErrorKind::invalid_argument, "allocate",
                 "an alignment of " + std::to_string(aligned_to) + " does not divide 256"});
        }
        const Stream stream = detail::value_or_throw(Stream::borrow(context_, handle));
        const Allocator source =
            allocator_ ? *allocator_ : detail::value_or_throw(Allocator::standard(context_));
        return detail::value_or_throw(detail::allocate_pointer(stream, &source, bytes, waits));
    }

    Context context_;
    std::optional<Allocator> allocator_;
};

} // namespace ferrocu
