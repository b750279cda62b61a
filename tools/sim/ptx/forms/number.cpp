#include "number.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace ferrocu::sim::ptx {
namespace {

/// A format that the host does not have.
struct Narrow {
    int fraction_bits;
    int least_exponent;
    /// Without the sign. Beyond the largest come infinity, if there is one, and the NaNs.
    U64 largest;
    bool has_infinity = true;
    /// tf32 lies in the upper bits of a single.
    unsigned shift = 0;
};

Narrow format_of(const Type& type) {
    switch (type.family) {
    case Type::bf: return {7, -126, 0x7f7f};
    case Type::tf: return {10, -126, 0x3fbff, true, 13};
    case Type::e4m3: return {3, -6, 0x7e, false};
    case Type::e5m2: return {2, -14, 0x7b};
    default: return {10, -14, 0x7bff};
    }
}

U64 sign_bit(const Type& type) {
    return U64{1} << (type.bits - 1U);
}

double from_narrow(U64 bits, const Type& type, bool flushes) {
    const Narrow format = format_of(type);
    const U64 magnitude = (bits & (sign_bit(type) - 1)) >> format.shift;
    const int field = static_cast<int>(magnitude >> format.fraction_bits);
    const U64 fraction = magnitude & low_bits(static_cast<U64>(format.fraction_bits));
    double value = 0;
    if (magnitude > format.largest) {
        value = format.has_infinity && magnitude == format.largest + 1 ? HUGE_VAL : std::nan("");
    } else if (field != 0 || !flushes) {
        value = std::ldexp(
            static_cast<double>(fraction + (field != 0 ? U64{1} << format.fraction_bits : 0)),
            std::max(field - 1, 0) + format.least_exponent - format.fraction_bits);
    }
    return (bits & sign_bit(type)) != 0 ? -value : value;
}

U64 to_narrow(double value, const Modifiers& m) {
    bool stays_finite = m.stays_finite;
    const Narrow format = format_of(m.type);
    if (std::isnan(value)) {
        return (sign_bit(m.type) - 1) >> format.shift << format.shift;
    }
    const bool is_negative = std::signbit(value);
    U64 magnitude = format.largest + 1;
    if (std::isfinite(value)) {
        const int exponent =
            std::max(value != 0 ? std::ilogb(value) : INT32_MIN, format.least_exponent);
        const double steps =
            to_whole(std::ldexp(value, format.fraction_bits - exponent), m.rounding);
        magnitude = static_cast<U64>(std::fabs(steps)) +
                    (static_cast<U64>(exponent - format.least_exponent) << format.fraction_bits);
        stays_finite |= m.rounding == Rounding::zero ||
                        m.rounding == (is_negative ? Rounding::up : Rounding::down);
    }
    magnitude = std::min(magnitude, format.largest + (stays_finite ? 0 : 1));
    // As in single precision, what counts is the value rounded with no limit on the exponent.
    if (const int precision = format.fraction_bits + 1;
        m.flushes && std::fabs(to_whole(std::ldexp(value, precision - format.least_exponent),
                                        m.rounding)) < std::ldexp(1.0, precision)) {
        magnitude = 0;
    }
    return magnitude << format.shift | (is_negative ? sign_bit(m.type) : 0);
}

} // namespace

double to_real(U64 bits, const Type& type, bool flushes) {
    if (type.bits == 64) {
        return as_double(bits);
    }
    if (type.family != Type::f || type.bits != 32) {
        return from_narrow(bits, type, flushes);
    }
    return as_single(flushes && (bits & 0x7f80'0000U) == 0 ? bits & 0x8000'0000U : bits);
}

U64 from_real(double value, const Modifiers& m) {
    if (m.saturates) {
        value = value > 0 ? std::min(value, 1.0) : 0;
    } else if (m.is_relu && !std::isnan(value)) {
        value = value > 0 ? value : 0;
    }
    if (m.type.bits == 64) {
        return std::bit_cast<U64>(value);
    }
    if (m.type.family != Type::f || m.type.bits != 32) {
        return to_narrow(value, m);
    }
    // A result is flushed if it is below the normal range once rounded with no limit on the
    // exponent.
    if (m.flushes && std::fabs(static_cast<float>(value * 4)) < 4 * FLT_MIN) {
        value = std::copysign(0.0, value);
    }
    return bits_of(static_cast<float>(value));
}

double to_odd(double value, double error) {
    const bool is_kept =
        error == 0 || !std::isfinite(error) || (std::bit_cast<U64>(value) & 1U) != 0;
    return is_kept ? value : std::nextafter(value, std::copysign(HUGE_VAL, error));
}

double to_whole(double value, Rounding rounding) {
    switch (rounding) {
    case Rounding::zero: return std::trunc(value);
    case Rounding::down: return std::floor(value);
    case Rounding::up: return std::ceil(value);
    case Rounding::away: return std::round(value);
    default: return std::nearbyint(value);
    }
}

void take_rounding(Decoder& decoder) {
    Modifiers& m = decoder.m;
    m.rounding = static_cast<Rounding>(decoder.take_one({"rz", "rm", "rp", "rna"}));
    decoder.take("rn");
    m.flushes = decoder.take("ftz");
    m.saturates = decoder.take("sat");
    m.is_relu = decoder.take("relu");
}

} // namespace ferrocu::sim::ptx
