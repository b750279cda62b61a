module;

#include <ferrocu/try.hpp>

#include <cuda.h>

export module ferrocu.memory:buffer;

import ferrocu.device;
import ferrocu.stream;
import :allocator;
import :span;

extern "C++" {
export namespace ferrocu::detail {

/// What buffers, vectors and registrations share: they own a block, and read like its span.
template <class T, MemoryKind Kind>
class Holder {
    static_assert(Kind != MemoryKind::pageable, "pageable memory is any host range");
    static constexpr bool on_host = Kind != MemoryKind::device;

public:
    using element_type = T;

    Holder() = default;
    Holder(Holder&& other) noexcept
        : block_(std::exchange(other.block_, nullptr)), size_(std::exchange(other.size_, 0)) {}

    Holder& operator=(Holder&& other) noexcept {
        Holder taken(std::move(other));
        std::swap(block_, taken.block_);
        std::swap(size_, taken.size_);
        return *this;
    }

    ~Holder() {
        if (block_ != nullptr) {
            drop(*block_);
        }
    }

    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    [[nodiscard]] std::size_t size_bytes() const noexcept { return size_ * sizeof(T); }
    [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

    [[nodiscard]] Span<T, Kind> span() noexcept { return SpanAccess::make<T, Kind>(region()); }
    [[nodiscard]] Span<const T, Kind> span() const noexcept {
        return SpanAccess::make<const T, Kind>(region());
    }

    operator Span<T, Kind>() noexcept { return span(); }
    operator Span<const T, Kind>() const noexcept { return span(); }

    [[nodiscard]] CUdeviceptr native() const noexcept { return span().native(); }
    [[nodiscard]] T* as_ptr() noexcept { return span().as_ptr(); }
    [[nodiscard]] const T* as_ptr() const noexcept { return span().as_ptr(); }
    [[nodiscard]] Result<Context> context() const { return span().context(); }
    [[nodiscard]] Result<Device> device() const { return span().device(); }

    /// With false, no operation on it is ordered between streams: see `Span::unordered`.
    void set_ordered(bool is_ordered) noexcept {
        if (block_ != nullptr) {
            set_unordered(*block_, !is_ordered);
        }
    }

    // clang-format off
    [[nodiscard]] auto unordered() noexcept { return span().unordered(); }
    [[nodiscard]] auto unordered() const noexcept { return span().unordered(); }
    [[nodiscard]] auto slice(std::size_t offset) { return span().slice(offset); }
    [[nodiscard]] auto slice(std::size_t offset) const { return span().slice(offset); }
    [[nodiscard]] auto slice(std::size_t offset, std::size_t count) { return span().slice(offset, count); }
    [[nodiscard]] auto slice(std::size_t offset, std::size_t count) const { return span().slice(offset, count); }
    template <Element Other> [[nodiscard]] auto cast() { return span().template cast<Other>(); }
    template <Element Other> [[nodiscard]] auto cast() const { return span().template cast<const Other>(); }

    [[nodiscard]] T* data() noexcept requires on_host { return as_ptr(); }
    [[nodiscard]] T* begin() noexcept requires on_host { return as_ptr(); }
    [[nodiscard]] T* end() noexcept requires on_host { return as_ptr() + size_; }
    [[nodiscard]] T& operator[](std::size_t i) noexcept requires on_host { return data()[i]; }
    [[nodiscard]] const T* data() const noexcept requires on_host { return as_ptr(); }
    [[nodiscard]] const T* begin() const noexcept requires on_host { return as_ptr(); }
    [[nodiscard]] const T* end() const noexcept requires on_host { return as_ptr() + size_; }
    [[nodiscard]] const T& operator[](std::size_t i) const noexcept requires on_host { return data()[i]; }
    // clang-format on

protected:
    Holder(Block* block, std::size_t size) noexcept : block_(block), size_(size) {}

    [[nodiscard]] Region region() const noexcept {
        if (block_ == nullptr) {
            return {.kind = Kind};
        }
        const BlockHeader& header = header_of(block_);
        const Region whole{header.address, size_bytes(), block_,
                           header.generation.load(std::memory_order_relaxed), Kind};
        if constexpr (on_host) {
            expose(whole);
        }
        return whole;
    }

    /// Null if there is no memory.
    Block* block_ = nullptr;
    std::size_t size_ = 0;
};

struct BufferAccess;

/// A cached block, or null if there is more to do than take one. With no `allocator`, it is from
/// that of the stream's context, or else of `context`.
[[nodiscard]] Block* take_cached(const Stream* stream, const Context* context,
                                 const Allocator* allocator, MemoryKind kind, std::size_t bytes);

/// The same, whatever it takes. Null for no elements.
[[nodiscard]] Result<Block*> allocate_block(const Stream* stream, const Context* context,
                                            const Allocator* allocator, MemoryKind kind,
                                            std::size_t count, std::size_t element_size,
                                            std::source_location site);

/// With no `free`, the driver frees it. Null for no elements.
[[nodiscard]] Result<Block*> adopt_block(const Stream* stream, MemoryKind kind, void* pointer,
                                         std::size_t count, std::size_t element_size,
                                         std::function<void()> free);

/// After this, dropping the block leaves its memory allocated.
[[nodiscard]] Result<> disown_block(Block& block);

} // namespace ferrocu::detail

export namespace ferrocu {

/// An owned array in device, pinned or managed memory, uninitialised when made. It converts to its
/// `Span`, and has `size`, `slice`, `as_ptr` and the rest of it.
///
/// It can be dropped at any time, on any thread: its memory is reused only when the library's
/// operations on it, on any stream, have finished. Dropping does not wait for them.
///
/// Every `allocate` succeeds for 0 elements. Errors: `invalid_argument` if the size overflows;
/// `out_of_memory`, after caches were emptied and dropped buffers were waited for.
template <Element T, MemoryKind Kind>
class Buffer : public detail::Holder<T, Kind> {
    static_assert(!std::is_const_v<T>, "a buffer's elements are not const; its span's can be");
    static_assert(alignof(T) <= 256, "buffers are aligned to 256 bytes");
    using Site = std::source_location;

public:
    /// An empty buffer.
    Buffer() = default;

    /// From the context's pool, in nanoseconds. The buffer counts as used by this stream until it
    /// is dropped, so your own work there needs no `note_use`.
    [[nodiscard]] static Result<Buffer> allocate(const Stream& stream, std::size_t count,
                                                 Site site = Site::current())
        requires(Kind == MemoryKind::device)
    {
        return from(&stream, nullptr, nullptr, count, site);
    }

    /// The same, from another allocator.
    [[nodiscard]] static Result<Buffer> allocate(const Stream& stream, const Allocator& allocator,
                                                 std::size_t count, Site site = Site::current())
        requires(Kind == MemoryKind::device)
    {
        return from(&stream, nullptr, &allocator, count, site);
    }

    /// Memory that is tied to no stream. For device memory this is a plain driver allocation.
    [[nodiscard]] static Result<Buffer> allocate(const Context& context, std::size_t count,
                                                 Site site = Site::current()) {
        return from(nullptr, &context, nullptr, count, site);
    }

    /// The same, from another allocator.
    [[nodiscard]] static Result<Buffer> allocate(const Allocator& allocator, std::size_t count,
                                                 Site site = Site::current()) {
        return from(nullptr, nullptr, &allocator, count, site);
    }

    /// Takes over a whole allocation from `cudaMalloc`, `cudaMallocHost`, `cudaMallocManaged` or
    /// the driver's counterparts, and frees it as it would its own.
    ///
    /// Errors, which leave the memory yours: `invalid_argument` if it is of another kind, is too
    /// short, does not start an allocation, or is in a buffer already.
    [[nodiscard]] static Result<Buffer> adopt(T* pointer, std::size_t count) {
        return Buffer(
            FERROCU_TRY(detail::adopt_block(nullptr, Kind, pointer, count, sizeof(T), nullptr)),
            count);
    }

    /// The same for any memory, which counts as used by the stream until it is dropped. `free` is
    /// called once the GPU has finished with it, on any thread but never in a host callback.
    [[nodiscard]] static Result<Buffer> adopt(const Stream& stream, T* pointer, std::size_t count,
                                              std::function<void()> free) {
        return Buffer(FERROCU_TRY(detail::adopt_block(&stream, Kind, pointer, count, sizeof(T),
                                                      std::move(free))),
                      count);
    }

    /// Waits for the library's operations on it, and leaves the memory for you to give to
    /// `cudaFree` or `cuMemFree`. The buffer is then empty, and its spans expire.
    ///
    /// Errors: `invalid_argument` if a graph holds it, or if those calls could not free it, as with
    /// a pool's memory.
    [[nodiscard]] Result<T*> release()
        requires(Kind != MemoryKind::pinned)
    {
        if (this->block_ != nullptr) {
            FERROCU_TRY(detail::disown_block(*this->block_));
        }
        return std::exchange(*this, {}).as_ptr();
    }

    /// Gives the buffer to shared owners. Its spans stay valid.
    [[nodiscard]] std::shared_ptr<Buffer> into_shared() && {
        return std::make_shared<Buffer>(std::move(*this));
    }

private:
    friend struct detail::BufferAccess;

    Buffer(detail::Block* block, std::size_t size) noexcept
        : detail::Holder<T, Kind>(block, size) {}

    static Result<Buffer> from(const Stream* stream, const Context* context,
                               const Allocator* allocator, std::size_t count, Site site) {
        if (count != 0 && count <= detail::largest_size / sizeof(T)) [[likely]] {
            if (auto* block = detail::take_cached(stream, context, allocator, Kind,
                                                  count * sizeof(T))) [[likely]] {
                return Buffer(block, count);
            }
        }
        return from_anywhere(stream, context, allocator, count, site);
    }

    [[gnu::noinline]] static Result<Buffer> from_anywhere(const Stream* stream,
                                                          const Context* context,
                                                          const Allocator* allocator,
                                                          std::size_t count, Site site) {
        return Buffer(FERROCU_TRY(detail::allocate_block(stream, context, allocator, Kind, count,
                                                         sizeof(T), site)),
                      count);
    }
};

template <Element T>
using DeviceBuffer = Buffer<T, MemoryKind::device>;
template <Element T>
using PinnedBuffer = Buffer<T, MemoryKind::pinned>;
template <Element T>
using ManagedBuffer = Buffer<T, MemoryKind::managed>;

} // namespace ferrocu

export namespace ferrocu::detail {

struct BufferAccess {
    template <class T, MemoryKind Kind>
    [[nodiscard]] static Buffer<T, Kind> adopt(Block* block, std::size_t count) noexcept {
        return {block, count};
    }
};

} // namespace ferrocu::detail
} // extern "C++"
