// Comparing and selecting.
#include "number.hpp"

namespace ferrocu::sim::ptx {
namespace {

// A comparison is the set of these outcomes for which it holds, in `mode`.
constexpr unsigned less = 1, equal = 2, greater = 4, unordered = 8;

void take_comparison(Decoder& d) {
    constexpr std::uint8_t outcomes[] = {0, 2,  5,  1, 3,  4,  6,  1, 3, 4,
                                         6, 10, 13, 9, 11, 12, 14, 7, 8};
    d.m.mode = outcomes[d.take_one({"eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs",
                                    "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"})];
    expect(d.m.mode != 0);
    d.m.option = d.take_one({"and", "or", "xor"});
    d.m.flushes = d.take("ftz");
}

void take_compared(Decoder& d) {
    const Type type = d.m.from = d.take_type();
    if (d.m.option != 0) {
        d.operands({type, type, pred_type});
    } else {
        d.operands({type, type});
    }
}

template <class Read>
Mask compare_by(const Warp& warp, const Instruction& instruction, const Read& read) {
    Mask holds = 0;
    for_all_lanes(warp, instruction, [&](unsigned lane, In x) {
        const auto a = read(x.m, x.a);
        const auto b = read(x.m, x.b);
        const unsigned outcome = a < b ? less : a > b ? greater : a == b ? equal : unordered;
        holds |= Mask{(outcome & x.m.mode) != 0} << lane;
    });
    return holds;
}

/// Compares one element of each lane.
Mask compare(const Warp& warp, const Instruction& instruction, unsigned element) {
    const Type& type = instruction.m.from;
    if (!type.is_real()) {
        return compare_by(warp, instruction,
                          [](const Modifiers& m, U64 bits) { return m.from.rank(bits); });
    }
    if (type.is(Type::f, 32) && !instruction.m.flushes) {
        return compare_by(warp, instruction,
                          [](const Modifiers&, U64 bits) { return as_single(bits); });
    }
    return compare_by(warp, instruction, [element](const Modifiers& m, U64 bits) {
        return to_real(bits >> element * m.from.bits, m.from, m.flushes);
    });
}

Mask combined(const Warp& warp, const Instruction& instruction, Mask holds) {
    const Mask other = warp.predicate(instruction.inputs[2]);
    const Mask choices[] = {holds, holds & other, holds | other, holds ^ other};
    return choices[instruction.m.option];
}

void decode_setp(Decoder& d) {
    take_comparison(d);
    take_compared(d);
    d.out.run = [](Warp& warp, const Instruction& instruction) {
        const Mask holds = compare(warp, instruction, 0);
        const Mask second =
            combined(warp, instruction,
                     instruction.m.from.count == 2 ? compare(warp, instruction, 1) : ~holds);
        warp.set_predicate(instruction.results[0], combined(warp, instruction, holds));
        warp.set_predicate(instruction.results[1], second);
    };
}

void decode_set(Decoder& d) {
    take_comparison(d);
    d.m.type = d.take_type();
    take_compared(d);
    d.out.run = [](Warp& warp, const Instruction& instruction) {
        const Modifiers& m = instruction.m;
        const U64 truth = m.type.is_real() ? from_real(1, m) : m.from.count == 2 ? 0xffff : ~U64{0};
        Lanes results{};
        for (unsigned element = 0; element < m.from.count; ++element) {
            for_lanes(combined(warp, instruction, compare(warp, instruction, element)),
                      [&](unsigned lane) { results[lane] |= truth << 16 * element; });
        }
        warp.set(instruction.results[0], results);
    };
}

void decode_selp(Decoder& d) {
    const Type type = d.take_type();
    d.operands({type, type, pred_type});
    d.out.run = [](Warp& warp, const Instruction& instruction) {
        const Mask first = warp.predicate(instruction.inputs[2]);
        Lanes results;
        for_all_lanes(warp, instruction, [&](unsigned lane, In x) {
            results[lane] = x.b ^ ((x.a ^ x.b) & (0 - U64{first >> lane & 1U}));
        });
        warp.set(instruction.results[0], results);
    };
}

void decode_slct(Decoder& d) {
    d.m.flushes = d.take("ftz");
    const Type type = d.take_type();
    d.m.from = d.take_type();
    d.operands({type, type, d.m.from});
    in_each_lane(d, [](In x) {
        const Type& by = x.m.from;
        return (by.is_real() ? to_real(x.c, by, x.m.flushes) >= 0 : (x.c & by.sign) == 0) ? x.a
                                                                                          : x.b;
    });
}

} // namespace

Forms comparison_forms() {
    static constexpr Form forms[] = {
        {"setp", decode_setp}, {"set", decode_set}, {"selp", decode_selp}, {"slct", decode_slct}};
    return forms;
}

} // namespace ferrocu::sim::ptx
