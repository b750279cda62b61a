export module ferrocu.transfer:copy;

import ferrocu.std;
import ferrocu.error;
import ferrocu.stream;
import ferrocu.memory;

export extern "C++" namespace ferrocu::detail {

/// The driver sends uploads up to this size inside its commands, which nothing beats.
inline constexpr std::size_t largest_inline_upload = 64 * kib;

/// When a copy is done with a plain host range.
enum class HostRule {
    /// When the call returns. Refused under capture.
    finished,
    /// As with the driver's own call: it depends on whether the memory is pinned.
    driver,
};

/// Queues a copy between regions of one size, by the fastest route.
[[nodiscard]] Result<> route(const Lane& lane, const Region& from, const Region& to, HostRule rule);

/// Any route to a plain range has landed when it returns on a blocking lane.
[[nodiscard]] inline Ending ending_of(const Region& to) noexcept {
    return to.kind == MemoryKind::pageable ? Ending::landed : Ending::queued;
}

/// Fails unless both are alive, of one length, and apart.
[[nodiscard]] Result<> check_pair(const Region& from, const Region& to, std::size_t element_size);

/// Whether the lane is being captured. Errors: `capture` if the rule forbids that.
[[nodiscard]] Result<bool> check_host_rule(const Lane& lane, HostRule rule);

/// Follows the driver's own upload from a plain range, and waits if the rule and the memory call
/// for that. Asking afterwards costs nothing, since the GPU is at work meanwhile.
[[nodiscard]] Result<> settle_upload(const Lane& lane, const Region& host, HostRule rule);

/// Follows work that leaves a plain range in use, and waits if the rule or the lane calls for that.
[[nodiscard]] Result<> release_host(const Lane& lane, HostRule rule, Result<> work);

/// Whether they are buffers in the memory of two different GPUs.
[[nodiscard]] bool is_between_gpus(const Region& from, const Region& to) noexcept;

/// The error for a plain range that turns out to be device memory.
[[nodiscard]] CudaError device_as_host();

/// The error, as the failure of this copy.
[[nodiscard]] CudaError describe_copy(const CudaError& error, const Region& from, const Region& to);

/// With no stream, it blocks.
[[nodiscard]] Result<> copy_bytes(const Stream* stream, const Region& from, const Region& to,
                                  std::size_t element_size);

/// Memory that can be copied from `From` to `To`, at least one of which is the library's.
template <class From, class To>
concept Copyable =
    Memory<From> && Writable<To> && SameElements<From, To> && (GpuMemory<From> || GpuMemory<To>);

} // namespace ferrocu::detail

export extern "C++" namespace ferrocu {

/// Copies in stream order, between any two of: a buffer, a span, a registration, a plain range.
///
/// A plain range (a `std::vector`, say) is finished with when this returns, which may mean waiting
/// for the stream. The library's own types are used when the stream gets there.
///
/// Errors: `invalid_argument` if the lengths differ or the two overlap; `expired`; `capture` for
/// a plain range on a stream that is being captured.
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
