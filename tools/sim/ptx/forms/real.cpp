// Floating-point arithmetic.
#include "number.hpp"

#include <cmath>

namespace ferrocu::sim::ptx {
namespace {

double first(In x) {
    return to_real(x.a, x.m.type, x.m.flushes);
}

double second(In x) {
    return to_real(x.b, x.m.type, x.m.flushes);
}

/// In double precision a NaN among the inputs is passed on: the first of them in this order.
U64 or_nan_of(double result, std::initializer_list<U64> inputs) {
    if (!std::isnan(result)) [[likely]] {
        return std::bit_cast<U64>(result);
    }
    for (const U64 each : inputs) {
        if (std::isnan(as_double(each))) {
            return quieted(each);
        }
    }
    return invalid_double;
}

U64 rounded(In x, double result, std::initializer_list<U64> inputs) {
    return x.m.type.bits == 64 ? or_nan_of(result, inputs) : from_real(result, x.m);
}

U64 fused(In x) {
    const double c = to_real(x.c, x.m.type, x.m.flushes);
    if (x.m.type.bits == 64) {
        return or_nan_of(std::fma(first(x), second(x), c), {x.b, x.c, x.a});
    }
    // The product is exact. Rounding the sum twice in one direction is as good as once.
    const double product = first(x) * second(x);
    const double sum = product + c;
    const double part = sum - product;
    return from_real(x.m.rounding == Rounding::nearest
                         ? to_odd(sum, (product - (sum - part)) + (c - part))
                         : sum,
                     x.m);
}

[[gnu::always_inline]] inline void fuse_all(Warp& warp, const Instruction& instruction) {
    Lanes results;
    if (instruction.m.type.bits == 32) {
        for_all_lanes(warp, instruction, [&](unsigned lane, In x) {
            results[lane] = bits_of(__builtin_fmaf(as_single(x.a), as_single(x.b), as_single(x.c)));
        });
    } else {
        for_all_lanes(warp, instruction, [&](unsigned lane, In x) {
            results[lane] = or_nan_of(__builtin_fma(as_double(x.a), as_double(x.b), as_double(x.c)),
                                      {x.b, x.c, x.a});
        });
    }
    warp.set(instruction.results[0], results);
}

#ifdef __x86_64__
// Without the instruction, each lane is a call into the C library.
[[gnu::target("avx2,fma"), gnu::flatten]] void fuse_in_hardware(Warp& warp,
                                                                const Instruction& instruction) {
    fuse_all(warp, instruction);
}
#endif

Handler fastest_fusing() {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        return fuse_in_hardware;
    }
#endif
    return [](Warp& warp, const Instruction& instruction) { fuse_all(warp, instruction); };
}

/// Says whether the host's own arithmetic does it, with nothing before or after.
bool take_arithmetic(Decoder& d, std::size_t inputs) {
    take_rounding(d);
    take_alike(d, inputs);
    const Modifiers& m = d.m;
    return (m.type.is(Type::f, 32) || m.type.is(Type::f, 64)) && m.rounding == Rounding::nearest &&
           !m.flushes && !m.saturates;
}

template <class Operation>
void decode_binary(Decoder& d, Operation /*stateless*/) {
    if (!take_arithmetic(d, 2)) {
        in_each_element(
            d, [](In x) { return rounded(x, Operation()(first(x), second(x)), {x.b, x.a}); });
    } else if (d.m.type.bits == 32) {
        d.out.run =
            in_all_lanes([](In x) { return bits_of(Operation()(as_single(x.a), as_single(x.b))); });
    } else {
        d.out.run = in_all_lanes([](In x) {
            return or_nan_of(Operation()(as_double(x.a), as_double(x.b)), {x.b, x.a});
        });
    }
}

void decode_fused(Decoder& d) {
    if (take_arithmetic(d, 3)) {
        d.out.run = fastest_fusing();
    } else {
        in_each_element(d, [](In x) { return fused(x); });
    }
}

void decode_division(Decoder& d) {
    d.m.mode = d.take_one({"approx", "full"});
    take_arithmetic(d, 2);
    in_each_lane(d, [](In x) {
        // The approximate form multiplies by a reciprocal that has been flushed.
        const bool is_too_large = x.m.mode == 1 && std::fabs(second(x)) > 0x1p126;
        return rounded(
            x, is_too_large ? first(x) * std::copysign(0.0, second(x)) : first(x) / second(x),
            {x.a, x.b});
    });
}

/// An approximate form gives the nearest number here, which is within the error that it is allowed.
template <class Function>
void decode_function(Decoder& d, Function /*stateless*/) {
    const bool is_approximate = d.take("approx");
    take_arithmetic(d, 1);
    if (is_approximate && d.m.flushes && d.m.type.bits == 64) {
        // These read and write only the upper halves.
        return in_each_lane(d, [](In x) -> U64 {
            const auto flushed = [](double value) {
                return std::isnormal(value) || !std::isfinite(value) ? value
                                                                     : std::copysign(0.0, value);
            };
            const double result = flushed(Function()(flushed(as_double(x.a & ~low_bits(32)))));
            return (std::isnan(result) ? ~U64{0} >> 1U : std::bit_cast<U64>(result)) &
                   ~low_bits(32);
        });
    }
    in_each_element(d, [](In x) { return rounded(x, Function()(first(x)), {x.a}); });
}

U64 extreme(In x) {
    const bool takes_magnitudes = (x.m.option & 2U) != 0;
    const double a = takes_magnitudes ? std::fabs(first(x)) : first(x);
    const double b = takes_magnitudes ? std::fabs(second(x)) : second(x);
    if ((x.m.option & 1U) != 0 ? std::isunordered(a, b) : std::isnan(a) && std::isnan(b)) {
        return rounded(x, std::nan(""), {x.b});
    }
    const bool is_less = a < b || (a == b && std::signbit(a));
    const double chosen = std::isnan(a) || (!std::isnan(b) && is_less == (x.m.mode != 0)) ? b : a;
    return from_real(chosen, x.m) |
           (takes_magnitudes ? (x.a ^ x.b) & U64{1} << (x.m.type.bits - 1U) : 0);
}

void decode_real_extreme(Decoder& d) {
    d.m.mode = d.opcode == "max" ? 1 : 0;
    d.m.option = static_cast<std::uint8_t>((d.take("NaN") ? 1 : 0) |
                                           (d.take("xorsign") && d.take("abs") ? 2 : 0));
    take_arithmetic(d, 2);
    in_each_element(d, [](In x) { return extreme(x); });
}

U64 has_class(In x) {
    const double value = first(x);
    const bool is_subnormal =
        value != 0 && std::fabs(value) < (x.m.type.bits == 32 ? 0x1p-126 : 0x1p-1022);
    const bool answers[] = {false,
                            std::isfinite(value),
                            std::isinf(value),
                            !std::isnan(value),
                            std::isnan(value),
                            std::isfinite(value) && !is_subnormal,
                            is_subnormal};
    return answers[x.m.mode] ? 1 : 0;
}

} // namespace

U64 add_atomically(In x) {
    // Shared memory has no such instruction, and ptxas loops round an ordinary sum.
    if (x.m.type.bits == 64 && x.m.space != Space::shared &&
        std::isunordered(first(x), second(x))) {
        return std::isnan(second(x)) ? x.b : x.a;
    }
    return rounded(x, first(x) + second(x), {x.a, x.b});
}

Forms real_forms() {
    static constexpr Form forms[] = {
        {"add", [](Decoder& d) { decode_binary(d, [](auto a, auto b) { return a + b; }); }},
        {"sub", [](Decoder& d) { decode_binary(d, [](auto a, auto b) { return a - b; }); }},
        {"mul", [](Decoder& d) { decode_binary(d, [](auto a, auto b) { return a * b; }); }},
        {"fma", decode_fused},
        {"mad", decode_fused},
        {"div", decode_division},
        {"min", decode_real_extreme},
        {"max", decode_real_extreme},
        {"abs", [](Decoder& d) { decode_function(d, [](double a) { return std::fabs(a); }); }},
        {"neg", [](Decoder& d) { decode_function(d, [](double a) { return -a; }); }},
        {"rcp", [](Decoder& d) { decode_function(d, [](double a) { return 1 / a; }); }},
        {"sqrt", [](Decoder& d) { decode_function(d, [](double a) { return std::sqrt(a); }); }},
        {"rsqrt",
         [](Decoder& d) { decode_function(d, [](double a) { return 1 / std::sqrt(a); }); }},
        {"sin", [](Decoder& d) { decode_function(d, [](double a) { return std::sin(a); }); }},
        {"cos", [](Decoder& d) { decode_function(d, [](double a) { return std::cos(a); }); }},
        {"lg2", [](Decoder& d) { decode_function(d, [](double a) { return std::log2(a); }); }},
        {"ex2", [](Decoder& d) { decode_function(d, [](double a) { return std::exp2(a); }); }},
        {"tanh", [](Decoder& d) { decode_function(d, [](double a) { return std::tanh(a); }); }},
        {"copysign",
         [](Decoder& d) {
             take_alike(d, 2);
             d.out.run = in_all_lanes(
                 [](In x) { return (x.b & x.m.type.mask >> 1U) | (x.a & ~(x.m.type.mask >> 1U)); });
         }},
        {"testp",
         [](Decoder& d) {
             d.m.mode =
                 d.take_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
             take_alike(d, 1);
             d.out.run = [](Warp& warp, const Instruction& instruction) {
                 Mask answers = 0;
                 for_all_lanes(warp, instruction, [&](unsigned lane, In x) {
                     answers |= static_cast<Mask>(has_class(x)) << lane;
                 });
                 warp.set_predicate(instruction.results[0], answers);
             };
         }},
    };
    return forms;
}

} // namespace ferrocu::sim::ptx
