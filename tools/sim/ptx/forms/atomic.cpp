// Atomic operations, and barriers in memory.
#include "number.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace ferrocu::sim::ptx {
namespace {

/// Gives the old value. `function` gets that in `a`, and the operands in `b` and `c`.
template <class Word>
U64 update_word(std::byte* place, Inputs x, LaneFunction function, bool& has_changed) {
    const std::atomic_ref word(*reinterpret_cast<Word*>(place));
    Word old = word.load();
    Word fresh = 0;
    do {
        x.a = old;
        fresh = static_cast<Word>(function(x));
    } while (!word.compare_exchange_weak(old, fresh));
    has_changed |= fresh != old;
    return old;
}

void run_atomic(Warp& warp, const Instruction& instruction) {
    Modifiers m = instruction.m;
    const unsigned each = m.type.size();
    const Warp::Located found = warp.locate(instruction, each * m.count, Touch::update);
    const auto update = each == 2   ? update_word<std::uint16_t>
                        : each == 4 ? update_word<U32>
                                    : update_word<U64>;
    Mask changed = 0;
    for_lanes(warp.active, [&](unsigned lane) {
        // In global memory, but not in shared, a sum of singles flushes.
        m.flushes = m.type.is(Type::f, 32) && (found.in_shared >> lane & 1U) == 0;
        bool has_changed = false;
        for (std::size_t i = 0; i < m.count; ++i) {
            const Inputs x{m, 0, warp.row(instruction.inputs[i])[lane],
                           warp.row(instruction.inputs[1])[lane], 0};
            warp.row(instruction.results[i])[lane] =
                update(found.pointers[lane] + i * each, x, instruction.per_lane, has_changed);
        }
        changed |= Mask{has_changed} << lane;
    });
    warp.note(found, each * m.count, Touch::update, changed);
}

/// An exchange of 128 bits, with a comparison if `mode` is set. The last two inputs are the new
/// value.
void run_wide_exchange(Warp& warp, const Instruction& instruction) {
    const Warp::Located found = warp.locate(instruction, 16, Touch::update);
    Mask changed = 0;
    for_lanes(warp.active, [&](unsigned lane) {
        const auto input = [&](std::size_t first) {
            return std::array{warp.row(instruction.inputs[first])[lane],
                              warp.row(instruction.inputs[first + 1])[lane]};
        };
        std::array<U64, 2> old{};
        std::memcpy(old.data(), found.pointers[lane], sizeof old);
        const auto fresh = instruction.m.mode == 0 ? input(0) : old == input(0) ? input(2) : old;
        std::memcpy(found.pointers[lane], fresh.data(), sizeof fresh);
        warp.row(instruction.results[0])[lane] = old[0];
        warp.row(instruction.results[1])[lane] = old[1];
        changed |= Mask{fresh != old} << lane;
    });
    warp.note(found, 16, Touch::update, changed);
}

LaneFunction take_operation(Decoder& d) {
    static constexpr LaneFunction integers[] = {
        nullptr,
        [](In x) { return x.a + x.b; },
        [](In x) { return x.m.type.rank(x.a) < x.m.type.rank(x.b) ? x.a : x.b; },
        [](In x) { return x.m.type.rank(x.a) < x.m.type.rank(x.b) ? x.b : x.a; },
        [](In x) { return x.a & x.b; },
        [](In x) { return x.a | x.b; },
        [](In x) { return x.a ^ x.b; },
        [](In x) { return x.a >= (x.b & x.m.type.mask) ? 0 : x.a + 1; },
        [](In x) { return x.a == 0 || x.a > (x.b & x.m.type.mask) ? x.b : x.a - 1; },
        [](In x) { return x.b; },
        [](In x) { return x.a == (x.b & x.m.type.mask) ? x.c : x.a; }};
    const auto operation =
        d.take_one({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"});
    d.m.mode = operation == 10 ? 1 : 0;
    d.m.is_counting = operation < 9;
    expect(operation != 0 && (operation == 1 || !d.m.type.is_real()) &&
           (operation >= 9 || d.m.type.size() != 16));
    return d.m.type.is_real() ? [](In x) { return each_element(x, add_reals); }
                              : integers[operation];
}

void decode_atomic(Decoder& d) {
    Modifiers& m = d.m;
    const bool releases = d.take_one({"release", "acq_rel"}) != 0;
    d.take_space();
    d.take_order();
    d.take_vector();
    d.take("noftz");
    m.type = d.take_type();
    expect(m.type.size() >= 2);
    d.out.per_lane = take_operation(d);
    m.is_counting &= !releases;
    const bool is_wide = m.type.size() == 16;
    const std::size_t parts = is_wide ? 2 : m.count;
    std::size_t next = 0;
    d.out.results.fill(sink);
    if (d.opcode == "atom") {
        std::ranges::transform(Decoder::parts_of(d.operand(next++), parts), d.out.results.begin(),
                               Decoder::result);
    }
    d.address(d.operand(next++));
    expect(parts * (1U + m.mode) <= d.out.inputs.size());
    auto* input = d.out.inputs.data();
    for (std::size_t i = 0; i <= m.mode; ++i) {
        for (const Operand& each : Decoder::parts_of(d.operand(next++), parts)) {
            *input++ = d.input(each, m.type);
        }
    }
    d.out.run = is_wide ? run_wide_exchange : run_atomic;
}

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

} // namespace

void decode_arrival_of_copies(Decoder& decoder) {
    // The copies are done already. Without ".noinc" the barrier would first have expected one more.
    expect(decoder.take("arrive"));
    if (!decoder.take("noinc")) {
        return decode_nothing(decoder);
    }
    decoder.m.mode = arrive;
    take_barrier(decoder, 0);
}

Forms atomic_forms() {
    static constexpr Form forms[] = {
        {"atom", decode_atomic}, {"red", decode_atomic}, {"mbarrier", decode_memory_barrier}};
    return forms;
}

} // namespace ferrocu::sim::ptx
