/// Spans, buffers and allocators of device, pinned and managed memory.
export module ferrocu.memory;

export import :allocator;
export import :span;
export import :buffer;
export import :pinned;
export import :managed;

export namespace ferrocu {
using ferrocu::MemoryKind; // NOLINT(misc-unused-using-decls)
} // namespace ferrocu

extern "C++" {
export namespace ferrocu {

struct PointerInfo {
    MemoryKind kind = MemoryKind::pageable;
    /// The GPU that owns device or managed memory. Host memory, pinned or not, has none.
    std::optional<Device> device;
};

/// What kind of memory a pointer is in, whoever allocated it.
[[nodiscard]] Result<PointerInfo> inspect(const void* pointer);

/// For debugging: makes every operation wait for its stream, so that a fault is reported by the
/// call that caused it. Operations that are being captured do not wait. With no value, the
/// environment variable `FERROCU_SYNC` (on or off) decides.
void set_synchronous(std::optional<bool> on) noexcept;

namespace detail {

[[nodiscard]] Result<> submit_use(const Stream& stream, std::span<const Region> regions);
[[nodiscard]] Result<> lend_regions(const Stream& stream, std::span<const Region> regions);

/// For the allocators of other libraries, which keep only an address. With no `allocator` it is
/// from the context's pool. With `waits` it can be used at once, on any stream.
[[nodiscard]] Result<void*> allocate_pointer(const Stream& stream, const Allocator* allocator,
                                             std::size_t bytes, bool waits);

/// Frees that after the work now queued on the stream.
[[nodiscard]] Result<> free_pointer(const Stream& stream, void* pointer);

template <class R>
concept GpuMemoryRange =
    !GpuMemory<R> && requires(R& range) { requires GpuMemory<decltype(*std::begin(range))>; };

} // namespace detail

/// Notes that work which other code has just queued on the stream uses the memory, so that dropping
/// it is safe and the library's later operations come after that work. It counts as written, unless
/// it is a span of const elements.
template <GpuMemory... M>
[[nodiscard]] Result<> note_use(const Stream& stream, M&&... memory) {
    const std::array<detail::Region, sizeof...(M)> regions{detail::region_by_type(memory)...};
    return detail::submit_use(stream, regions);
}

/// The same for each of a range of buffers or spans.
template <detail::GpuMemoryRange R>
[[nodiscard]] Result<> note_use(const Stream& stream, R&& range) {
    std::vector<detail::Region> regions;
    for (auto&& memory : range) {
        // NOLINTNEXTLINE(performance-inefficient-vector-operation): it may have no size
        regions.push_back(detail::region_by_type(memory));
    }
    return detail::submit_use(stream, regions);
}

/// Readies the memory for other code's work on the stream. That comes after the library's earlier
/// operations on it, and the stream counts as using it until its buffer is dropped.
template <GpuMemory... M>
[[nodiscard]] Result<> lend(const Stream& stream, M&&... memory) {
    const std::array<detail::Region, sizeof...(M)> regions{detail::region_by_type(memory)...};
    return detail::lend_regions(stream, regions);
}

} // namespace ferrocu
} // extern "C++"
