// Loads, stores and fences.
#include "lanes.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace ferrocu::sim::ptx {
namespace {

/// A strong access may meet the host's, or another process's.
template <class Word>
U64 load_word(std::byte* from, bool is_strong) {
    Word value = 0;
    if (is_strong) {
        return std::atomic_ref(*reinterpret_cast<Word*>(from)).load();
    }
    std::memcpy(&value, from, sizeof value);
    return value;
}

/// Says whether the bytes have changed.
template <class Word>
bool store_word(std::byte* to, U64 bits, bool is_strong) {
    const auto value = static_cast<Word>(bits);
    if (is_strong) {
        return std::atomic_ref(*reinterpret_cast<Word*>(to)).exchange(value) != value;
    }
    const bool changes = load_word<Word>(to, false) != value;
    std::memcpy(to, &value, sizeof value);
    return changes;
}

/// An argument or a result is in the frame at a known place, and needs no check.
Warp::Located locate_operand(Warp& warp, const Instruction& instruction, unsigned size,
                             Touch touch) {
    if (instruction.m.mode == 0) {
        return warp.locate(instruction, size, touch);
    }
    Warp::Located found;
    found.in_local = warp.active;
    const U64 offset = warp.row(frame_pointer)[0] + instruction.offset;
    for (unsigned lane = 0; lane < warp_size; ++lane) {
        found.pointers[lane] = warp.local(lane, offset);
    }
    return found;
}

template <class Word>
void run_load(Warp& warp, const Instruction& instruction) {
    const Modifiers m = instruction.m;
    const unsigned size = sizeof(Word) * m.count;
    const Touch touch = m.is_strong ? Touch::strong_read : Touch::read;
    const Warp::Located found = locate_operand(warp, instruction, size, touch);
    for (unsigned i = 0; i < m.count; ++i) {
        Lanes& results = warp.row(instruction.results[i]);
        for_lanes(warp.active, [&](unsigned lane) {
            results[lane] =
                m.type.widen(load_word<Word>(found.pointers[lane] + i * sizeof(Word), m.is_strong));
        });
    }
    warp.note(found, size, touch);
}

template <class Word>
void run_store(Warp& warp, const Instruction& instruction) {
    const Modifiers m = instruction.m;
    const unsigned size = sizeof(Word) * m.count;
    const Touch touch = m.is_strong ? Touch::strong_write : Touch::write;
    const Warp::Located found = locate_operand(warp, instruction, size, touch);
    Mask changed = 0;
    for (unsigned i = 0; i < m.count; ++i) {
        const Lanes& values = warp.row(instruction.inputs[i]);
        for_lanes(warp.active, [&](unsigned lane) {
            changed |= Mask{store_word<Word>(found.pointers[lane] + i * sizeof(Word), values[lane],
                                             m.is_strong)}
                       << lane;
        });
    }
    warp.note(found, size, touch, changed);
}

/// Every lane reads the same bytes of the kernel's parameters.
void run_load_parameter(Warp& warp, const Instruction& instruction) {
    const Type& type = instruction.m.type;
    for (std::size_t i = 0; i < instruction.m.count; ++i) {
        U64 value = 0;
        std::memcpy(&value, &warp.grid.launch.arguments[instruction.offset + i * type.size()],
                    type.size());
        warp.set_all(instruction.results.at(i), type.widen(value));
    }
}

/// Gives the operands that hold the data.
std::vector<Operand> take_access(Decoder& d, std::size_t address, std::size_t data) {
    Modifiers& m = d.m;
    d.take_space();
    d.take_order();
    d.take_vector();
    const Type type = d.take_type();
    expect(type.bits >= 8 && d.operand(address).kind == Operand::Kind::address);
    m.type = type.size() == 16 ? u64_type : Type(type.family, 8 * type.size());
    m.count = type.size() == 16 ? 2 : m.count;
    const Operand& place = d.operand(address);
    d.address(place);
    const Variable* variable = place.parts[0].variable;
    const U64 offset = place.value + place.parts[0].value;
    const U64 size = U64{m.type.size()} * m.count;
    const bool is_within = variable != nullptr && variable->space == Space::parameter &&
                           !m.is_strong && offset <= variable->size &&
                           size <= variable->size - offset;
    m.mode = is_within && !variable->is_of_kernel ? 1 : 0;
    if (is_within && variable->is_of_kernel && address == 1) {
        d.out.offset = variable->offset + offset;
        d.out.run = run_load_parameter;
    }
    return Decoder::parts_of(d.operand(data), m.count);
}

Handler for_size(const Type& type, const std::array<Handler, 4>& handlers) {
    return handlers.at(static_cast<std::size_t>(std::countr_zero(type.size())));
}

void decode_load(Decoder& d) {
    std::ranges::transform(take_access(d, 1, 0), d.out.results.begin(), Decoder::result);
    if (d.out.run == nullptr) {
        d.out.run = for_size(d.m.type, {run_load<std::uint8_t>, run_load<std::uint16_t>,
                                        run_load<U32>, run_load<U64>});
    }
}

void decode_store(Decoder& d) {
    std::ranges::transform(take_access(d, 0, 1), d.out.inputs.begin(),
                           [&](const Operand& each) { return d.input(each, d.m.type); });
    d.out.run = for_size(d.m.type, {run_store<std::uint8_t>, run_store<std::uint16_t>,
                                    run_store<U32>, run_store<U64>});
}

/// Every write is seen at once here, so only the race check needs to know.
void decode_fence(Decoder& d) {
    d.ignore({""});
    d.out.run = [](Warp& warp, const Instruction&) { warp.has_fenced = true; };
}

} // namespace

void decode_nothing(Decoder& decoder) {
    decoder.ignore({""});
    decoder.out.run = [](Warp&, const Instruction&) {};
}

Forms memory_forms() {
    static constexpr Form forms[] = {
        {"ld", decode_load},
        {"ldu", decode_load},
        {"st", decode_store},
        {"membar", decode_fence},
        {"fence", decode_fence},
        // There are no caches.
        {"prefetch", decode_nothing},
        {"prefetchu", decode_nothing},
        {"createpolicy", decode_nothing},
        {"applypriority", decode_nothing},
        {"discard", decode_nothing},
    };
    return forms;
}

} // namespace ferrocu::sim::ptx
