// Barriers, and the operations in which a warp's lanes meet.
#include "lanes.hpp"

#include <algorithm>

namespace ferrocu::sim::ptx {
namespace {

// Where a meeting's inputs are, after the three of its own.
constexpr std::size_t members_input = 4;
constexpr std::size_t vote_input = 5;

void offer_vote(Warp& warp, const Instruction& instruction) {
    warp.votes = (warp.votes & ~warp.active) |
                 (warp.predicate(instruction.inputs[vote_input]) & warp.active);
}

void run_meeting(Warp& warp, const Instruction& instruction) {
    const Lanes& values = warp.row(instruction.inputs[0]);
    const Lanes& members = warp.row(instruction.inputs[members_input]);
    for_lanes(warp.active, [&](unsigned lane) {
        warp.offered[lane] = values[lane] & instruction.m.type.mask;
        // The manual leaves open what a lane does that is not in its own mask. Here it is alone.
        const Mask own = Mask{1} << lane;
        warp.members[lane] = (members[lane] & own) != 0 ? static_cast<Mask>(members[lane]) : own;
    });
    offer_vote(warp, instruction);
    warp.meet();
}

/// The last operand is the members, and the others have been taken.
void set_meeting(Decoder& d, Handler finish) {
    expect(d.take("sync"));
    d.out.inputs[members_input] = d.input(d.operand(d.count() - 1), u32_type);
    d.out.is_control = true;
    d.out.run = run_meeting;
    d.out.finish = finish;
}

/// Sets the results to what `function` gives for each lane and the members that have not exited.
/// With `IsVote`, the first result is the predicate.
template <bool IsVote = false, class Function>
void finish_each(Warp& warp, const Instruction& instruction, const Function& function) {
    Lanes values{};
    Mask truths = 0;
    for_lanes(warp.active, [&](unsigned lane) {
        const auto [value, truth] = function(lane, warp.members[lane] & warp.live);
        values[lane] = value;
        truths |= Mask{truth} << lane;
    });
    warp.set(instruction.results[IsVote ? 1 : 0], values);
    warp.set_predicate(instruction.results[IsVote ? 0 : 1], truths);
}

using Answer = std::pair<U64, bool>;

void finish_shuffle(Warp& warp, const Instruction& instruction) {
    const Lanes& offsets = warp.row(instruction.inputs[1]);
    const Lanes& limits = warp.row(instruction.inputs[2]);
    finish_each(warp, instruction, [&](unsigned own, Mask) {
        const auto lane = static_cast<int>(own);
        const auto offset = static_cast<int>(offsets[own] & 31U);
        const auto segment = static_cast<int>(limits[own] >> 8U & 31U);
        const int bound = (lane & segment) | (static_cast<int>(limits[own] & 31U) & ~segment);
        const int sources[] = {lane - offset, lane + offset, lane ^ offset,
                               (lane & segment) | (offset & ~segment)};
        const int source = sources[instruction.m.mode - 1];
        const bool is_in_range = instruction.m.mode == 1 ? source >= bound : source <= bound;
        return Answer{warp.offered[is_in_range ? static_cast<std::size_t>(source) : own],
                      is_in_range};
    });
}

void decode_shuffle(Decoder& d) {
    d.m.mode = d.take_one({"up", "down", "bfly", "idx"});
    expect(d.m.mode != 0);
    d.m.type = d.take_type();
    d.operands({d.m.type, u32_type, u32_type, u32_type});
    set_meeting(d, finish_shuffle);
}

void decode_vote(Decoder& d) {
    d.m.mode = d.take_one({"all", "any", "uni", "ballot"});
    expect(d.m.mode != 0);
    d.take_type();
    d.operands({pred_type, u32_type});
    d.out.inputs[vote_input] = d.out.inputs[0];
    if (d.m.mode == 4) {
        std::swap(d.out.results[0], d.out.results[1]);
    }
    set_meeting(d, [](Warp& warp, const Instruction& instruction) {
        finish_each<true>(warp, instruction, [&](unsigned, Mask members) {
            const Mask votes = warp.votes & members;
            const bool answers[] = {votes == members, votes != 0, votes == members || votes == 0,
                                    false};
            return Answer{votes, answers[instruction.m.mode - 1]};
        });
    });
}

void decode_match(Decoder& d) {
    d.m.mode = d.take_one({"any", "all"});
    d.m.type = d.take_type();
    d.operands({d.m.type, u32_type});
    set_meeting(d, [](Warp& warp, const Instruction& instruction) {
        finish_each(warp, instruction, [&](unsigned own, Mask members) {
            Mask same = 0;
            for_lanes(members, [&](unsigned lane) {
                same |= Mask{warp.offered[lane] == warp.offered[own]} << lane;
            });
            return Answer{instruction.m.mode == 1 || same == members ? same : 0, same == members};
        });
    });
}

void decode_reduction(Decoder& d) {
    d.m.mode = d.take_one({"add", "min", "max", "and", "or", "xor"});
    d.m.type = d.take_type();
    expect(d.m.mode != 0 && !d.m.type.is_real());
    d.operands({d.m.type, u32_type});
    set_meeting(d, [](Warp& warp, const Instruction& instruction) {
        const Type& type = instruction.m.type;
        finish_each(warp, instruction, [&](unsigned own, Mask members) {
            U64 a = warp.offered[own];
            for_lanes(members & ~(Mask{1} << own), [&](unsigned lane) {
                const U64 b = warp.offered[lane];
                const bool is_less = type.rank(a) < type.rank(b);
                const U64 choices[] = {a + b, is_less ? a : b, is_less ? b : a,
                                       a & b, a | b,           a ^ b};
                a = choices[instruction.m.mode - 1];
            });
            return Answer{a, false};
        });
    });
}

void decode_election(Decoder& d) {
    d.operands({u32_type});
    set_meeting(d, [](Warp& warp, const Instruction& instruction) {
        finish_each(warp, instruction, [](unsigned own, Mask members) {
            const auto leader = static_cast<unsigned>(std::countr_zero(members));
            return Answer{leader, own == leader};
        });
    });
}

void run_barrier(Warp& warp, const Instruction& instruction) {
    const unsigned lane = warp.first_lane();
    offer_vote(warp, instruction);
    warp.arrive_at_barrier(static_cast<U32>(warp.row(instruction.inputs[0])[lane]),
                           static_cast<U32>(warp.row(instruction.inputs[1])[lane]) / warp_size);
}

void finish_counting(Warp& warp, const Instruction& instruction) {
    const Block& block = warp.block;
    if (instruction.m.mode == 1) {
        warp.set_all(instruction.results[0], block.votes);
    } else {
        const bool holds = instruction.m.mode == 2 ? block.votes == block.voters : block.votes != 0;
        warp.set_predicate(instruction.results[0], holds ? ~Mask{0} : 0);
    }
}

void decode_barrier(Decoder& d) {
    const Handler go_on = [](Warp&, const Instruction&) {};
    if (d.take("warp")) {
        return set_meeting(d, go_on);
    }
    d.take("cta");
    d.take("aligned");
    const auto kind = d.take_one({"sync", "arrive", "red"});
    expect(kind != 0);
    std::size_t first = 0;
    std::size_t end = d.count();
    d.out.finish = kind == 1 ? go_on : nullptr;
    if (kind == 3) {
        d.m.mode = d.take_one({"popc", "and", "or"});
        d.take_type();
        d.out.results[0] = Decoder::result(d.operand(first++));
        d.out.inputs[vote_input] = d.input(d.operand(--end), pred_type);
        d.out.finish = finish_counting;
    }
    d.out.inputs[0] = d.input(d.operand(first), u32_type);
    d.out.inputs[1] = first + 1 < end ? d.input(d.operand(first + 1), u32_type) : Slot();
    d.out.is_control = true;
    d.out.run = run_barrier;
}

void decode_active_mask(Decoder& d) {
    d.take_type();
    d.operands({});
    d.out.run = [](Warp& warp, const Instruction& instruction) {
        warp.set_all(instruction.results[0], warp.active);
    };
}

} // namespace

Forms collective_forms() {
    static constexpr Form forms[] = {
        {"shfl", decode_shuffle},    {"vote", decode_vote},
        {"match", decode_match},     {"redux", decode_reduction},
        {"elect", decode_election},  {"bar", decode_barrier},
        {"barrier", decode_barrier}, {"activemask", decode_active_mask}};
    return forms;
}

} // namespace ferrocu::sim::ptx
