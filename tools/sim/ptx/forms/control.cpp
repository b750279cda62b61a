// Branches, calls and returns.
#include "lanes.hpp"

#include <algorithm>
#include <cstring>

namespace ferrocu::sim::ptx {
namespace {

/// Keeps the lanes whose value is the first one's. The rest run the instruction again later.
U64 agree_on(Warp& warp, Slot slot, U64 mask) {
    const Lanes& values = warp.row(slot);
    const U64 value = values[warp.first_lane()] & mask;
    Mask same = 0;
    for_lanes(warp.active,
              [&](unsigned lane) { same |= Mask{(values[lane] & mask) == value} << lane; });
    warp.narrow_to(same);
    return value;
}

void set_control(Decoder& d, Handler run) {
    d.take("uni");
    d.out.is_control = true;
    d.out.run = run;
}

U32 label_of(const Operand& operand) {
    expect(operand.kind == Operand::Kind::label);
    return static_cast<U32>(operand.value);
}

void decode_indexed_branch(Decoder& d) {
    expect(d.take("idx"));
    d.out.inputs[0] = d.input(d.operand(0), u32_type);
    d.out.offset = d.code.jump_tables.size();
    const auto& statements = d.code.function->statements;
    expect(label_of(d.operand(1)) < statements.size());
    std::ranges::transform(statements[label_of(d.operand(1))].operands,
                           std::back_inserter(d.code.jump_tables.emplace_back()), label_of);
    set_control(d, [](Warp& warp, const Instruction& instruction) {
        const std::vector<U32>& table = warp.path().frame->code.jump_tables[instruction.offset];
        const U64 index = agree_on(warp, instruction.inputs[0], low_bits(32));
        if (index >= table.size()) {
            warp.fault(Outcome::Kind::illegal_instruction, warp.first_lane(),
                       "a jump's index is past its table");
        }
        warp.jump(table[index]);
    });
}

/// Moves values between two frames of the active lanes.
void pass(Warp& warp, const std::vector<Passed>& from, Frame& source, const std::vector<Passed>& to,
          Frame& target) {
    for (std::size_t i = 0; i < std::min(from.size(), to.size()); ++i) {
        for_lanes(warp.active, [&](unsigned lane) {
            const auto given = warp.bytes_of(from[i], source, lane);
            const auto taken = warp.bytes_of(to[i], target, lane);
            std::memcpy(taken.data(), given.data(), std::min(given.size(), taken.size()));
        });
    }
}

void run_call(Warp& warp, const Instruction& instruction) {
    Frame& caller = *warp.path().frame;
    const Call& call = caller.code.calls[instruction.offset];
    const DecodedKernel& kernel = warp.grid.kernel;
    const auto called = kernel.codes.find(
        call.function != nullptr
            ? call.function
            : kernel.program.function_at(agree_on(warp, instruction.inputs[0], ~U64{0})));
    if (called == kernel.codes.end() || called->first->is_kernel) {
        warp.fault(Outcome::Kind::illegal_instruction, warp.first_lane(),
                   "it calls a pointer that is no device function's");
    }
    warp.enter(called->second);
    pass(warp, call.arguments, caller, called->second.parameters, *warp.path().frame);
}

void run_return(Warp& warp, const Instruction& /*instruction*/) {
    Frame& frame = *warp.path().frame;
    if (!frame.caller) {
        return warp.exit();
    }
    const Code& code = frame.caller->code;
    pass(warp, frame.code.results, frame, code.calls[code.instructions[frame.call].offset].results,
         *frame.caller);
    warp.leave();
}

void decode_call(Decoder& d) {
    Call call;
    const auto take_list = [&](const Operand& list, bool are_results) {
        std::vector<Passed> values;
        for (const Operand& each : list.parts) {
            const Variable* variable = each.variable;
            const bool is_in_frame = variable != nullptr && variable->space == Space::parameter &&
                                     !variable->is_of_kernel;
            values.push_back(
                is_in_frame
                    ? Passed{variable, sink}
                    : Passed{nullptr,
                             are_results ? Decoder::result(each)
                                         : d.input(each, Type(Type::b,
                                                              std::max<unsigned>(each.bits, 32)))});
        }
        return values;
    };
    std::size_t next = 0;
    if (d.operand(next).kind == Operand::Kind::list) {
        call.results = take_list(d.operand(next++), true);
    }
    const Operand& target = d.operand(next++);
    if (next < d.count() && d.operand(next).kind == Operand::Kind::list) {
        call.arguments = take_list(d.operand(next), false);
    }
    call.function = target.function;
    set_control(d, run_call);
    if (call.function == nullptr) {
        expect(target.kind == Operand::Kind::reg);
        d.out.inputs[0] = d.input(target, u64_type);
    } else if (!call.function->has_body) {
        d.out.is_control = false;
        d.out.run = system_call(target.name, call);
    }
    d.out.offset = d.code.calls.size();
    d.code.calls.push_back(std::move(call));
}

void decode_trap(Decoder& d) {
    d.out.run = [](Warp& warp, const Instruction&) {
        warp.fault(Outcome::Kind::trap, warp.first_lane(), "it traps");
    };
}

} // namespace

Forms control_forms() {
    static constexpr Form forms[] = {
        {"bra",
         [](Decoder& d) {
             d.out.offset = label_of(d.operand(0));
             set_control(d, [](Warp& warp, const Instruction& i) {
                 warp.jump(static_cast<U32>(i.offset));
             });
         }},
        {"brx", decode_indexed_branch},
        {".branchtargets", decode_nothing},
        {"call", decode_call},
        {"ret", [](Decoder& d) { set_control(d, run_return); }},
        {"exit",
         [](Decoder& d) { set_control(d, [](Warp& warp, const Instruction&) { warp.exit(); }); }},
        {"trap", decode_trap},
        {"brkpt", decode_trap},
        {"nanosleep", decode_nothing},
        {"pmevent", decode_nothing},
        {"setmaxnreg", decode_nothing},
        // A kernel starts only when those before it have ended.
        {"griddepcontrol", decode_nothing},
    };
    return forms;
}

} // namespace ferrocu::sim::ptx
