// Reads a unit: its declarations in declarations.cpp, and its functions' bodies in bodies.cpp.
#pragma once

#include "lexer.hpp"

#include <tuple>
#include <unordered_map>

namespace ferrocu::sim::ptx {

class Parser {
public:
    explicit Parser(Unit& unit) : unit_(unit), in_(unit.text) {}

    void read_unit();

private:
    /// What comes before the names in a declaration.
    struct Prefix {
        Variable model;
        bool is_register = false;
        char family = 0; // 'b', 'u', 's' or 'f'
        std::size_t bits = 0;
        std::size_t elements = 1; // of a vector type
    };

    struct Scope {
        std::unordered_map<std::string_view, Operand> names;
        /// Registers such as %r<100>: the first, and how many there are.
        std::unordered_map<std::string_view, std::pair<Operand, std::size_t>> ranges;
        std::unordered_map<std::string_view, std::size_t> labels;
        std::size_t first_jump = 0;
        std::size_t frame_top = 0;
    };

    void read_header();
    Prefix read_prefix();
    Operand read_declarator(const Prefix& prefix);
    Operand add_registers(const Prefix& prefix, std::string_view name);
    void place_in_frame(Variable& variable);
    void read_initialiser(Variable& variable, const Prefix& prefix, std::size_t depth);
    void read_declaration(const Prefix& prefix);
    std::vector<Operand> read_parameters();
    void read_function(const Prefix& prefix, bool is_kernel);
    void read_tuning();

    void read_body();
    void read_location();
    void read_statement();
    void read_operands(Statement& statement);
    Operand read_operand(std::size_t depth);
    Operand read_term();
    Operand look_up(std::string_view name) const;
    void close_scope();

    Unit& unit_;
    Lexer in_;
    Function* function_ = nullptr;
    std::vector<Scope> scopes_;
    /// The statements that may name a label which has not been found yet.
    std::vector<std::size_t> jumps_;
    SourceLine source_, inlined_at_;
    std::map<std::tuple<U32, U32, U32>, SourceLine> outermost_;
};

} // namespace ferrocu::sim::ptx
