module;

#include <ferrocu/try.hpp>

/// Filling and reordering arrays, and making new ones that are filled. All is in stream order.
///
/// Series, random numbers, `gather` and `scatter` are built-in kernels: on a driver that is older
/// than the toolkit they fail with `unsupported`, naming the driver that they need.
export module ferrocu.array:generate;

import ferrocu.std;
import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.stream;
import ferrocu.memory;
import ferrocu.builtin.number;
import ferrocu.transfer;

extern "C++" {
export namespace ferrocu {

/// What `gather` and `scatter` make of an index that is out of range. Either way, `gather` gives
/// zero bytes for it, and `scatter` writes nothing.
enum class OutOfRange {
    /// The stream's next wait or download fails with `invalid_argument`, naming one such index and
    /// its position. The context stays usable.
    fail,
    skip,
};

} // namespace ferrocu

export namespace ferrocu::detail {

[[nodiscard]] Result<> write_series(const Stream& stream, const Region& to, Number start,
                                    Number step);

[[nodiscard]] Result<> write_random(const Stream& stream, const Region& to, Number low, Number high,
                                    std::uint64_t seed);

[[nodiscard]] Result<> write_sorted_random(const Stream& stream, const Region& to, Number low,
                                           Number high, std::uint64_t seed);

/// Puts `count` elements, from the index `first` on, in host memory.
using Tabulator = std::function<void(std::size_t first, std::size_t count, void* elements)>;

[[nodiscard]] Result<> write_tabulated(const Stream& stream, const Region& to,
                                       std::size_t element_size, const Tabulator& tabulator);

enum class Reordering { gather, scatter };

[[nodiscard]] Result<> write_reordered(const Stream& stream, Reordering reordering,
                                       const Region& from, const Region& indices, const Region& to,
                                       std::size_t element_size, NumberType index,
                                       OutOfRange out_of_range);

template <class T, class Fill>
[[nodiscard]] Result<DeviceBuffer<T>> make_with(const Stream& stream, std::size_t count,
                                                const std::source_location& site,
                                                const Fill& fill) {
    auto buffer = FERROCU_TRY(DeviceBuffer<T>::allocate(stream, count, site));
    FERROCU_TRY(fill(buffer.span()));
    return buffer;
}

/// The library's memory, with writable integers (but not `bool`), floats or doubles.
template <class M>
concept WritableNumbers = GpuMemory<M> && Writable<M> && Numeric<ValueOf<M>>;

/// Memory whose elements can be moved from `From` to `To` by the integers in `Indices`.
template <class From, class Indices, class To>
concept Reorderable =
    GpuMemory<From> && GpuMemory<Indices> && GpuMemory<To> && Copyable<From, To> &&
    Numeric<ValueOf<Indices>> && std::integral<ValueOf<Indices>>;

} // namespace ferrocu::detail

export namespace ferrocu {

/// `to[i] = start + i * step`. Integers wrap, and reals are rounded from a double.
template <detail::WritableNumbers To>
[[nodiscard]] Result<> fill_series(const Stream& stream, To&& to, detail::ValueOf<To> start = 0,
                                   detail::ValueOf<To> step = 1) {
    return detail::write_series(stream, detail::region_of(to), detail::number(start),
                                detail::number(step));
}

/// Uniform integers in [low, high], or reals in [low, high). `to[i]` depends only on `i` and these
/// arguments, so it is the same on any GPU and on the simulator. Not for cryptography.
///
/// Errors: `invalid_argument` unless the bounds are finite and in order.
template <detail::WritableNumbers To>
[[nodiscard]] Result<> fill_random(const Stream& stream, To&& to, detail::ValueOf<To> low,
                                   detail::ValueOf<To> high, std::uint64_t seed = 0) {
    return detail::write_random(stream, detail::region_of(to), detail::number(low),
                                detail::number(high), seed);
}

/// The same numbers, in ascending order. They are sorted on the host, so this waits for the stream.
///
/// Errors: also `capture`, and `out_of_memory` if the host cannot hold them twice.
template <detail::WritableNumbers To>
[[nodiscard]] Result<> fill_sorted_random(const Stream& stream, To&& to, detail::ValueOf<To> low,
                                          detail::ValueOf<To> high, std::uint64_t seed = 0) {
    return detail::write_sorted_random(stream, detail::region_of(to), detail::number(low),
                                       detail::number(high), seed);
}

/// `to[i] = function(i)`. The function runs on this thread, once for each index in turn.
///
/// Errors: `capture`; `other` if the function throws, which may leave some elements written.
template <GpuMemory To, std::invocable<std::size_t> Function>
    requires detail::Writable<To> &&
             std::convertible_to<std::invoke_result_t<Function&, std::size_t>, detail::ValueOf<To>>
[[nodiscard]] Result<> fill_tabulated(const Stream& stream, To&& to, Function function) {
    using T = detail::ValueOf<To>;
    return detail::write_tabulated(
        stream, detail::region_of(to), sizeof(T),
        [&](std::size_t first, std::size_t count, void* elements) {
            for (std::size_t i = 0; i < count; ++i) {
                const auto value = static_cast<T>(function(first + i));
                std::memcpy(static_cast<std::byte*>(elements) + i * sizeof(T), &value, sizeof(T));
            }
        });
}

/// `to[i] = from[indices[i]]`.
///
/// Errors: `invalid_argument` unless `to` is as long as `indices` and overlaps neither input.
template <class From, class Indices, class To>
    requires detail::Reorderable<From, Indices, To>
[[nodiscard]] Result<> gather(const Stream& stream, From&& from, Indices&& indices, To&& to,
                              OutOfRange out_of_range = OutOfRange::fail) {
    return detail::write_reordered(stream, detail::Reordering::gather, detail::region_of(from),
                                   detail::region_of(indices), detail::region_of(to),
                                   sizeof(detail::ValueOf<To>),
                                   detail::number_type<detail::ValueOf<Indices>>, out_of_range);
}

/// `to[indices[i]] = from[i]`. An element that several indices
/// name gets each of its bytes from one of them.
///
/// Errors: `invalid_argument` unless `from` is as long as `indices`, and `to` overlaps neither.
template <class From, class Indices, class To>
    requires detail::Reorderable<From, Indices, To>
[[nodiscard]] Result<> scatter(const Stream& stream, From&& from, Indices&& indices, To&& to,
                               OutOfRange out_of_range = OutOfRange::fail) {
    return detail::write_reordered(stream, detail::Reordering::scatter, detail::region_of(from),
                                   detail::region_of(indices), detail::region_of(to),
                                   sizeof(detail::ValueOf<To>),
                                   detail::number_type<detail::ValueOf<Indices>>, out_of_range);
}

/// A new device buffer, as `fill` leaves it. Each of the following is the same for its namesake.
///
///     auto zeros = FERROCU_TRY(ferrocu::make_filled(stream, 1000, 0.0F));
template <Element T>
[[nodiscard]] Result<DeviceBuffer<T>>
make_filled(const Stream& stream, std::size_t count, const T& value,
            std::source_location site = std::source_location::current()) {
    return detail::make_with<T>(stream, count, site,
                                [&](auto to) { return ferrocu::fill(stream, to, value); });
}

template <detail::Numeric T>
[[nodiscard]] Result<DeviceBuffer<T>>
make_series(const Stream& stream, std::size_t count, T start = 0, T step = 1,
            std::source_location site = std::source_location::current()) {
    return detail::make_with<T>(stream, count, site,
                                [&](auto to) { return fill_series(stream, to, start, step); });
}

template <detail::Numeric T>
[[nodiscard]] Result<DeviceBuffer<T>>
make_random(const Stream& stream, std::size_t count, T low, T high, std::uint64_t seed = 0,
            std::source_location site = std::source_location::current()) {
    return detail::make_with<T>(stream, count, site,
                                [&](auto to) { return fill_random(stream, to, low, high, seed); });
}

template <detail::Numeric T>
[[nodiscard]] Result<DeviceBuffer<T>>
make_sorted_random(const Stream& stream, std::size_t count, T low, T high, std::uint64_t seed = 0,
                   std::source_location site = std::source_location::current()) {
    return detail::make_with<T>(stream, count, site, [&](auto to) {
        return fill_sorted_random(stream, to, low, high, seed);
    });
}

/// The elements have the type that the function gives, unless another is named.
template <class Named = void, std::invocable<std::size_t> Function,
          Element T = std::conditional_t<
              std::is_void_v<Named>,
              std::remove_cvref_t<std::invoke_result_t<Function&, std::size_t>>, Named>>
[[nodiscard]] Result<DeviceBuffer<T>>
make_tabulated(const Stream& stream, std::size_t count, Function function,
               std::source_location site = std::source_location::current()) {
    return detail::make_with<T>(stream, count, site, [&](auto to) {
        return fill_tabulated(stream, to, std::move(function));
    });
}

} // namespace ferrocu
} // extern "C++"
