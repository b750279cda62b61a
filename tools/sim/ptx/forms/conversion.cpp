// Moving, packing and converting.
#include "number.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

namespace ferrocu::sim::ptx {
namespace {

U64 clamp_integer(U64 value, const Type& from, const Type& to) {
    const U64 wide = from.widen(value);
    if ((value & from.sign) != 0) {
        return static_cast<U64>(std::max(static_cast<I64>(wide), static_cast<I64>(0 - to.sign)));
    }
    return std::min(wide, to.mask & ~to.sign);
}

U64 integer_to_real(In x) {
    const U64 wide = x.m.from.widen(x.a);
    // A long double holds every integer of 64 bits.
    const long double exact =
        x.m.from.sign != 0 ? static_cast<long double>(static_cast<I64>(wide)) : wide;
    const auto near = static_cast<double>(exact);
    return wide == 0
               ? 0
               : from_real(x.m.type.bits == 64 ? near
                                               : to_odd(near, static_cast<double>(exact - near)),
                           x.m);
}

U64 real_to_integer(In x) {
    const Type& to = x.m.type;
    const double whole = to_whole(to_real(x.a, x.m.from, x.m.flushes), x.m.rounding);
    if (std::isnan(whole)) {
        return x.m.from.bits == 64 || to.bits == 64 ? to.widen(U64{1} << (to.bits - 1U)) : 0;
    }
    if (whole < 0) {
        return whole <= -static_cast<double>(to.sign) ? 0 - to.sign
                                                      : static_cast<U64>(static_cast<I64>(whole));
    }
    return whole >= std::ldexp(1.0, to.bits - (to.sign != 0 ? 1 : 0)) ? to.mask & ~to.sign
                                                                      : static_cast<U64>(whole);
}

unsigned fraction_bits(const Type& type) {
    return type.bits == 64 ? 52 : type.bits == 32 ? 23 : type.family == Type::bf ? 7 : 10;
}

/// The conversions that keep a NaN's sign and what fits of its payload. The rest give one NaN.
std::optional<U64> kept_nan(const Modifiers& m, U64 bits) {
    bits &= low_bits(m.from.bits);
    if (m.rounding == Rounding::away) {
        // tf32 is cut short, and ".satfinite" takes it for an overflow.
        return (bits & ~low_bits(13)) - (m.stays_finite ? 0x2000 : 0);
    }
    if (m.type.is(Type::f, 32) && m.from.family == Type::bf) {
        return bits << 16U;
    }
    if (m.type.is(Type::f, 32) && m.from.bits == 32 && !m.flushes && m.mode == 0) {
        return bits;
    }
    if (m.type.bits != 64 && m.from.bits != 64) {
        return std::nullopt;
    }
    if (m.flushes && m.from.bits == 32) {
        bits = bits_of(as_single(bits));
    }
    const U64 payload = bits << (64 - fraction_bits(m.from)) | U64{1} << 63U;
    const U64 exponent = low_bits(m.type.bits - 1U) & ~low_bits(fraction_bits(m.type));
    return bits >> (m.from.bits - 1U) << (m.type.bits - 1U) | exponent |
           payload >> (64 - fraction_bits(m.type));
}

/// ".ftz" is only about single precision, and is ignored on the way to half precision.
U64 real_to_real(const Modifiers& m, U64 bits) {
    const double value = to_real(bits, m.from, m.flushes && m.from.bits == 32 && m.type.bits >= 32);
    if (std::isnan(value) && !m.saturates) {
        if (const auto kept = kept_nan(m, bits)) {
            return *kept;
        }
    }
    Modifiers to = m;
    to.flushes &= m.type.bits == 32;
    return from_real(m.mode != 0 ? to_whole(value, m.rounding) : value, to);
}

void decode_real_to_real(Decoder& d) {
    if (d.m.type.count == 1) {
        in_each_lane(d, [](In x) { return real_to_real(x.m, x.a); });
        return;
    }
    // The first of two inputs goes in the upper half.
    in_each_lane(d, [](In x) {
        const bool is_packed = x.m.from.count == 2;
        return real_to_real(x.m, is_packed ? x.a >> x.m.from.bits : x.a) << x.m.type.bits |
               real_to_real(x.m, is_packed ? x.a : x.b);
    });
}

/// Two integers, each clamped to a narrow type, go below the bits of a third.
void decode_packing(Decoder& d) {
    expect(d.take("sat"));
    d.m.type = d.take_type();
    d.m.from = d.take_type();
    if (d.take("b32")) {
        d.operands({s32_type, s32_type, u32_type});
    } else {
        d.operands({s32_type, s32_type});
    }
    in_each_lane(d, [](In x) {
        const Type& to = x.m.type;
        const auto narrow = [&](U64 value) { return clamp_integer(value, x.m.from, to) & to.mask; };
        return (x.c << to.bits | narrow(x.a)) << to.bits | narrow(x.b);
    });
}

void decode_conversion(Decoder& d) {
    if (d.take("pack")) {
        return decode_packing(d);
    }
    Modifiers& m = d.m;
    take_rounding(d);
    // `mode` is set if the result is a whole number.
    if (m.mode = d.take_one({"rni", "rzi", "rmi", "rpi"}); m.mode != 0) {
        m.rounding = static_cast<Rounding>(m.mode - 1);
    }
    m.stays_finite = d.take("satfinite");
    m.type = d.take_type();
    m.from = d.take_type();
    if (m.type.count > m.from.count) {
        d.operands({m.from, m.from});
    } else {
        d.operands({m.from});
    }
    if (m.from.is_real()) {
        m.type.is_real() ? decode_real_to_real(d) : in_each_lane(d, real_to_integer);
    } else if (m.type.is(Type::f, 32) && m.from.bits <= 32 && m.rounding == Rounding::nearest &&
               !m.saturates) {
        d.out.run = in_all_lanes([](In x) {
            return bits_of(static_cast<float>(static_cast<I64>(x.m.from.widen(x.a))));
        });
    } else if (m.type.is_real()) {
        in_each_lane(d, integer_to_real);
    } else if (m.saturates) {
        in_each_lane(d, [](In x) { return clamp_integer(x.a, x.m.from, x.m.type); });
    } else {
        d.out.run = in_all_lanes([](In x) { return x.m.type.widen(x.m.from.widen(x.a)); });
    }
}

/// Puts `base + offset` in the result.
void run_address(Warp& warp, const Instruction& instruction) {
    warp.set(instruction.results[0], warp.addresses_of(instruction));
}

/// Between vectors, each of whose elements is one part of all the bits.
void decode_repacking(Decoder& d) {
    const unsigned bits = 8 * d.m.type.size();
    const auto split = [&](const Operand& whole, Type& element) {
        auto parts = Decoder::parts_of(
            whole, whole.kind == Operand::Kind::vector ? whole.parts.size() : (bits + 63) / 64);
        expect(std::has_single_bit(parts.size()) && bits / parts.size() >= 8 &&
               bits / parts.size() <= 64);
        element = Type(Type::b, static_cast<unsigned>(bits / parts.size()),
                       static_cast<unsigned>(parts.size()));
        return parts;
    };
    std::ranges::transform(split(d.operand(0), d.m.type), d.out.results.begin(), Decoder::result);
    std::ranges::transform(
        split(d.operand(1), d.m.from), d.out.inputs.begin(),
        [&](const Operand& each) { return d.input(each, Type(Type::b, d.m.from.bits)); });
    d.out.run = [](Warp& warp, const Instruction& instruction) {
        const Type& from = instruction.m.from;
        const Type& to = instruction.m.type;
        for_lanes(warp.active, [&](unsigned lane) {
            std::array<U64, 2> all{};
            for (unsigned i = 0; i < from.count; ++i) {
                all[i * from.bits / 64] |= (warp.row(instruction.inputs[i])[lane] & from.mask)
                                           << i * from.bits % 64;
            }
            for (unsigned i = 0; i < to.count; ++i) {
                warp.row(instruction.results[i])[lane] = all[i * to.bits / 64] >> i * to.bits % 64;
            }
        });
    };
}

void run_clock(Warp& warp, const Instruction& instruction) {
    warp.set_all(instruction.results[0], warp.grid.machine.read_clock() >> instruction.offset);
}

void decode_move(Decoder& d) {
    const Type type = d.m.type = d.take_type();
    const Operand& from = d.operand(1);
    expect(d.count() == 2);
    if (from.kind == Operand::Kind::vector || d.operand(0).kind == Operand::Kind::vector ||
        type.size() == 16) {
        return decode_repacking(d);
    }
    d.out.results[0] = Decoder::result(d.operand(0));
    if (from.kind == Operand::Kind::name &&
        (from.name.starts_with("%clock") || from.name.starts_with("%globaltimer"))) {
        d.out.offset = from.name.ends_with("_hi") ? 32 : 0;
        d.out.run = run_clock;
    } else if (from.variable != nullptr) {
        d.address(from);
        d.out.run = run_address;
    } else if (d.operands({type}); type.family == Type::pred) {
        d.out.run = [](Warp& warp, const Instruction& i) {
            warp.set_predicate(i.results[0], warp.predicate(i.inputs[0]));
        };
    } else {
        d.out.run = [](Warp& warp, const Instruction& i) {
            warp.set(i.results[0], warp.row(i.inputs[0]));
        };
    }
}

U64 window_of(Space space) {
    return space == Space::shared ? shared_window : space == Space::local ? local_window : 0;
}

void decode_address_conversion(Decoder& d) {
    const bool is_from_generic = d.take("to");
    d.take_space();
    expect(d.take_type().bits == 64 && d.count() == 2);
    d.out.results[0] = Decoder::result(d.operand(0));
    d.address(d.operand(1));
    d.out.offset += is_from_generic ? 0 - window_of(d.m.space) : window_of(d.m.space);
    d.out.run = run_address;
}

void decode_space_test(Decoder& d) {
    d.take_space();
    d.operands({u64_type});
    // Constants lie in global memory here, and so cannot be told from it.
    expect(d.m.space != Space::constant);
    d.out.offset = d.m.space == Space::parameter ? parameter_window : window_of(d.m.space);
    d.out.run = [](Warp& warp, const Instruction& instruction) {
        Mask answers = 0;
        for_all_lanes(warp, instruction, [&](unsigned lane, In x) {
            answers |= Mask{(x.a & ~low_bits(window_shift)) == instruction.offset} << lane;
        });
        warp.set_predicate(instruction.results[0], answers);
    };
}

} // namespace

Forms conversion_forms() {
    static constexpr Form forms[] = {{"cvt", decode_conversion},
                                     {"mov", decode_move},
                                     {"cvta", decode_address_conversion},
                                     {"isspacep", decode_space_test}};
    return forms;
}

} // namespace ferrocu::sim::ptx
