// Logic, shifts, and fields of bits.
#include "lanes.hpp"

#include <algorithm>

namespace ferrocu::sim::ptx {
namespace {

U64 word(U64 value) {
    return static_cast<U32>(value);
}

U64 shift_right(const Type& type, U64 value, U64 count) {
    const U64 wide = type.widen(value);
    return type.sign != 0 ? static_cast<U64>(static_cast<I64>(wide) >> std::min<U64>(count, 63))
           : count < 64   ? wide >> count
                          : 0;
}

U64 shift_left(U64 value, U64 count) {
    return count < 64 ? value << count : 0;
}

/// The same function serves for words and for predicates.
template <class Function>
void decode_logic(Decoder& d, std::size_t inputs, Function function) {
    take_alike(d, inputs);
    d.out.run = d.m.type.family != Type::pred
                    ? in_all_lanes(function)
                    : [](Warp& warp, const Instruction& i) {
                          warp.set_predicate(
                              i.results[0],
                              static_cast<Mask>(Function()({i.m, warp.predicate(i.inputs[0]),
                                                            warp.predicate(i.inputs[1]), 0, 0})));
                      };
}

U64 by_truth_table(In x) {
    U64 result = 0;
    for (unsigned row = 0; row < 8; ++row) {
        const auto term = [&](unsigned bit, U64 input) {
            return (row & bit) != 0 ? input : ~input;
        };
        result |= (x.d >> row & 1U) != 0 ? term(4, x.a) & term(2, x.b) & term(1, x.c) : 0;
    }
    return result;
}

U64 extract_field(In x) {
    const Type& type = x.m.type;
    const U64 length = x.c & 255U;
    const U64 field = shift_right(type, x.a, x.b & 255U) & low_bits(length);
    const bool is_negative =
        type.sign != 0 && length != 0 && (field >> (std::min<U64>(length, 64) - 1) & 1U) != 0;
    return is_negative ? field | ~low_bits(length) : field;
}

U64 find_leading_bit(In x) {
    const U64 bits = ((x.a & x.m.type.sign) != 0 ? ~x.a : x.a) & x.m.type.mask;
    const auto width = static_cast<U64>(std::bit_width(bits));
    return bits != 0 && x.m.mode != 0 ? x.m.type.bits - width : width - 1;
}

/// The position of the nth set bit from a start: upwards, or downwards if n is negative.
U64 find_nth_bit(In x) {
    const auto nth = static_cast<I64>(s32_type.widen(x.c));
    I64 left = std::abs(nth);
    for (U64 at = word(x.b); at < 32; at += nth < 0 ? ~U64{0} : 1) {
        if ((x.a >> at & 1U) != 0 && --left <= 0) {
            return at;
        }
        if (nth == 0) {
            break;
        }
    }
    return ~U64{0};
}

U64 permute_bytes(In x) {
    // The selectors that each named mode stands for, by the low two bits of the third input.
    constexpr std::uint16_t selectors[6][4] = {
        {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
        {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
        {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
    const U64 selector = x.m.mode == 0 ? x.c : selectors[x.m.mode - 1][x.c & 3U];
    const U64 bytes = word(x.a) | x.b << 32U;
    U64 result = 0;
    for (unsigned i = 0; i < 4; ++i) {
        const U64 choice = selector >> 4 * i;
        const U64 byte = bytes >> 8 * (choice & 7U) & 255U;
        result |= ((choice & 8U) != 0 ? (byte >> 7U) * 255 : byte) << 8 * i;
    }
    return result;
}

/// A count of bits, which ".clamp" limits to 32 and ".wrap" takes modulo 32.
U64 bit_count(In x, U64 count) {
    return x.m.saturates ? std::min<U64>(word(count), 32) : count & 31U;
}

void take_clamped(Decoder& d, std::size_t inputs) {
    d.m.saturates = d.take_one({"clamp", "wrap"}) == 1;
    take_alike(d, inputs);
}

void decode_simply(Decoder& d, std::size_t inputs, LaneFunction function) {
    take_alike(d, inputs);
    in_each_lane(d, function);
}

void decode_with_four(Decoder& d, LaneFunction function) {
    const Type type = d.m.type = d.take_type();
    expect(d.operand(0).kind != Operand::Kind::pair);
    d.operands({type, type, u32_type, u32_type});
    in_each_lane(d, function);
}

} // namespace

Forms bit_forms() {
    static constexpr Form forms[] = {
        {"and", [](Decoder& d) { decode_logic(d, 2, [](In x) { return x.a & x.b; }); }},
        {"or", [](Decoder& d) { decode_logic(d, 2, [](In x) { return x.a | x.b; }); }},
        {"xor", [](Decoder& d) { decode_logic(d, 2, [](In x) { return x.a ^ x.b; }); }},
        {"not", [](Decoder& d) { decode_logic(d, 1, [](In x) { return ~x.a; }); }},
        {"cnot",
         [](Decoder& d) {
             decode_simply(d, 1, [](In x) { return U64{(x.a & x.m.type.mask) == 0}; });
         }},
        {"lop3", [](Decoder& d) { decode_with_four(d, by_truth_table); }},
        {"shl",
         [](Decoder& d) {
             take_alike(d, 2);
             d.out.run = in_all_lanes([](In x) { return shift_left(x.a, word(x.b)); });
         }},
        {"shr",
         [](Decoder& d) {
             take_alike(d, 2);
             d.out.run = in_all_lanes([](In x) { return shift_right(x.m.type, x.a, word(x.b)); });
         }},
        {"shf",
         [](Decoder& d) {
             d.m.mode = d.take_one({"l", "r"});
             take_clamped(d, 3);
             d.out.run = in_all_lanes([](In x) {
                 const U64 count = bit_count(x, x.c);
                 return (word(x.a) | x.b << 32U) >> (x.m.mode == 1 ? 32 - count : count);
             });
         }},
        {"popc",
         [](Decoder& d) {
             decode_simply(
                 d, 1, [](In x) { return static_cast<U64>(std::popcount(x.a & x.m.type.mask)); });
         }},
        {"clz",
         [](Decoder& d) {
             decode_simply(d, 1, [](In x) {
                 return x.m.type.bits - static_cast<U64>(std::bit_width(x.a & x.m.type.mask));
             });
         }},
        {"brev",
         [](Decoder& d) {
             decode_simply(d, 1, [](In x) {
                 U64 reversed = 0;
                 for (unsigned bit = 0; bit < x.m.type.bits; ++bit) {
                     reversed = reversed << 1U | (x.a >> bit & 1U);
                 }
                 return reversed;
             });
         }},
        {"bfind",
         [](Decoder& d) {
             d.m.mode = d.take_one({"shiftamt"});
             decode_simply(d, 1, find_leading_bit);
         }},
        {"fns", [](Decoder& d) { decode_simply(d, 3, find_nth_bit); }},
        {"bfe", [](Decoder& d) { decode_simply(d, 3, extract_field); }},
        {"bfi",
         [](Decoder& d) {
             decode_with_four(d, [](In x) {
                 const U64 field = shift_left(low_bits(x.d & 255U), x.c & 255U);
                 return (x.b & ~field) | (shift_left(x.a, x.c & 255U) & field);
             });
         }},
        {"bmsk",
         [](Decoder& d) {
             take_clamped(d, 2);
             in_each_lane(d, [](In x) { return low_bits(bit_count(x, x.b)) << bit_count(x, x.a); });
         }},
        {"szext",
         [](Decoder& d) {
             take_clamped(d, 2);
             in_each_lane(d, [](In x) {
                 const auto bits = static_cast<unsigned>(bit_count(x, x.b));
                 return bits != 0 ? Type(x.m.type.family, bits).widen(x.a) : 0;
             });
         }},
        {"prmt",
         [](Decoder& d) {
             d.m.mode = d.take_one({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
             decode_simply(d, 3, permute_bytes);
         }},
    };
    return forms;
}

} // namespace ferrocu::sim::ptx
