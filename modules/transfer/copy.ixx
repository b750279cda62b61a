export module ferrocu.transfer:copy;

import ferrocu.std;
import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.stream;
import ferrocu.memory;

extern "C++" {
export namespace ferrocu::detail {

/// With no stream, it blocks.
[[nodiscard]] Result<> copy_bytes(const Stream* stream, const Region& from, const Region& to,
                                  std::size_t element_size);

/// Memory that can be copied from `From` to `To`, at least one of which is the library's.
template <class From, class To>
concept Copyable =
    Memory<From> && Writable<To> && SameElements<From, To> && (GpuMemory<From> || GpuMemory<To>);

} // namespace ferrocu::detail

export namespace ferrocu {

/// Copies in stream order, between any two of: a buffer, a span, a registration, a host range.
///
/// A host range (a `std::vector`, say) is finished with when this returns, which may mean waiting
/// for the stream. The library's own types are used when the stream gets there.
///
/// Errors: `invalid_argument` if the lengths differ or the two overlap; `expired`; `capture` for
/// a host range on a stream that is being captured.
///
///     FERROCU_TRY(ferrocu::copy(stream, values, buffer));
template <class From, class To>
    requires detail::Copyable<From, To>
[[nodiscard]] Result<> copy(const Stream& stream, From&& from, To&& to) {
    return detail::copy_bytes(&stream, detail::region_of(from), detail::region_of(to),
                              sizeof(detail::ValueOf<To>));
}

/// Copies, and returns when the data has landed. It comes after the default stream's work, and
/// after the library's operations on either side that are queued on any stream.
template <class From, class To>
    requires detail::Copyable<From, To>
[[nodiscard]] Result<> copy(From&& from, To&& to) {
    return detail::copy_bytes(nullptr, detail::region_of(from), detail::region_of(to),
                              sizeof(detail::ValueOf<To>));
}

} // namespace ferrocu
} // extern "C++"
