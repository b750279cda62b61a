#include "ptx.hpp"

#include <algorithm>
#include <charconv>
#include <climits>

namespace ferrocu::sim {
namespace {

void require_ptx(bool condition) {
    require(condition, CUDA_ERROR_INVALID_PTX);
}

/// Words and single punctuation marks, without comments and strings.
std::vector<std::string_view> tokenize(std::string_view text) {
    constexpr std::string_view separators = "(){}[],;/\" \t\r\n\f";
    std::vector<std::string_view> tokens;
    const auto skip_past = [&](std::string_view end, std::size_t from) {
        const auto at = text.find(end, from);
        text.remove_prefix(at == text.npos ? text.size() : at + end.size());
    };
    while (!text.empty()) {
        if (text.starts_with("//")) {
            skip_past("\n", 2);
        } else if (text.starts_with("/*")) {
            skip_past("*/", 2);
        } else if (text[0] == '"') {
            skip_past("\"", 1);
        } else {
            const auto token =
                text.substr(0, std::max(text.find_first_of(separators), std::size_t{1}));
            if (token.find_first_of(" \t\r\n\f") == token.npos) {
                tokens.push_back(token);
            }
            text.remove_prefix(token.size());
        }
    }
    return tokens;
}

/// The number that the text begins with.
int leading_number(std::string_view text) {
    int value = 0;
    const char* first = std::to_address(text.begin());
    require_ptx(std::from_chars(first, first + text.size(), value).ec == std::errc{});
    require_ptx(value >= 0 && value < 1 << 24);
    return value;
}

/// The size of a type such as .u32 or .f64; 0 for any other word.
std::size_t type_size(std::string_view word) {
    const bool is_type = word.size() > 2 && word[0] == '.' &&
                         std::string_view("busf").find(word[1]) != word.npos && word[2] >= '1' &&
                         word[2] <= '9';
    return is_type ? static_cast<std::size_t>(leading_number(word.substr(2))) / 8 : 0;
}

/// The first PTX version that has the architecture, as ptxas judges.
int first_version_with(int target) {
    constexpr std::pair<int, int> versions[] = {
        {50, 40},  {52, 41},  {53, 42},  {60, 50},  {70, 51}, {72, 61},
        {75, 63},  {80, 70},  {86, 71},  {87, 74},  {88, 73}, {89, 78},
        {100, 86}, {103, 88}, {110, 90}, {120, 87}, {121, 88}};
    int version = 0;
    for (const auto& [architecture, first] : versions) {
        version = architecture <= target ? first : version;
    }
    return version;
}

class Parser {
public:
    explicit Parser(std::string_view text) : tokens_(tokenize(text)) {}

    Ptx parse() {
        Ptx ptx;
        require_ptx(accept(".version"));
        const auto version = next();
        ptx.version =
            10 * leading_number(version) + leading_number(version.substr(version.find('.') + 1));
        require_ptx(accept(".target"));
        const auto target = next();
        ptx.target = leading_number(target.substr(target.find('_') + 1));
        // sm_90a is for that architecture alone, and sm_100f for the rest of its family too.
        const bool is_specific = target.ends_with('a');
        const bool is_family = target.ends_with('f');
        ptx.last_target = is_specific ? ptx.target : is_family ? ptx.target / 10 * 10 + 9 : INT_MAX;
        require_ptx(ptx.version >= std::max({first_version_with(ptx.target), is_specific ? 80 : 0,
                                             is_family ? 88 : 0}));
        const std::size_t most_parameters = ptx.version >= 81 && ptx.target >= 70 ? 32764 : 4352;
        while (at_ < tokens_.size()) {
            if (next() == ".entry") {
                const std::string name(next());
                ptx.entries[name] = entry();
                require_ptx(ptx.entries[name].parameter_bytes() <= most_parameters);
            }
        }
        return ptx;
    }

private:
    struct Variable {
        std::size_t size, alignment;
    };

    std::string_view peek() const {
        require_ptx(at_ < tokens_.size());
        return tokens_[at_];
    }

    std::string_view next() {
        const auto token = peek();
        ++at_;
        return token;
    }

    bool accept(std::string_view token) {
        const bool found = peek() == token;
        at_ += found ? 1 : 0;
        return found;
    }

    std::size_t next_number() { return static_cast<std::size_t>(leading_number(next())); }

    Variable variable() {
        std::size_t element = 0;
        std::size_t alignment = 1;
        while (peek().starts_with('.')) {
            const auto word = next();
            if (word != ".align") {
                element = std::max(element, type_size(word));
            } else if (const std::size_t value = next_number(); element == 0) {
                alignment = value; // after the type, it describes what a pointer points at
            }
        }
        require_ptx(element > 0);
        next(); // the name
        std::size_t size = element;
        while (accept("[")) {
            size *= peek() == "]" ? 0 : next_number();
            require_ptx(accept("]") && size < 1U << 24);
        }
        return {size, std::max(alignment, element)};
    }

    Entry entry() {
        Entry result;
        if (accept("(")) {
            while (!accept(")")) {
                require_ptx(accept(".param"));
                const auto [size, alignment] = variable();
                result.add_parameter(size, alignment);
                accept(",");
            }
        }
        while (!accept("{")) {
            const auto word = next();
            if (word == ";") { // a declaration with no body
                return result;
            }
            if (word == ".maxntid" || word == ".reqntid") {
                std::vector<std::size_t> sides{next_number()};
                while (accept(",")) {
                    sides.push_back(next_number());
                }
                sides.resize(3, 1);
                const std::size_t threads = sides[0] * sides[1] * sides[2];
                require_ptx(threads > 0);
                if (word == ".reqntid") {
                    result.required_block = sides;
                }
                result.max_threads = static_cast<int>(std::min(threads, std::size_t{1024}));
            }
        }
        for (int depth = 1; depth > 0;) {
            const auto word = next();
            depth += static_cast<int>(word == "{") - static_cast<int>(word == "}");
            if (word == ".shared") {
                result.static_shared += static_cast<int>(variable().size);
                require_ptx(result.static_shared <= 48 << 10);
            }
        }
        return result;
    }

    std::vector<std::string_view> tokens_;
    std::size_t at_ = 0;
};

} // namespace

Ptx parse_ptx(std::string_view text) {
    // Even in a comment.
    require_ptx(std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; }));
    return Parser(text).parse();
}

} // namespace ferrocu::sim
