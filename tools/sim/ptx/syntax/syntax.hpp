// PTX as it is written: declarations, and statements whose names have been resolved.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ferrocu::sim::ptx {

using U32 = std::uint32_t;
using U64 = std::uint64_t;
using I64 = std::int64_t;

constexpr U64 aligned_up(U64 value, U64 alignment) {
    return (value + alignment - 1) / alignment * alignment;
}

// The limits of what is read. Each is far above what compilers emit.
inline constexpr std::size_t longest_text = std::size_t{256} << 20;
inline constexpr std::size_t most_registers = 1 << 20; // in one function
inline constexpr std::size_t deepest_nesting = 64;     // of braces and brackets
inline constexpr std::size_t largest_variable = std::size_t{1} << 40;
inline constexpr std::size_t largest_stack = 512 << 10; // for one thread, as on hardware

struct SyntaxError {
    U32 line;
    std::string cause;
};

enum class Space : std::uint8_t { generic, global, constant, shared, local, parameter };

struct Function;
struct Variable;

struct Operand {
    enum class Kind : std::uint8_t {
        unknown,
        sink,
        reg,     // `value` is its number
        integer, // `value` has its bits, as it has for the next two
        single,
        real,
        name,    // of a variable or a function if either is set, and `value` is added to it
        label,   // `value` is the number of a statement
        address, // the one part, plus `value`
        vector,  // {a, b}
        pair,    // a|b
        list,    // (a, b)
    };

    Kind kind = Kind::unknown;
    bool is_negated = false;
    std::uint8_t bits = 0; // of a register; 1 for a predicate. One of 128 takes two numbers
    U64 value = 0;
    std::string_view name{};
    const Variable* variable = nullptr;
    const Function* function = nullptr;
    std::vector<Operand> parts{};
};

struct Variable {
    /// A place in the initial bytes that holds an address, or one byte of one.
    struct Pointer {
        std::size_t offset;
        std::size_t size;
        int shift;
        Operand target;
    };

    std::string_view name;
    Space space = Space::global;
    std::size_t size = 0;
    std::size_t alignment = 1;
    /// In its thread's frame, or among a kernel's parameters.
    std::size_t offset = 0;
    bool is_of_kernel = false;
    bool is_extern = false;
    bool is_visible = false;
    bool is_managed = false;
    /// The rest is zeros.
    std::vector<std::byte> initial;
    std::vector<Pointer> pointers;
};

struct SourceLine {
    U32 file = 0;
    U32 line = 0;
};

struct Statement {
    /// With its modifiers, as in "ld.global.u32".
    std::string_view opcode;
    Operand guard;
    std::vector<Operand> operands;
    U32 line = 0;
    SourceLine source;
    /// Where the outermost function has the call that this was inlined from.
    SourceLine inlined_at;
};

struct Unit;

struct Function {
    [[nodiscard]] std::size_t parameter_bytes() const {
        const Variable* last = parameters.empty() ? nullptr : parameters.back().variable;
        return last != nullptr ? last->offset + last->size : 0;
    }

    std::string_view name;
    const Unit* unit = nullptr;
    bool is_kernel = false;
    bool is_visible = false;
    bool has_body = false;
    /// Each is a variable's name or a register.
    std::vector<Operand> results, parameters;
    std::size_t max_threads = 1024;
    /// Three sides, or none if any block will do.
    std::vector<std::size_t> required_block;
    /// Likewise.
    std::vector<std::size_t> required_cluster;

    std::size_t registers = 0;
    std::size_t frame_size = 0;
    std::size_t frame_alignment = 16;
    /// Its parameters and local variables.
    std::deque<Variable> variables;
    std::vector<Statement> statements;
};

/// One file of PTX. All its names point into `text`.
struct Unit {
    /// Throws `SyntaxError`. An instruction is checked only when its kernel is launched.
    explicit Unit(std::string source);
    Unit(const Unit&) = delete;
    Unit& operator=(const Unit&) = delete;

    const std::string text;
    int version = 0;     // 87 for 8.7
    int target = 0;      // 90 for sm_90
    int last_target = 0; // the newest architecture that it compiles for
    std::deque<Variable> variables;
    std::deque<Function> functions;
    /// Without the variables that are declared inside functions.
    std::map<std::string_view, Operand> names;
    std::map<U32, std::string> files;
};

/// Units that are linked with each other.
struct Program {
    /// Throws `SyntaxError`.
    explicit Program(std::vector<std::string> texts);

    /// A function that has a body, or a variable that is not `extern`. Null if there is none.
    [[nodiscard]] const Operand* find(std::string_view name) const;

    /// The kernel first, and then all that it may call.
    [[nodiscard]] std::vector<const Function*> functions_of(const Function& kernel) const;

    /// The variables of that space which those functions name, each once.
    [[nodiscard]] static std::vector<const Variable*>
    variables_of(const std::vector<const Function*>& functions, Space space);

    [[nodiscard]] U64 address_of(const Function& function) const;
    /// Null unless the address is a function's.
    [[nodiscard]] const Function* function_at(U64 address) const;

    std::deque<Unit> units;
    /// The functions whose addresses are taken. Each one's place here makes its address.
    std::vector<const Function*> pointed_to;

private:
    void resolve(Operand& operand, const Unit& unit, bool takes_address);

    std::map<std::string_view, const Operand*> definitions_;
    std::map<const Function*, std::size_t> places_;
};

/// A name as the source has it, cut if it is very long.
[[nodiscard]] std::string demangle(std::string_view symbol);

} // namespace ferrocu::sim::ptx
