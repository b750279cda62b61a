// Making an instruction of a function of one lane's inputs.
#pragma once

#include "../decoder.hpp"
#include "../warp.hpp"

namespace ferrocu::sim::ptx {

using In = const Inputs&;

/// Calls `body` with each lane and its inputs, active or not.
template <class Body>
[[gnu::always_inline]] inline void for_all_lanes(const Warp& warp, const Instruction& instruction,
                                                 const Body& body) {
    const Modifiers m = instruction.m;
    const Lanes& a = warp.row(instruction.inputs[0]);
    const Lanes& b = warp.row(instruction.inputs[1]);
    const Lanes& c = warp.row(instruction.inputs[2]);
    const Lanes& d = warp.row(instruction.inputs[3]);
    for (unsigned lane = 0; lane < warp_size; ++lane) {
        body(lane, Inputs{m, a[lane], b[lane], c[lane], d[lane]});
    }
}

/// For a common form that is cheap and cannot trap. The compiler can vectorise it.
template <class Function>
Handler in_all_lanes(Function /*stateless*/) {
    return [](Warp& warp, const Instruction& instruction) {
        Lanes results;
        for_all_lanes(warp, instruction,
                      [&](unsigned lane, In x) { results[lane] = Function()(x); });
        warp.set(instruction.results[0], results);
    };
}

/// For any other. It is called for one active lane at a time, in the instruction's rounding mode.
void in_each_lane(Decoder& decoder, LaneFunction function);

/// Applies a function to each element of a packed type.
template <class Function>
U64 each_element(In x, const Function& function) {
    U64 result = 0;
    for (unsigned at = 0; at < x.m.type.bits * x.m.type.count; at += x.m.type.bits) {
        result |= (function(Inputs{x.m, x.a >> at, x.b >> at, x.c >> at, x.d}) & x.m.type.mask)
                  << at;
    }
    return result;
}

template <class Function>
void in_each_element(Decoder& decoder, Function /*stateless*/) {
    in_each_lane(decoder, [](In x) { return each_element(x, Function()); });
}

/// Takes the type, and as many inputs of it as the statement has.
void take_alike(Decoder& decoder, std::size_t inputs);

/// For an instruction that has nothing to do on the simulator.
void decode_nothing(Decoder& decoder);

} // namespace ferrocu::sim::ptx
