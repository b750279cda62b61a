// Integer arithmetic.
#include "lanes.hpp"

#include <algorithm>

namespace ferrocu::sim::ptx {
namespace {

__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;

I64 as_signed(const Type& type, U64 value) {
    return static_cast<I64>(type.widen(value));
}

U64 clamp_to_s32(I64 value) {
    return static_cast<U64>(std::clamp<I64>(value, INT32_MIN, INT32_MAX));
}

U64 high_product(In x) {
    const Type& type = x.m.type;
    if (type.bits < 64) {
        return type.widen(x.a) * type.widen(x.b) >> type.bits;
    }
    return static_cast<U64>((type.sign != 0 ? static_cast<UnsignedWide>(Wide{as_signed(type, x.a)} *
                                                                        as_signed(type, x.b))
                                            : UnsignedWide{x.a} * x.b) >>
                            64U);
}

U64 distance(const Type& type, U64 a, U64 b) {
    return std::max(type.rank(a), type.rank(b)) - std::min(type.rank(a), type.rank(b));
}

/// The forms that read or set the carry flag. `per_lane` gives the first term, and `mode` says
/// whether the second is subtracted.
void with_carry(Decoder& d, bool reads, LaneFunction first_term) {
    constexpr unsigned sets_carry = 1, reads_carry = 2;
    d.m.option =
        static_cast<std::uint8_t>((d.take("cc") ? sets_carry : 0) | (reads ? reads_carry : 0));
    d.out.inputs[3] = d.out.inputs[d.count() - 2];
    d.out.per_lane = first_term;
    d.out.run = [](Warp& warp, const Instruction& instruction) {
        const Modifiers& m = instruction.m;
        Lanes results;
        Mask carry = 0;
        for_all_lanes(warp, instruction, [&](unsigned lane, In x) {
            // The GPU subtracts by adding the complement, so its flag is set if there is no borrow.
            const U64 carried = (m.option & reads_carry) != 0 ? warp.carry >> lane & 1U : m.mode;
            const UnsignedWide sum = UnsignedWide{instruction.per_lane(x) & m.type.mask} +
                                     ((m.mode != 0 ? ~x.d : x.d) & m.type.mask) + carried;
            results[lane] = static_cast<U64>(sum);
            carry |= static_cast<Mask>(sum >> m.type.bits) << lane;
        });
        warp.set(instruction.results[0], results);
        if ((m.option & sets_carry) != 0) {
            warp.carry = (warp.carry & ~warp.active) | (carry & warp.active);
        }
    };
}

bool has_carry(const Decoder& d) {
    return d.opcode.ends_with('c') || d.statement.opcode.find(".cc") != std::string_view::npos;
}

void decode_sum(Decoder& d) {
    take_alike(d, 2);
    const bool subtracts = d.opcode.starts_with("sub");
    d.m.mode = subtracts ? 1 : 0;
    if (has_carry(d)) {
        with_carry(d, d.opcode.ends_with('c'), [](In x) { return x.a; });
    } else if (d.take("sat")) {
        in_each_lane(d, [](In x) {
            return clamp_to_s32(as_signed(s32_type, x.a) +
                                (x.m.mode != 0 ? -1 : 1) * as_signed(s32_type, x.b));
        });
    } else if (d.m.type.count != 1) {
        in_each_element(d, [](In x) { return x.m.mode != 0 ? x.a - x.b : x.a + x.b; });
    } else {
        d.out.run = subtracts ? in_all_lanes([](In x) { return x.a - x.b; })
                              : in_all_lanes([](In x) { return x.a + x.b; });
    }
}

/// A product's third input is the constant 0.
void decode_product(Decoder& d) {
    const auto half = d.take_one({"lo", "hi", "wide"});
    take_alike(d, d.opcode.starts_with("mad") ? 3 : 2);
    expect(half != 0);
    if (has_carry(d)) {
        with_carry(d, d.opcode.ends_with('c'),
                   half == 1 ? +[](In x) { return x.a * x.b; } : high_product);
    } else if (d.take("sat")) {
        in_each_lane(d, [](In x) {
            return clamp_to_s32(as_signed(s32_type, high_product(x)) + as_signed(s32_type, x.c));
        });
    } else if (half == 2) {
        d.out.run = in_all_lanes([](In x) { return high_product(x) + x.c; });
    } else {
        d.out.run =
            half == 1 ? in_all_lanes([](In x) { return x.a * x.b + x.c; }) : in_all_lanes([](In x) {
                return x.m.type.widen(x.a) * x.m.type.widen(x.b) + x.c;
            });
    }
}

void decode_product_of_24(Decoder& d) {
    d.m.mode = d.take_one({"lo", "hi"});
    d.m.saturates = d.take("sat");
    take_alike(d, d.opcode == "mad24" ? 3 : 2);
    d.m.from = Type(d.m.type.family, 24);
    in_each_lane(d, [](In x) {
        const U64 part = x.m.from.widen(x.a) * x.m.from.widen(x.b) >> (x.m.mode == 2 ? 16U : 0U);
        return x.m.saturates ? clamp_to_s32(as_signed(s32_type, part) + as_signed(s32_type, x.c))
                             : part + x.c;
    });
}

void decode_quotient(Decoder& d) {
    take_alike(d, 2);
    d.m.mode = d.opcode == "rem" ? 1 : 0;
    in_each_lane(d, [](In x) -> U64 {
        const Type& type = x.m.type;
        const U64 a = type.widen(x.a);
        const U64 b = type.widen(x.b);
        // The manual leaves this open.
        if (b == 0) {
            return ~U64{0};
        }
        const U64 quotient = type.sign == 0 ? a / b
                             : b == ~U64{0}
                                 ? 0 - a
                                 : static_cast<U64>(as_signed(type, a) / as_signed(type, b));
        return x.m.mode != 0 ? a - quotient * b : quotient;
    });
}

void decode_extreme(Decoder& d) {
    take_alike(d, 2);
    d.m.mode = d.opcode == "max" ? 1 : 0;
    d.m.is_relu = d.take("relu");
    const auto choose = [](In x) -> U64 {
        const U64 chosen = (x.m.type.rank(x.a) < x.m.type.rank(x.b)) == (x.m.mode != 0) ? x.b : x.a;
        return x.m.is_relu && (chosen & x.m.type.sign) != 0 ? 0 : chosen;
    };
    if (d.m.type.count == 1) {
        d.out.run = in_all_lanes(choose);
    } else {
        in_each_element(d, choose);
    }
}

/// dp4a multiplies four pairs of bytes, and dp2a two halves by two of the bytes.
void decode_dot_product(Decoder& d) {
    d.m.mode = d.take_one({"lo", "hi"}) == 2 ? 16 : 0;
    d.m.type = Type(d.take_type().family, d.opcode == "dp4a" ? 8 : 16);
    d.m.from = Type(d.take_type().family, 8);
    d.operands({u32_type, u32_type, u32_type});
    in_each_lane(d, [](In x) {
        U64 sum = x.c;
        for (unsigned i = 0; i * x.m.type.bits < 32; ++i) {
            sum += x.m.type.widen(x.a >> i * x.m.type.bits) *
                   x.m.from.widen(x.b >> (x.m.mode + 8 * i));
        }
        return sum;
    });
}

void decode_byte_distances(Decoder& d) {
    expect(!d.take("s32") && d.take("u32"));
    d.m.type = Type(Type::u, 8, 4);
    d.m.mode = d.take("add") ? 1 : 0;
    d.operands({u32_type, u32_type, u32_type});
    in_each_lane(d, [](In x) {
        const U64 each = each_element(x, [](In y) { return distance(y.m.type, y.a, y.b); });
        return x.m.mode == 0 ? each
                             : x.c + (each & 255U) + (each >> 8U & 255U) + (each >> 16U & 255U) +
                                   (each >> 24U);
    });
}

} // namespace

Forms integer_forms() {
    static constexpr Form forms[] = {
        {"add", decode_sum},
        {"addc", decode_sum},
        {"sub", decode_sum},
        {"subc", decode_sum},
        {"mul", decode_product},
        {"mad", decode_product},
        {"madc", decode_product},
        {"mul24", decode_product_of_24},
        {"mad24", decode_product_of_24},
        {"div", decode_quotient},
        {"rem", decode_quotient},
        {"min", decode_extreme},
        {"max", decode_extreme},
        {"dp4a", decode_dot_product},
        {"dp2a", decode_dot_product},
        {"vabsdiff4", decode_byte_distances},
        {"sad",
         [](Decoder& d) {
             take_alike(d, 3);
             in_each_lane(d, [](In x) { return x.c + distance(x.m.type, x.a, x.b); });
         }},
        {"abs",
         [](Decoder& d) {
             take_alike(d, 1);
             d.out.run =
                 in_all_lanes([](In x) { return (x.a & x.m.type.sign) != 0 ? 0 - x.a : x.a; });
         }},
        {"neg",
         [](Decoder& d) {
             take_alike(d, 1);
             d.out.run = in_all_lanes([](In x) { return 0 - x.a; });
         }},
    };
    return forms;
}

} // namespace ferrocu::sim::ptx
