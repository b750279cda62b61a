#include "parser.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <climits>

namespace ferrocu::sim::ptx {
namespace {

/// The number that the text begins with, or 0.
int leading_number(std::string_view text) {
    int value = 0;
    const char* first = std::to_address(text.begin());
    std::from_chars(first, first + text.size(), value);
    return std::clamp(value, 0, 1 << 20);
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

std::optional<Space> space_named(std::string_view word) {
    constexpr std::pair<std::string_view, Space> spaces[] = {{".global", Space::global},
                                                             {".const", Space::constant},
                                                             {".shared", Space::shared},
                                                             {".local", Space::local},
                                                             {".param", Space::parameter}};
    for (const auto& [name, space] : spaces) {
        if (word == name) {
            return space;
        }
    }
    return std::nullopt;
}

/// The bits of a number, as an element of a variable.
U64 element_bits(const Operand& number, char family, std::size_t bits) {
    if (number.kind == Operand::Kind::integer && (family != 'f' || bits < 32)) {
        return number.value;
    }
    const double value = number.kind == Operand::Kind::real ? std::bit_cast<double>(number.value)
                         : number.kind == Operand::Kind::single
                             ? std::bit_cast<float>(static_cast<U32>(number.value))
                             : static_cast<double>(static_cast<I64>(number.value));
    const bool is_exact = number.kind == (bits == 64 ? Operand::Kind::real : Operand::Kind::single);
    return is_exact     ? number.value
           : bits == 64 ? std::bit_cast<U64>(value)
                        : std::bit_cast<U32>(static_cast<float>(value));
}

} // namespace

Unit::Unit(std::string source) : text(std::move(source)) {
    if (text.size() > longest_text) {
        throw SyntaxError{1, "it is longer than " + std::to_string(longest_text >> 20) + " MiB"};
    }
    // Even in a comment, as ptxas judges.
    if (const auto other = std::ranges::find_if(text, [](unsigned char c) { return c >= 0x80; });
        other != text.end()) {
        throw SyntaxError{1 + static_cast<U32>(std::count(text.begin(), other, '\n')),
                          "it is not ASCII"};
    }
    Parser(*this).read_unit();
}

void Parser::read_header() {
    in_.expect(".version");
    const std::string_view version = in_.next();
    unit_.version =
        10 * leading_number(version) + leading_number(version.substr(version.find('.') + 1));
    in_.expect(".target");
    const std::string_view target = in_.next();
    unit_.target = leading_number(target.substr(target.find('_') + 1));
    // sm_90a is for that architecture alone, and sm_100f for the rest of its family too.
    const bool is_specific = target.ends_with('a');
    const bool is_family = target.ends_with('f');
    unit_.last_target = is_specific ? unit_.target
                        : is_family ? unit_.target / 10 * 10 + 9
                                    : INT_MAX;
    if (unit_.target == 0 || unit_.version < std::max({first_version_with(unit_.target),
                                                       is_specific ? 80 : 0, is_family ? 88 : 0})) {
        in_.fail("its version does not have its target");
    }
    while (in_.accept(",")) {
        in_.next();
    }
    if (in_.accept(".address_size") && in_.next_number() != 64) {
        in_.fail("its addresses are not of 64 bits");
    }
}

void Parser::read_unit() {
    read_header();
    while (!in_.peek().empty()) {
        if (in_.accept(".file")) {
            const auto number = static_cast<U32>(in_.next_number());
            unit_.files[number] = read_string(in_.next());
            while (in_.accept(",")) {
                in_.next();
            }
        } else if (in_.accept(".section")) {
            in_.skip_past("{");
            in_.skip_past("}");
        } else if (in_.accept(".pragma")) {
            in_.skip_past(";");
        } else if (in_.accept(".alias")) {
            const std::string_view alias = in_.next();
            in_.expect(",");
            const Operand original = unit_.names[in_.next()];
            unit_.names[alias] = original;
            in_.expect(";");
        } else if (const Prefix prefix = read_prefix();
                   in_.peek() == ".entry" || in_.peek() == ".func") {
            read_function(prefix, in_.next() == ".entry");
        } else {
            read_declaration(prefix);
        }
    }
}

Parser::Prefix Parser::read_prefix() {
    Prefix prefix;
    Variable& model = prefix.model;
    while (in_.peek().starts_with('.') && in_.peek() != ".entry" && in_.peek() != ".func") {
        const std::string_view word = in_.next();
        // After a parameter's type, these describe what it points at.
        const bool is_own = prefix.bits == 0;
        if (const auto space = space_named(word)) {
            model.space = is_own ? *space : model.space;
        } else if (word == ".align") {
            const std::size_t alignment = in_.next_number();
            if (!std::has_single_bit(alignment)) {
                in_.fail("an alignment is no power of two");
            }
            model.alignment = is_own ? alignment : model.alignment;
        } else if (word == ".attribute") {
            in_.expect("(");
            model.is_managed = in_.peek() == ".managed";
            in_.skip_past(")");
        } else if (word == ".v2" || word == ".v4" || word == ".v8") {
            prefix.elements = static_cast<std::size_t>(word[2] - '0');
        } else if (word == ".pred" || word.ends_with("ref")) {
            prefix.bits = word == ".pred" ? 1 : 64;
        } else if (const std::size_t digits = word.find_first_of("123456789"); digits <= 3) {
            prefix.family = word[digits - 1];
            prefix.bits = static_cast<std::size_t>(leading_number(word.substr(digits))) *
                          (word.ends_with("x2") ? 2 : 1);
        } else {
            prefix.is_register |= word == ".reg";
            model.is_extern |= word == ".extern";
            model.is_visible |= word == ".visible" || word == ".weak" || word == ".common";
        }
    }
    return prefix;
}

Operand Parser::add_registers(const Prefix& prefix, std::string_view name) {
    Operand first{.kind = prefix.elements == 1 ? Operand::Kind::reg : Operand::Kind::unknown,
                  .bits = static_cast<std::uint8_t>(prefix.bits),
                  .value = function_->registers,
                  .name = name};
    std::size_t count = 1;
    if (in_.accept("<")) {
        count = in_.next_number(most_registers);
        in_.expect(">");
        scopes_.back().ranges[name] = {first, count};
    } else {
        scopes_.back().names[name] = first;
    }
    function_->registers += count * (prefix.bits == 128 ? 2 : 1);
    if (function_->registers > most_registers) {
        in_.fail("a function has over " + std::to_string(most_registers) + " registers");
    }
    return first;
}

void Parser::place_in_frame(Variable& variable) {
    // A gap keeps a short overrun of a local variable out of the next.
    const std::size_t gap = variable.space == Space::local ? 32 : 0;
    std::size_t& top = scopes_.back().frame_top;
    variable.offset = aligned_up(top + gap, variable.alignment);
    top = variable.offset + variable.size + gap;
    if (top > largest_stack || variable.alignment > largest_stack) {
        in_.fail("a function has over " + std::to_string(largest_stack >> 10) +
                 " KiB of variables");
    }
    function_->frame_size = std::max(function_->frame_size, top);
    function_->frame_alignment = std::max(function_->frame_alignment, variable.alignment);
}

Operand Parser::read_declarator(const Prefix& prefix) {
    const std::string_view name = in_.next();
    const bool is_in_frame =
        prefix.model.space == Space::local || prefix.model.space == Space::parameter;
    if (!is_name(name) || !std::has_single_bit(prefix.bits) || prefix.bits > 128 ||
        (prefix.bits < 8 && !prefix.is_register) ||
        (function_ == nullptr && (prefix.is_register || is_in_frame))) {
        in_.fail("a declaration lacks its name or its type, or is out of place");
    }
    if (prefix.is_register) {
        return add_registers(prefix, name);
    }
    Variable& variable =
        (is_in_frame ? function_->variables : unit_.variables).emplace_back(prefix.model);
    variable.name = name;
    variable.size = prefix.bits / 8 * prefix.elements;
    variable.alignment = std::max(variable.alignment, variable.size);
    while (in_.accept("[")) {
        variable.size *=
            in_.peek() == "]"
                ? 0
                : in_.next_number(largest_variable / std::max<std::size_t>(variable.size, 1));
        in_.expect("]");
    }
    if (in_.accept("=")) {
        read_initialiser(variable, prefix, 0);
        variable.size = std::max(variable.size, variable.initial.size());
    }
    if (is_in_frame) {
        place_in_frame(variable);
    }
    const Operand named{.kind = Operand::Kind::name, .name = name, .variable = &variable};
    if (function_ != nullptr) {
        scopes_.back().names[name] = named;
    } else if (!variable.is_extern || !unit_.names.contains(name)) {
        unit_.names[name] = named;
    }
    return named;
}

void Parser::read_initialiser(Variable& variable, const Prefix& prefix, std::size_t depth) {
    if (depth < deepest_nesting && in_.accept("{")) {
        do {
            read_initialiser(variable, prefix, depth + 1);
        } while (in_.accept(","));
        return in_.expect("}");
    }
    const auto read_address = [&] {
        const bool is_wrapped = in_.accept("generic") && in_.accept("(");
        Operand target = read_term();
        if (is_wrapped) {
            in_.expect(")");
            target.value += in_.accept("+") || in_.peek() == "-" ? read_term().value : 0;
        }
        return target;
    };
    const std::size_t size = prefix.bits / 8;
    Operand value = read_address();
    int shift = 0;
    // 0xFF00(x) is the second byte of x.
    if (value.kind == Operand::Kind::integer && in_.accept("(")) {
        shift = std::countr_zero(value.value) % 64;
        value = read_address();
        in_.expect(")");
    }
    U64 bits = 0;
    if (value.kind == Operand::Kind::name) {
        variable.pointers.push_back(
            {variable.initial.size(), std::min<std::size_t>(size, 8), shift, value});
    } else if (value.kind == Operand::Kind::unknown) {
        in_.fail("an initial value is not understood");
    } else {
        bits = element_bits(value, prefix.family, prefix.bits) >> shift;
    }
    for (std::size_t i = 0; i < size; ++i, bits >>= 8U) {
        variable.initial.push_back(static_cast<std::byte>(bits));
    }
}

void Parser::read_declaration(const Prefix& prefix) {
    do {
        read_declarator(prefix);
    } while (in_.accept(","));
    in_.expect(";");
}

std::vector<Operand> Parser::read_parameters() {
    std::vector<Operand> parameters;
    for (bool is_open = in_.accept("("); is_open && !in_.accept(")"); in_.accept(",")) {
        const Prefix prefix = read_prefix();
        if (prefix.is_register ? function_->is_kernel : prefix.model.space != Space::parameter) {
            in_.fail("a parameter lacks \".param\"");
        }
        parameters.push_back(read_declarator(prefix));
    }
    return parameters;
}

void Parser::read_tuning() {
    while (in_.peek().starts_with('.')) {
        const std::string_view word = in_.peek();
        if (word == ".pragma") {
            in_.skip_past(";");
            continue;
        }
        // Anything else begins the next declaration.
        if (!word.starts_with(".m") && !word.starts_with(".req") && !word.starts_with(".abi") &&
            word != ".noreturn" && word != ".explicitcluster" && word != ".blocksareclusters") {
            return;
        }
        in_.next();
        std::vector<std::size_t> sides;
        for (; read_number(in_.peek()); in_.accept(",")) {
            sides.push_back(in_.next_number(1 << 20));
        }
        sides.resize(3, 1);
        if (word == ".maxntid" || word == ".reqntid") {
            function_->max_threads = std::min<std::size_t>(sides[0] * sides[1] * sides[2], 1024);
            function_->required_block = word == ".reqntid" ? sides : function_->required_block;
        }
        function_->required_cluster =
            word == ".reqnctapercluster" ? sides : function_->required_cluster;
        if (function_->max_threads == 0) {
            in_.fail("a block has no threads");
        }
    }
}

void Parser::read_function(const Prefix& prefix, bool is_kernel) {
    function_ = &unit_.functions.emplace_back();
    function_->unit = &unit_;
    function_->is_kernel = is_kernel;
    function_->is_visible = prefix.model.is_visible;
    scopes_.assign(1, {});
    read_prefix();
    if (!is_kernel) {
        function_->results = read_parameters();
    }
    function_->name = in_.next();
    function_->parameters = read_parameters();
    if (is_kernel) {
        for (Variable& each : function_->variables) {
            each.is_of_kernel = true;
        }
        function_->frame_size = scopes_.back().frame_top = 0;
        if (function_->parameter_bytes() >
            (unit_.version >= 81 && unit_.target >= 70 ? 32764U : 4352U)) {
            in_.fail("a kernel's parameters are too large");
        }
    }
    read_tuning();
    function_->has_body = in_.accept("{");
    if (function_->has_body) {
        read_body();
    } else {
        in_.accept(";");
    }
    if (function_->has_body || !unit_.names.contains(function_->name)) {
        unit_.names[function_->name] = {
            .kind = Operand::Kind::name, .name = function_->name, .function = function_};
    }
    function_ = nullptr;
    scopes_.clear();
}

} // namespace ferrocu::sim::ptx
