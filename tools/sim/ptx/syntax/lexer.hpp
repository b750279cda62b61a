// The words and marks of PTX, one at a time.
#pragma once

#include "syntax.hpp"

#include <optional>

namespace ferrocu::sim::ptx {

/// A word that starts with a dot ends at the next, so ".reg.b32" is two. Any other keeps its dots.
class Lexer {
public:
    explicit Lexer(std::string_view text) : rest_(text) { advance(); }

    /// Empty at the end of the text.
    [[nodiscard]] std::string_view peek() const { return token_; }
    [[nodiscard]] U32 line() const { return line_; }

    std::string_view next();
    bool accept(std::string_view token);
    void expect(std::string_view token);

    /// A whole number up to `largest`.
    std::size_t next_number(std::size_t largest = 1 << 24);

    /// Goes past the next `end` that is not inside brackets which open after here.
    void skip_past(std::string_view end);

    [[noreturn]] void fail(const std::string& cause) const { throw SyntaxError{line_, cause}; }

private:
    void advance();

    std::string_view rest_;
    std::string_view token_;
    U32 line_ = 1;
};

/// The text between the quotes, in which nvcc writes a byte that is not ASCII in octal.
[[nodiscard]] std::string read_string(std::string_view token);

[[nodiscard]] bool is_name(std::string_view token);

/// An integer in any base, or a real number in any of PTX's spellings.
[[nodiscard]] std::optional<Operand> read_number(std::string_view token);

} // namespace ferrocu::sim::ptx
