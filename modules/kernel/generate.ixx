/// The built-in kernels that fill, generate and reorder, with their types taken off.
///
/// Each can be captured, and does nothing for no elements. Errors: `invalid_argument` if lengths
/// differ or the destination overlaps an input; `unsupported` without `has_built_ins`.
export module ferrocu.kernel:generate;

import ferrocu.std;
import ferrocu.error;
import ferrocu.memory;

export extern "C++" namespace ferrocu::detail {

/// The numbers that a GPU has.
template <class T>
concept Numeric = std::is_arithmetic_v<T> && !std::same_as<T, bool> && sizeof(T) <= 8;

struct NumberType {
    unsigned size;
    bool is_signed;
    bool is_floating;
};

template <Numeric T>
inline constexpr NumberType number_type{sizeof(T), std::is_signed_v<T>,
                                        std::is_floating_point_v<T>};

/// An integer widened to 64 bits, or the bits of a double.
struct Number {
    NumberType type;
    std::uint64_t bits;
};

template <Numeric T>
[[nodiscard]] constexpr Number number(T value) noexcept {
    if constexpr (std::is_floating_point_v<T>) {
        return {number_type<T>, std::bit_cast<std::uint64_t>(static_cast<double>(value))};
    } else {
        return {number_type<T>, static_cast<std::uint64_t>(value)};
    }
}

/// Repeats a value of any size, at any alignment.
[[nodiscard]] Result<> launch_fill(const Lane& lane, const Region& to,
                                   std::span<const std::byte> value);

/// `to[i] = start + i * step`. Integers wrap; the rest is one fused operation on doubles.
[[nodiscard]] Result<> launch_series(const Lane& lane, const Region& to, Number start, Number step);

/// Uniform integers in [low, high], or reals in [low, high). `to[i]` depends only on `i` and these
/// arguments. Errors: also `invalid_argument` unless the bounds are finite and in order.
[[nodiscard]] Result<> launch_random(const Lane& lane, const Region& to, Number low, Number high,
                                     std::uint64_t seed);

/// `to[i] = from[indices[i]]`, or zero bytes for an index that is out of range.
[[nodiscard]] Result<> launch_gather(const Lane& lane, const Region& from, const Region& indices,
                                     const Region& to, std::size_t element_size, NumberType index);

/// `to[indices[i]] = from[i]`, unless the index is out of range. An element that several indices
/// name gets each of its bytes from one of them.
[[nodiscard]] Result<> launch_scatter(const Lane& lane, const Region& from, const Region& indices,
                                      const Region& to, std::size_t element_size, NumberType index);

} // namespace ferrocu::detail
