// Barriers in memory, and asynchronous copies.
#include "lanes.hpp"

#include <algorithm>
#include <cstring>

namespace ferrocu::sim::ptx {
namespace {

/// The 64 bits of an mbarrier, whose layout is each implementation's own.
struct MemoryBarrier {
    void advance_if_met() {
        if (pending == 0 && bytes == 0) {
            pending = expected;
            phase ^= 1U;
        }
    }

    void arrive(U64 count) {
        pending = (pending - count) & low_bits(20);
        advance_if_met();
    }

    void expect_bytes(U64 count) { bytes = (bytes + count) & low_bits(23); }

    U64 pending : 20;
    U64 expected : 20;
    U64 bytes : 23;
    U64 phase : 1;
};

enum BarrierOperation : std::uint8_t {
    init = 1,
    arrive,
    arrive_drop,
    expect_tx,
    complete_tx,
    test_wait,
    try_wait
};

void run_on_barrier(Warp& warp, const Instruction& instruction) {
    const std::uint8_t operation = instruction.m.mode;
    const bool has_option = instruction.m.option != 0;
    const Touch touch = operation >= test_wait ? Touch::strong_read : Touch::update;
    const Warp::Located found = warp.locate(instruction, sizeof(MemoryBarrier), touch);
    Mask has_passed = 0;
    for_lanes(warp.active, [&](unsigned lane) {
        const U64 given = warp.row(instruction.inputs[0])[lane];
        MemoryBarrier barrier{};
        std::memcpy(&barrier, found.pointers[lane], sizeof barrier);
        if (operation >= test_wait) {
            const U64 phase = has_option ? given & 1U : std::bit_cast<MemoryBarrier>(given).phase;
            has_passed |= Mask{phase != barrier.phase} << lane;
            return;
        }
        warp.row(instruction.results[0])[lane] = std::bit_cast<U64>(barrier);
        if (operation == init) {
            barrier = {given & low_bits(20), given & low_bits(20), 0, 0};
        } else if (operation >= expect_tx) {
            barrier.expect_bytes(operation == expect_tx ? given : 0 - given);
            barrier.advance_if_met();
        } else {
            barrier.expect_bytes(has_option ? given : 0);
            const U64 count = has_option ? 1 : given;
            barrier.expected =
                (barrier.expected - (operation == arrive_drop ? count : 0)) & low_bits(20);
            barrier.arrive(count);
        }
        std::memcpy(found.pointers[lane], &barrier, sizeof barrier);
    });
    if (operation >= test_wait) {
        warp.set_predicate(instruction.results[0], has_passed);
    }
    warp.note(found, sizeof(MemoryBarrier), touch, operation >= test_wait ? 0 : warp.active);
}

void take_barrier(Decoder& d, std::size_t address) {
    d.take_space();
    d.take_order();
    d.take("b64");
    d.address(d.operand(address));
    d.out.inputs[0] =
        d.count() > address + 1 ? d.input(d.operand(address + 1), u64_type) : d.symbols.constant(1);
    d.out.run = run_on_barrier;
}

void decode_memory_barrier(Decoder& d) {
    if (d.take("inval")) {
        return decode_nothing(d);
    }
    d.m.mode = d.take_one(
        {"init", "arrive", "arrive_drop", "expect_tx", "complete_tx", "test_wait", "try_wait"});
    expect(d.m.mode != 0);
    d.m.option = d.take_one({"parity", "expect_tx"});
    d.take("noComplete");
    const bool has_result = d.operand(0).kind != Operand::Kind::address;
    d.out.results[0] = has_result ? Decoder::result(d.operand(0)) : sink;
    take_barrier(d, has_result ? 1 : 0);
}

void decode_arrival_of_copies(Decoder& decoder) {
    // The copies are done already. Without ".noinc" the barrier would first have expected one more.
    expect(decoder.take("arrive"));
    if (!decoder.take("noinc")) {
        return decode_nothing(decoder);
    }
    decoder.m.mode = arrive;
    take_barrier(decoder, 0);
}

/// The copy is made at once. What its source lacks is filled with zeros.
void run_copy(Warp& warp, const Instruction& instruction) {
    const unsigned size = instruction.m.count;
    const Warp::Located to = warp.locate(instruction, size, Touch::write);
    const Mask all = warp.active;
    const Mask ignored = warp.predicate(instruction.inputs[3]);
    Mask changed = 0;
    for_lanes(all, [&](unsigned lane) {
        const U64 from =
            warp.row(instruction.inputs[0])[lane] + warp.row(instruction.inputs[1])[lane];
        const U32 length =
            (ignored >> lane & 1U) != 0
                ? 0
                : std::min(size, static_cast<U32>(warp.row(instruction.inputs[2])[lane]));
        std::array<std::byte, 16> bytes{};
        warp.active = Mask{1} << lane;
        for (U32 done = 0, part = 0; done < length; done += part) {
            part = std::bit_floor(length - done);
            std::memcpy(
                &bytes.at(done),
                warp.locate_one(from + done, Space::global, part, Touch::read).pointers[lane],
                part);
        }
        changed |= Mask{std::memcmp(to.pointers[lane], bytes.data(), size) != 0} << lane;
        std::memcpy(to.pointers[lane], bytes.data(), size);
    });
    warp.active = all;
    warp.note(to, size, Touch::write, changed);
}

/// The inputs are the source, its offset, the size, and the barrier with its offset. `m.space` is
/// the destination's, and `mode` is set if there is a barrier.
void run_bulk_copy(Warp& warp, const Instruction& instruction) {
    constexpr unsigned piece = 16;
    const Space to_space = instruction.m.space;
    const Space from_space = to_space == Space::shared ? Space::global : Space::shared;
    for_lanes(warp.active, [&](unsigned lane) {
        warp.active = Mask{1} << lane;
        const auto input = [&](std::size_t index) {
            return warp.row(instruction.inputs[index])[lane];
        };
        const auto size = static_cast<U32>(input(2));
        for (U64 done = 0; done < size; done += piece) {
            const auto from =
                warp.locate_one(input(0) + input(1) + done, from_space, piece, Touch::read);
            const auto to =
                warp.locate_one(warp.row(instruction.base)[lane] + instruction.offset + done,
                                to_space, piece, Touch::write);
            const bool changes = std::memcmp(to.pointers[lane], from.pointers[lane], piece) != 0;
            std::memcpy(to.pointers[lane], from.pointers[lane], piece);
            warp.note(from, piece, Touch::read);
            warp.note(to, piece, Touch::write, changes ? warp.active : 0);
        }
        if (instruction.m.mode != 0) {
            const auto found = warp.locate_one(input(3) + input(4), Space::shared,
                                               sizeof(MemoryBarrier), Touch::update);
            MemoryBarrier barrier{};
            std::memcpy(&barrier, found.pointers[lane], sizeof barrier);
            barrier.expect_bytes(0 - U64{size});
            barrier.advance_if_met();
            std::memcpy(found.pointers[lane], &barrier, sizeof barrier);
            warp.note(found, sizeof barrier, Touch::update, warp.active);
        }
    });
}

/// libcu++ makes these of an ordinary `memcpy_async`. Those of tensors are not implemented.
void decode_bulk_copy(Decoder& d) {
    d.m.mode = d.take_one({"mbarrier::complete_tx::bytes"});
    expect(d.take("global") && (d.m.mode != 0 || d.take("bulk_group")));
    d.ignore({"L2::"});
    d.take_space();
    d.m.space = d.m.mode != 0 ? Space::shared : Space::global;
    const auto take_address = [&](std::size_t operand, std::size_t input) {
        d.address(d.operand(operand));
        d.out.inputs.at(input) = d.out.base;
        d.out.inputs.at(input + 1) = d.symbols.constant(d.out.offset);
    };
    take_address(1, 0);
    d.out.inputs[2] = d.input(d.operand(2), u32_type);
    if (d.m.mode != 0) {
        take_address(3, 3);
    }
    d.address(d.operand(0));
    d.out.run = run_bulk_copy;
}

void decode_copy(Decoder& d) {
    expect(d.take("async"));
    if (d.take_one({"commit_group", "wait_group", "wait_all"}) != 0) {
        return decode_nothing(d);
    }
    if (d.take("bulk")) {
        return decode_bulk_copy(d);
    }
    if (d.take("mbarrier")) {
        return decode_arrival_of_copies(d);
    }
    const bool has_policy = d.take("L2::cache_hint");
    expect(d.take_one({"ca", "cg"}) != 0 && d.take("global"));
    d.ignore({"L2::"});
    d.take_space();
    const U64 size = d.operand(2).value;
    expect(d.operand(2).kind == Operand::Kind::integer && (size == 4 || size == 8 || size == 16));
    d.m.count = static_cast<std::uint8_t>(size);
    d.address(d.operand(1));
    d.out.inputs = {d.out.base, d.symbols.constant(d.out.offset), d.symbols.constant(size)};
    if (d.count() > (has_policy ? 4U : 3U)) {
        const bool is_predicate = d.operand(3).bits == 1;
        d.out.inputs[is_predicate ? 3 : 2] =
            d.input(d.operand(3), is_predicate ? pred_type : u32_type);
    }
    d.address(d.operand(0));
    d.out.run = run_copy;
}

} // namespace

Forms asynchronous_forms() {
    static constexpr Form forms[] = {{"mbarrier", decode_memory_barrier}, {"cp", decode_copy}};
    return forms;
}

} // namespace ferrocu::sim::ptx
