module;

#include <ferrocu/try.hpp>

#include <cuda.h>

export module ferrocu.memory:span;

import ferrocu.std;
import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.device;
import ferrocu.context;

extern "C++" {
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the toolkit's names
struct __half2;
struct __nv_bfloat162;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

export namespace ferrocu::detail {

struct SpanAccess;

[[nodiscard]] CudaError slice_error(std::size_t offset, std::size_t count, std::size_t size);
[[nodiscard]] Result<> check_cast(const Region& region, std::size_t size, std::size_t alignment);
[[nodiscard]] Result<Context> context_of_memory(const Region& region);

} // namespace ferrocu::detail

export namespace ferrocu {

/// Whether a type's bytes are all there is to it. Specialise it for one that only seems to be more,
/// such as a struct with a `__half2` in it.
template <class T>
inline constexpr bool copies_as_bytes = std::is_trivially_copyable_v<T>;

// These two spell out their copy constructors, which copy the bytes.
template <>
inline constexpr bool copies_as_bytes<__half2> = true;
template <>
inline constexpr bool copies_as_bytes<__nv_bfloat162> = true;
template <class T, std::size_t Size>
inline constexpr bool copies_as_bytes<std::array<T, Size>> = copies_as_bytes<std::remove_cv_t<T>>;

/// What can be in GPU memory.
template <class T>
concept Element =
    copies_as_bytes<std::remove_cv_t<std::remove_all_extents_t<T>>> && !std::is_volatile_v<T>;

/// Elements in device, pinned or managed memory. It does not own them: once its buffer is dropped,
/// or has moved them, an operation on it fails with `expired`.
///
/// Pinned and managed spans are also ranges on the host; there, as with `std::span`, it is for you
/// to see that the buffer is alive and that the GPU is not using it.
template <Element T, MemoryKind Kind>
class Span {
    static_assert(Kind != MemoryKind::pageable, "pageable memory is any host range");
    static constexpr bool on_host = Kind != MemoryKind::device;

public:
    using element_type = T;
    static constexpr MemoryKind kind = Kind;

    Span() = default;

    template <class Mutable>
        requires(std::same_as<const Mutable, T> && !std::same_as<Mutable, T>)
    Span(const Span<Mutable, Kind>& other) noexcept : region_(other.region_) {}

    /// Memory that other code allocated. Errors: `invalid_argument` if it is null or overflows.
    ///
    /// Safety: nothing tracks it, so keep it allocated until the work that uses it has finished.
    [[nodiscard]] static Result<Span> untracked(T* pointer, std::size_t count) {
        const std::size_t bytes = FERROCU_TRY(detail::size_in_bytes(count, sizeof(T)));
        if (pointer == nullptr && count != 0) {
            return fail(ErrorKind::invalid_argument, "make a span", "the pointer is null");
        }
        return Span({reinterpret_cast<std::uintptr_t>(pointer), bytes, nullptr, 0, Kind});
    }

    [[nodiscard]] std::size_t size() const noexcept { return region_.bytes / sizeof(T); }
    [[nodiscard]] std::size_t size_bytes() const noexcept { return region_.bytes; }
    [[nodiscard]] bool empty() const noexcept { return region_.bytes == 0; }
    [[nodiscard]] Span span() const noexcept { return *this; }

    /// The address, for the driver.
    [[nodiscard]] CUdeviceptr native() const noexcept {
        // A span on the host was exposed when it was made, which keeps its indexing free.
        if constexpr (!on_host) {
            detail::expose(region_);
        }
        return region_.address;
    }

    /// The address, for the runtime API and CUDA libraries. See `note_use`.
    [[nodiscard]] T* as_ptr() const noexcept { return reinterpret_cast<T*>(native()); }

    /// The context that the memory is in; for a partition's, the primary one.
    ///
    /// Errors: `invalid_argument` if there is no memory; `expired`.
    [[nodiscard]] Result<Context> context() const { return detail::context_of_memory(region_); }

    /// That context's GPU.
    [[nodiscard]] Result<Device> device() const { return FERROCU_TRY(context()).device(); }

    /// The same elements, but operations through it are not ordered with other streams', nor do
    /// those wait for it: for memory that is shared with a running kernel. Dropping stays safe.
    [[nodiscard]] Span unordered() const noexcept { return Span(region_.as(detail::Access::none)); }

    /// `count` elements from `offset`. Errors: `invalid_argument` if they are not all there.
    [[nodiscard]] Result<Span> slice(std::size_t offset, std::size_t count) const {
        if (offset > size() || count > size() - offset) [[unlikely]] {
            return fail(detail::slice_error(offset, count, size()));
        }
        return Span(region_.part(offset * sizeof(T), count * sizeof(T)));
    }

    /// The elements from `offset` to the end.
    [[nodiscard]] Result<Span> slice(std::size_t offset) const {
        return slice(offset, offset < size() ? size() - offset : 0);
    }

    /// The same bytes as another type. Errors: `invalid_argument` if size or alignment forbid it.
    template <Element Other>
        requires(std::is_const_v<Other> || !std::is_const_v<T>)
    [[nodiscard]] Result<Span<Other, Kind>> cast() const {
        FERROCU_TRY(detail::check_cast(region_, sizeof(Other), alignof(Other)));
        return Span<Other, Kind>(region_);
    }

    // clang-format off
    [[nodiscard]] T* data() const noexcept requires on_host { return as_ptr(); }
    [[nodiscard]] T* begin() const noexcept requires on_host { return as_ptr(); }
    [[nodiscard]] T* end() const noexcept requires on_host { return as_ptr() + size(); }
    [[nodiscard]] T& operator[](std::size_t i) const noexcept requires on_host { return data()[i]; }
    // clang-format on

private:
    template <Element, MemoryKind>
    friend class Span;
    friend struct detail::SpanAccess;

    explicit Span(const detail::Region& region) noexcept : region_(region) {}

    detail::Region region_{.kind = Kind};
};

template <Element T>
using DeviceSpan = Span<T, MemoryKind::device>;
template <Element T>
using PinnedSpan = Span<T, MemoryKind::pinned>;
template <Element T>
using ManagedSpan = Span<T, MemoryKind::managed>;

} // namespace ferrocu

export namespace ferrocu::detail {

struct SpanAccess {
    template <class T, MemoryKind Kind>
    [[nodiscard]] static const Region& region(const Span<T, Kind>& span) noexcept {
        return span.region_;
    }

    template <class T, MemoryKind Kind>
    [[nodiscard]] static Span<T, Kind> make(const Region& region) noexcept {
        return Span<T, Kind>(region);
    }
};

template <class T>
inline constexpr bool is_span = false;
template <class T, MemoryKind Kind>
inline constexpr bool is_span<Span<T, Kind>> = true;

/// What `std::span(range)` would deduce, which g++ 14 cannot do in a module.
template <class M>
using RangeElement = std::remove_pointer_t<decltype(std::data(std::declval<M&>()))>;

} // namespace ferrocu::detail

export namespace ferrocu {

/// One of the library's spans, or an owner that gives one: a buffer, a vector or a registration.
template <class M>
concept GpuMemory = requires(M& memory) { requires detail::is_span<decltype(memory.span())>; };

/// Any other contiguous range: a `std::vector`, a `std::span`, an array, a string.
template <class M>
concept HostRange = !GpuMemory<M> && !requires { typename std::remove_cvref_t<M>::on_device; } &&
                    Element<detail::RangeElement<M>> &&
                    std::is_constructible_v<std::span<detail::RangeElement<M>>, M&>;

template <class M>
concept Memory = GpuMemory<M> || HostRange<M>;

} // namespace ferrocu

export namespace ferrocu::detail {

template <Memory M>
[[nodiscard]] auto span_of(M& memory) noexcept {
    if constexpr (GpuMemory<M>) {
        return memory.span();
    } else {
        return std::span<RangeElement<M>>(memory);
    }
}

template <Memory M>
[[nodiscard]] Region region_of(M& memory) noexcept {
    const auto span = span_of(memory);
    if constexpr (GpuMemory<M>) {
        return SpanAccess::region(span);
    } else {
        return {reinterpret_cast<std::uintptr_t>(span.data()), span.size_bytes()};
    }
}

/// For work that may write the memory, unless it is given as a span of const elements.
template <GpuMemory M>
[[nodiscard]] Region region_by_type(M& memory) noexcept {
    using Given = std::remove_const_t<M>;
    const Region region = region_of(memory);
    return is_span<Given> && std::is_const_v<typename decltype(memory.span())::element_type>
               ? region.as_source()
               : region;
}

/// The element type, const if it cannot be written.
template <class M>
using ElementOf = typename decltype(span_of(std::declval<M&>()))::element_type;

template <class M>
using ValueOf = std::remove_const_t<ElementOf<M>>;

/// Memory whose elements are not const.
template <class M>
concept Writable = Memory<M> && !std::is_const_v<ElementOf<M>>;

template <class A, class B>
concept SameElements = std::same_as<ValueOf<A>, ValueOf<B>>;

} // namespace ferrocu::detail
} // extern "C++"
