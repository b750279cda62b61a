#include "lexer.hpp"

#include <algorithm>
#include <bit>
#include <charconv>

namespace ferrocu::sim::ptx {
namespace {

bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

bool is_in_word(char c) {
    return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || c == '$' ||
           c == '%';
}

std::size_t word_length(std::string_view text) {
    const bool may_have_exponent =
        is_digit(text[0]) && (text.size() == 1 || text[0] != '0' || text[1] <= '9');
    std::size_t end = 1;
    for (; end < text.size(); ++end) {
        const char c = text[end];
        const bool is_exponents_sign =
            may_have_exponent && (c == '-' || c == '+') && (text[end - 1] | 0x20) == 'e';
        if (text.substr(end, 2) == "::") {
            ++end;
        } else if (!is_in_word(c) && (c != '.' || text[0] == '.') && !is_exponents_sign) {
            break;
        }
    }
    return end;
}

std::size_t string_length(std::string_view text) {
    std::size_t end = 1;
    while (end < text.size() && text[end] != '"') {
        end += text[end] == '\\' ? 2 : 1;
    }
    return std::min(end + 1, text.size());
}

template <class T, class... Base>
std::optional<T> read_whole(std::string_view text, Base... base) {
    T value{};
    const char* first = std::to_address(text.begin());
    const auto [end, error] = std::from_chars(first, first + text.size(), value, base...);
    return error == std::errc() && end == first + text.size() ? std::optional(value) : std::nullopt;
}

} // namespace

void Lexer::advance() {
    const auto length_to = [&](std::string_view end, std::size_t from) {
        const std::size_t at = rest_.find(end, from);
        return at == rest_.npos ? rest_.size() : at + end.size();
    };
    for (token_ = {}; token_.empty() && !rest_.empty();) {
        const char first = rest_[0];
        std::size_t length = 1;
        if (rest_.starts_with("//") || rest_.starts_with("/*")) {
            length = length_to(rest_[1] == '/' ? "\n" : "*/", 2);
        } else if (first > ' ') {
            length = first == '"'                        ? string_length(rest_)
                     : is_in_word(first) || first == '.' ? word_length(rest_)
                                                         : 1;
            token_ = rest_.substr(0, length);
        }
        if (token_.empty()) {
            line_ += static_cast<U32>(std::count(rest_.begin(), rest_.begin() + length, '\n'));
        }
        rest_.remove_prefix(length);
    }
}

std::string_view Lexer::next() {
    if (token_.empty()) {
        fail("the text ends too soon");
    }
    const std::string_view token = token_;
    advance();
    return token;
}

bool Lexer::accept(std::string_view token) {
    const bool is_there = token_ == token;
    if (is_there) {
        advance();
    }
    return is_there;
}

void Lexer::expect(std::string_view token) {
    if (!accept(token)) {
        fail("\"" + std::string(token) + "\" is missing");
    }
}

std::size_t Lexer::next_number(std::size_t largest) {
    const auto number = read_number(next());
    if (!number || number->kind != Operand::Kind::integer || number->value > largest) {
        fail("a whole number up to " + std::to_string(largest) + " is missing");
    }
    return number->value;
}

void Lexer::skip_past(std::string_view end) {
    for (std::size_t depth = 0;;) {
        const std::string_view token = next();
        if (depth == 0 && token == end) {
            return;
        }
        depth += token == "{" || token == "(" || token == "[" ? 1 : 0;
        depth -= depth != 0 && (token == "}" || token == ")" || token == "]") ? 1 : 0;
    }
}

std::string read_string(std::string_view token) {
    std::string text;
    for (std::size_t at = 1; at + 1 < token.size(); ++at) {
        const bool is_escaped = token[at] == '\\';
        const auto code =
            is_escaped ? read_whole<unsigned char>(token.substr(++at, 3), 8) : std::nullopt;
        text += code ? static_cast<char>(*code) : token[at];
        at += code ? 2 : 0;
    }
    return text;
}

bool is_name(std::string_view token) {
    return !token.empty() && is_in_word(token[0]) && !is_digit(token[0]);
}

std::optional<Operand> read_number(std::string_view token) {
    using enum Operand::Kind;
    if (token.empty() || !is_digit(token[0])) {
        return std::nullopt;
    }
    const auto as = [](Operand::Kind kind, std::optional<U64> value) {
        return value ? std::optional(Operand{.kind = kind, .value = *value}) : std::nullopt;
    };
    const int prefix = token.size() > 2 && token[0] == '0' ? token[1] | 0x20 : 0;
    if (prefix == 'f' || prefix == 'd') {
        return as(prefix == 'f' ? single : real, read_whole<U64>(token.substr(2), 16));
    }
    if (prefix != 'x' && token.find_first_of(".eE") != token.npos) {
        const auto value = read_whole<double>(token);
        return value ? as(real, std::bit_cast<U64>(*value)) : std::nullopt;
    }
    token.remove_suffix(token.ends_with('U') ? 1 : 0);
    return as(integer, prefix == 'x' || prefix == 'b'
                           ? read_whole<U64>(token.substr(2), prefix == 'x' ? 16 : 2)
                           : read_whole<U64>(token, token[0] == '0' ? 8 : 10));
}

} // namespace ferrocu::sim::ptx
