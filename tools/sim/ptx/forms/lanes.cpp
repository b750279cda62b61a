#include "lanes.hpp"

#include <cfenv>

namespace ferrocu::sim::ptx {

void in_each_lane(Decoder& decoder, LaneFunction function) {
    decoder.out.per_lane = function;
    decoder.out.run = [](Warp& warp, const Instruction& instruction) {
        constexpr int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD, FE_TONEAREST};
        const int mode = modes[static_cast<std::size_t>(instruction.m.rounding)];
        if (mode != FE_TONEAREST) {
            std::fesetround(mode);
        }
        Lanes& results = warp.row(instruction.results[0]);
        for_all_lanes(warp, instruction, [&](unsigned lane, In x) {
            if ((warp.active >> lane & 1U) != 0) {
                results[lane] = instruction.per_lane(x);
            }
        });
        if (mode != FE_TONEAREST) {
            std::fesetround(FE_TONEAREST);
        }
    };
}

void take_alike(Decoder& decoder, std::size_t inputs) {
    const Type type = decoder.m.type = decoder.take_type();
    if (inputs == 1) {
        decoder.operands({type});
    } else if (inputs == 2) {
        decoder.operands({type, type});
    } else {
        decoder.operands({type, type, type});
    }
}

} // namespace ferrocu::sim::ptx
