// Decoded instructions and functions.
#pragma once

#include "interpreter.hpp"

#include <bit>

namespace ferrocu::sim::ptx {

inline constexpr unsigned warp_size = 32;

/// One bit for each lane of a warp.
using Mask = U32;

/// One register in each lane. The bits above a value's type mean nothing, so every reader cuts them
/// off. A predicate is a `Mask` in the first lane.
using Lanes = std::array<U64, warp_size>;

template <class Body>
void for_lanes(Mask lanes, const Body& body) {
    for (; lanes != 0; lanes &= lanes - 1) {
        body(static_cast<unsigned>(std::countr_zero(lanes)));
    }
}

constexpr U64 low_bits(U64 count) {
    return count >= 64 ? ~U64{0} : (U64{1} << count) - 1;
}

// Generic addresses of the spaces that are not global. No host address is as high.
inline constexpr unsigned window_shift = 56;
inline constexpr U64 shared_window = U64{1} << window_shift;
inline constexpr U64 local_window = U64{2} << window_shift;
inline constexpr U64 parameter_window = U64{3} << window_shift;

struct Type {
    enum Family : std::uint8_t { none, pred, b, u, s, f, bf, tf, e4m3, e5m2 };

    constexpr Type() = default;
    constexpr Type(Family kind, unsigned width, unsigned elements = 1)
        : mask(low_bits(width)), sign(kind == s ? U64{1} << (width - 1) : 0), family(kind),
          bits(static_cast<std::uint8_t>(width)), count(static_cast<std::uint8_t>(elements)) {}

    /// An integer of this type in 64 bits.
    [[nodiscard]] constexpr U64 widen(U64 value) const { return ((value & mask) ^ sign) - sign; }

    /// The same, as an unsigned number that compares as the integer does.
    [[nodiscard]] constexpr U64 rank(U64 value) const { return (value & mask) ^ sign; }

    [[nodiscard]] constexpr bool is_real() const { return family >= f; }
    [[nodiscard]] constexpr bool is(Family kind, unsigned width) const {
        return family == kind && bits == width && count == 1;
    }
    [[nodiscard]] constexpr unsigned size() const { return bits * count / 8U; }

    U64 mask = 0;
    U64 sign = 0;
    Family family = none;
    /// Of one element. A packed type, such as f16x2, has more than one.
    std::uint8_t bits = 0;
    std::uint8_t count = 1;
};

inline constexpr Type pred_type{Type::pred, 1};
inline constexpr Type u32_type{Type::u, 32};
inline constexpr Type s32_type{Type::s, 32};
inline constexpr Type u64_type{Type::u, 64};
inline constexpr Type f32_type{Type::f, 32};

enum class Rounding : std::uint8_t { nearest, zero, down, up, away };

struct Modifiers {
    Type type;
    /// The source's, where that differs.
    Type from;
    Rounding rounding = Rounding::nearest;
    bool flushes = false;
    bool saturates = false;
    bool is_relu = false;
    bool stays_finite = false;
    /// Their meanings are the form's own.
    std::uint8_t mode = 0;
    std::uint8_t option = 0;
    Space space = Space::generic;
    bool is_strong = false;
    /// An atomic that only counts, with no order of its own.
    bool is_counting = false;
    bool is_swap = false;
    /// Of a vector operand.
    std::uint8_t count = 1;
};

/// What one lane gives to an instruction.
struct Inputs {
    const Modifiers& m;
    U64 a, b, c, d;
};

/// A row of the frame's registers, of the kernel's constants, or of the warp's special registers.
struct Slot {
    enum Bank : U32 { frame, constants, specials };

    U32 bank : 2 = constants;
    U32 is_negated : 1 = 0;
    U32 row : 29 = 0;
};

/// Each frame starts with these rows.
inline constexpr Slot frame_pointer{Slot::frame, 0, 0};
inline constexpr Slot sink{Slot::frame, 0, 1};
inline constexpr U32 first_register = 2;

/// The first constant is 0, and as a predicate it is false.
inline constexpr Slot always{Slot::constants, 1, 0};

class Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&);
using LaneFunction = U64 (*)(const Inputs&);

struct Instruction {
    Handler run = nullptr;
    /// For a form whose lanes meet: what each does once they have.
    Handler finish = nullptr;
    LaneFunction per_lane = nullptr;
    Slot guard = always;
    /// It may change where its lanes go next.
    bool is_control = false;
    std::array<Slot, 8> results{sink, sink};
    std::array<Slot, 8> inputs{};
    /// An address is `(base & base_mask) + offset`. A jump or a call has its number in `offset`.
    Slot base;
    U64 base_mask = ~U64{0};
    U64 offset = 0;
    Modifiers m;
    const Statement* source = nullptr;
};

/// An argument or a result: in the frame, or else in a slot.
struct Passed {
    const Variable* variable = nullptr;
    Slot slot;
};

struct Call {
    /// Null if it is found by its address.
    const Function* function = nullptr;
    std::vector<Passed> results, arguments;
};

struct Code {
    const Function* function = nullptr;
    std::vector<Instruction> instructions;
    std::vector<Call> calls;
    std::vector<std::vector<U32>> jump_tables;
    std::vector<Passed> results, parameters;
    /// The parts of its frame that a pointer may reach.
    std::vector<const Variable*> addressed;
    /// The registers of calls that have returned.
    mutable std::vector<std::vector<Lanes>> spare_registers;
    mutable std::size_t made_registers = 0;
};

struct Position;
using SpecialRegister = U64 (*)(const Position&);

struct SharedVariable {
    std::string_view name;
    U32 offset;
    U32 size;
};

class DecodedKernel final : public Kernel {
public:
    DecodedKernel(const Program& linked, const Function& kernel, const Addresses& addresses);

    std::unique_ptr<Run> start(Launch launch, Machine& machine) const override;

    const Program& program;
    const Function& entry;
    std::map<const Function*, Code> codes;
    std::vector<Lanes> constants{Lanes()};
    std::vector<SpecialRegister> specials;
    /// The last is the dynamic memory, whose size each launch gives.
    std::vector<SharedVariable> shared;
};

/// "kernel.cu:12", or the line of the PTX if it has no such information.
[[nodiscard]] std::string line_of(const Function& function, const Statement& statement);

} // namespace ferrocu::sim::ptx
