// Turning a statement into an instruction, by the table of forms.
#pragma once

#include "code.hpp"

#include <initializer_list>

namespace ferrocu::sim::ptx {

/// Thrown for a statement that the interpreter does not implement.
struct Unsupported {};

inline void expect(bool is_supported) {
    if (!is_supported) {
        throw Unsupported();
    }
}

/// What the functions of one kernel share while they are decoded.
struct Symbols {
    Slot constant(U64 value);
    Slot special(std::string_view name);

    DecodedKernel& kernel;
    Addresses addresses;
    std::map<U64, U32> constants{{0, 0}};
    std::map<std::string_view, U32> specials{};
};

/// A form takes the modifiers that it knows. A statement with any left over is not supported.
class Decoder {
public:
    Decoder(Symbols& shared, Code& function, const Statement& given);

    /// Throws `Unsupported`.
    Instruction decode();

    bool take(std::string_view modifier);

    /// The place in the list of the one that is there, from 1; or else 0.
    std::uint8_t take_one(std::initializer_list<std::string_view> modifiers);

    /// Takes all those that start with any of these.
    void ignore(std::initializer_list<std::string_view> starts);

    /// The first that is left.
    Type take_type();

    /// Sets `m.space`.
    void take_space();

    /// Sets `m.is_strong`, and takes the scope and the hints for caches.
    void take_order();

    /// Sets `m.count` from ".v2" and the like.
    void take_vector();

    [[nodiscard]] std::size_t count() const { return statement.operands.size(); }
    [[nodiscard]] const Operand& operand(std::size_t index) const;

    Slot input(const Operand& given, const Type& type);
    static Slot result(const Operand& given);

    /// The first operand is the result, or two with "|" between, and the rest have these types.
    void operands(std::initializer_list<Type> types);

    /// The parts of a vector, the halves of a 128-bit register, or else the operand itself.
    static std::vector<Operand> parts_of(const Operand& given, std::size_t count);

    /// Sets `base` and `offset` to an operand in brackets, or to the address of a variable.
    void address(const Operand& given);

    Symbols& symbols;
    Code& code;
    const Statement& statement;
    std::string_view opcode;
    Instruction out;
    Modifiers& m = out.m;

private:
    std::vector<std::string_view> modifiers_;
};

struct Form {
    std::string_view opcode;
    void (*decode)(Decoder&);
};

using Forms = std::span<const Form>;

// The table, by family. The first is for the statements that have a floating-point type.
Forms real_forms();
Forms integer_forms();
Forms bit_forms();
Forms comparison_forms();
Forms conversion_forms();
Forms memory_forms();
Forms atomic_forms();
Forms asynchronous_forms();
Forms control_forms();
Forms collective_forms();

/// The device's `printf` and the like, by the names that PTX calls them. Null for any other name.
Handler system_call(std::string_view name, const Call& call);

/// What a thread is told of itself.
struct Position {
    const DecodedKernel& kernel;
    const Launch& launch;
    U64 block;
    U32 thread;
};

/// Null if there is none of that name.
SpecialRegister special_register(std::string_view name);

/// The part of shared memory that cooperative groups keep for themselves.
inline constexpr SharedVariable reserved_shared{"the reserved memory", 64, 960};

} // namespace ferrocu::sim::ptx
