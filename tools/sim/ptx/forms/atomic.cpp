// Atomic operations.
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
        m.space = (found.in_shared >> lane & 1U) != 0 ? Space::shared : Space::global;
        // In global memory, but not in shared, a sum of singles flushes.
        m.flushes = m.type.is(Type::f, 32) && m.space == Space::global;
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

/// An exchange of 128 bits, with a comparison if it `is_swap`. The last two inputs are the new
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
        const auto fresh = !instruction.m.is_swap ? input(0) : old == input(0) ? input(2) : old;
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
    d.m.is_swap = operation == 10;
    d.m.is_counting = operation < 9;
    expect(operation != 0 && (operation == 1 || !d.m.type.is_real()) &&
           (operation >= 9 || d.m.type.size() != 16));
    return d.m.type.is_real() ? [](In x) { return each_element(x, add_atomically); }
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
    const std::size_t operands = m.is_swap ? 2 : 1;
    expect(parts * operands <= d.out.inputs.size());
    auto* input = d.out.inputs.data();
    for (std::size_t i = 0; i < operands; ++i) {
        for (const Operand& each : Decoder::parts_of(d.operand(next++), parts)) {
            *input++ = d.input(each, m.type);
        }
    }
    d.out.run = is_wide ? run_wide_exchange : run_atomic;
}

} // namespace

Forms atomic_forms() {
    static constexpr Form forms[] = {{"atom", decode_atomic}, {"red", decode_atomic}};
    return forms;
}

} // namespace ferrocu::sim::ptx
