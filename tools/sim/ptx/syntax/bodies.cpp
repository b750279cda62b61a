#include "parser.hpp"

#include <charconv>

namespace ferrocu::sim::ptx {

void Parser::read_body() {
    source_ = inlined_at_ = {};
    jumps_.clear();
    outermost_.clear();
    while (!scopes_.empty()) {
        if (in_.accept("{")) {
            if (scopes_.size() == deepest_nesting) {
                in_.fail("braces are nested over " + std::to_string(deepest_nesting) + " deep");
            }
            const std::size_t top = scopes_.back().frame_top;
            scopes_.push_back({{}, {}, {}, jumps_.size(), top});
        } else if (in_.accept("}")) {
            close_scope();
        } else if (in_.accept(".loc")) {
            read_location();
        } else if (in_.accept(".pragma") || in_.accept(".callprototype") ||
                   in_.accept(".calltargets")) {
            in_.skip_past(";");
        } else if (in_.peek().starts_with('.') && in_.peek() != ".branchtargets") {
            read_declaration(read_prefix());
        } else if (!in_.accept(";")) {
            read_statement();
        }
    }
}

void Parser::close_scope() {
    const Scope& scope = scopes_.back();
    for (std::size_t i = scope.first_jump; i < jumps_.size() && !scope.labels.empty(); ++i) {
        for (Operand& operand : function_->statements[jumps_[i]].operands) {
            if (const auto label = scope.labels.find(operand.name);
                operand.kind == Operand::Kind::name && label != scope.labels.end()) {
                operand = {.kind = Operand::Kind::label, .value = label->second};
            }
        }
    }
    scopes_.pop_back();
}

void Parser::read_location() {
    const auto read_position = [&] {
        const auto file = static_cast<U32>(in_.next_number(UINT32_MAX));
        const auto line = static_cast<U32>(in_.next_number(UINT32_MAX));
        return std::tuple(file, line, static_cast<U32>(in_.next_number(UINT32_MAX)));
    };
    const auto position = read_position();
    source_ = {std::get<0>(position), std::get<1>(position)};
    inlined_at_ = {};
    while (in_.accept(",")) {
        if (in_.next() != "inlined_at") {
            read_term();
            continue;
        }
        const auto caller = read_position();
        const SourceLine further = outermost_[caller];
        inlined_at_ =
            further.line != 0 ? further : SourceLine{std::get<0>(caller), std::get<1>(caller)};
    }
    outermost_[position] = inlined_at_;
}

void Parser::read_statement() {
    Statement statement{.opcode = {},
                        .guard = {},
                        .operands = {},
                        .line = in_.line(),
                        .source = source_,
                        .inlined_at = inlined_at_};
    if (in_.accept("@")) {
        statement.guard = read_operand(deepest_nesting);
        if (statement.guard.kind != Operand::Kind::reg) {
            in_.fail("a guard is no register");
        }
    }
    statement.opcode = in_.next();
    if (!is_name(statement.opcode) && statement.opcode != ".branchtargets") {
        in_.fail("an instruction is missing");
    }
    if (in_.accept(":")) {
        scopes_.back().labels[statement.opcode] = function_->statements.size();
        return;
    }
    read_operands(statement);
    if (statement.opcode.starts_with("br") || statement.opcode == ".branchtargets") {
        jumps_.push_back(function_->statements.size());
    }
    function_->statements.push_back(std::move(statement));
}

void Parser::read_operands(Statement& statement) {
    if (in_.accept(";")) {
        return;
    }
    do {
        statement.operands.push_back(read_operand(0));
    } while (in_.accept(","));
    if (!in_.accept(";")) {
        // What is not understood spoils only the kernels that reach it.
        statement.operands.assign(1, {});
        in_.skip_past(";");
    }
}

Operand Parser::read_operand(std::size_t depth) {
    using enum Operand::Kind;
    const std::string_view open = in_.peek();
    if (depth < deepest_nesting && (open == "{" || open == "(" || open == "[")) {
        in_.next();
        const std::string_view close = open == "{" ? "}" : open == "(" ? ")" : "]";
        Operand group{.kind = open == "{" ? vector : open == "(" ? list : address};
        for (bool has_more = in_.peek() != close; has_more; has_more = in_.accept(",")) {
            group.parts.push_back(read_operand(depth + 1));
        }
        if (group.kind == address && (in_.accept("+") || in_.peek() == "-")) {
            const Operand offset = read_term();
            group.value = offset.value;
            group.kind = offset.kind == integer ? address : unknown;
        }
        if (!in_.accept(close)) {
            in_.skip_past(close);
            group.kind = unknown;
        }
        group.kind = group.kind == address && group.parts.size() != 1 ? unknown : group.kind;
        return group;
    }
    const bool is_negated = in_.accept("!");
    Operand first = read_term();
    first.is_negated = is_negated;
    if (!in_.accept("|")) {
        return first;
    }
    Operand both{.kind = pair};
    both.parts.push_back(std::move(first));
    both.parts.push_back(read_term());
    return both;
}

Operand Parser::read_term() {
    using enum Operand::Kind;
    const auto read_signed = [&] {
        const bool is_negative = in_.accept("-");
        Operand number = read_number(in_.peek()).value_or(Operand());
        if (number.kind != unknown) {
            in_.next();
        }
        if (is_negative) {
            number.value = number.kind == integer ? 0 - number.value : number.value ^ U64 {
                1
            } << (number.kind == single ? 31U : 63U);
        }
        return number;
    };
    Operand term = is_name(in_.peek()) ? look_up(in_.next()) : read_signed();
    while ((term.kind == name || term.kind == integer) && (in_.accept("+") || in_.peek() == "-")) {
        const Operand added = read_signed();
        term.value += added.value;
        term.kind = added.kind == integer ? term.kind : unknown;
    }
    return term;
}

Operand Parser::look_up(std::string_view name) const {
    if (name == "_" || name == "WARP_SZ") {
        return {.kind = name == "_" ? Operand::Kind::sink : Operand::Kind::integer, .value = 32};
    }
    const std::size_t stem = name.find_last_not_of("0123456789") + 1;
    std::size_t number = SIZE_MAX;
    const char* first = std::to_address(name.begin());
    std::from_chars(first + stem, first + name.size(), number);
    for (std::size_t depth = scopes_.size(); depth-- > 0;) {
        const Scope* scope = &scopes_[depth];
        if (const auto found = scope->names.find(name); found != scope->names.end()) {
            return found->second;
        }
        if (const auto range = scope->ranges.find(name.substr(0, stem));
            range != scope->ranges.end() && number < range->second.second) {
            Operand member = range->second.first;
            member.value += number * (member.bits == 128 ? 2 : 1);
            return member;
        }
    }
    return {.kind = Operand::Kind::name, .name = name};
}

} // namespace ferrocu::sim::ptx
