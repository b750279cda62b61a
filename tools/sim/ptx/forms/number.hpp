// Floating-point numbers of every format, by way of double.
#pragma once

#include "lanes.hpp"

namespace ferrocu::sim::ptx {

inline float as_single(U64 bits) {
    return std::bit_cast<float>(static_cast<U32>(bits));
}

inline double as_double(U64 bits) {
    return std::bit_cast<double>(bits);
}

/// The GPU gives one NaN in single precision, whatever it was given.
inline U64 bits_of(float value) {
    return value == value ? std::bit_cast<U32>(value) : 0x7fff'ffffU;
}

/// What the GPU gives in double precision for an invalid operation.
inline constexpr U64 invalid_double = U64{0xfff8} << 48U;

inline U64 quieted(U64 bits) {
    return bits | U64{1} << 51U;
}

/// A subnormal number becomes a zero of its sign if `flushes`.
[[nodiscard]] double to_real(U64 bits, const Type& type, bool flushes);

/// Rounds, flushes and clamps as the modifiers say, to an element of their `type`. For single and
/// double precision the host's rounding mode must be theirs.
[[nodiscard]] U64 from_real(double value, const Modifiers& m);

/// The nearest double with an odd last bit, unless `error` is 0. Rounding that again, to a narrower
/// format, gives what rounding the exact `value + error` would.
[[nodiscard]] double to_odd(double value, double error);

[[nodiscard]] double to_whole(double value, Rounding rounding);

/// Takes ".rn" and its kin, ".ftz", ".sat" and ".relu".
void take_rounding(Decoder& decoder);

/// The sum of two elements, of which `a` is in memory of `m.space`.
[[nodiscard]] U64 add_atomically(In x);

} // namespace ferrocu::sim::ptx
