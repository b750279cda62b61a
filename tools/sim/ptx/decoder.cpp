#include "decoder.hpp"

#include <algorithm>
#include <unordered_map>

namespace ferrocu::sim::ptx {
namespace {

std::optional<Type> type_named(std::string_view name) {
    static const auto* const types = [] {
        auto* all = new std::map<std::string, Type, std::less<>>{
            {"pred", pred_type},           {"b128", {Type::b, 64, 2}},
            {"u16x2", {Type::u, 16, 2}},   {"s16x2", {Type::s, 16, 2}},
            {"f16", {Type::f, 16}},        {"f16x2", {Type::f, 16, 2}},
            {"bf16", {Type::bf, 16}},      {"bf16x2", {Type::bf, 16, 2}},
            {"tf32", {Type::tf, 32}},      {"f32", f32_type},
            {"f64", {Type::f, 64}},        {"e4m3x2", {Type::e4m3, 8, 2}},
            {"e5m2x2", {Type::e5m2, 8, 2}}};
        for (const unsigned bits : {8U, 16U, 32U, 64U}) {
            all->emplace("b" + std::to_string(bits), Type(Type::b, bits));
            all->emplace("u" + std::to_string(bits), Type(Type::u, bits));
            all->emplace("s" + std::to_string(bits), Type(Type::s, bits));
        }
        return all;
    }();
    const auto found = types->find(name);
    return found != types->end() ? std::optional(found->second) : std::nullopt;
}

const Form* form_for(std::string_view opcode, bool is_real) {
    using Table = std::unordered_map<std::string_view, const Form*>;
    static const auto* const tables = [] {
        auto* both = new std::array<Table, 2>;
        for (const Form& form : real_forms()) {
            (*both)[1].emplace(form.opcode, &form);
        }
        for (const Forms family :
             {integer_forms(), bit_forms(), comparison_forms(), conversion_forms(), memory_forms(),
              atomic_forms(), asynchronous_forms(), control_forms(), collective_forms()}) {
            for (const Form& form : family) {
                (*both)[0].emplace(form.opcode, &form);
                (*both)[1].emplace(form.opcode, &form);
            }
        }
        return both;
    }();
    const Table& table = (*tables)[is_real ? 1 : 0];
    const auto found = table.find(opcode);
    return found != table.end() ? found->second : nullptr;
}

U64 literal_bits(const Operand& given, const Type& type) {
    using enum Operand::Kind;
    if (type.family == Type::pred) {
        return given.value != 0 ? ~Mask{0} : 0;
    }
    if (given.kind == real && type.size() == 4) {
        return std::bit_cast<U32>(static_cast<float>(std::bit_cast<double>(given.value)));
    }
    if (given.kind == single && type.is(Type::f, 64)) {
        return std::bit_cast<U64>(double{std::bit_cast<float>(static_cast<U32>(given.value))});
    }
    return given.value;
}

bool is_in_frame(const Variable& variable) {
    return variable.space == Space::local ||
           (variable.space == Space::parameter && !variable.is_of_kernel);
}

} // namespace

Slot Symbols::constant(U64 value) {
    const auto [place, is_new] = constants.emplace(value, kernel.constants.size());
    if (is_new) {
        kernel.constants.emplace_back().fill(value);
    }
    return {Slot::constants, 0, place->second};
}

Slot Symbols::special(std::string_view name) {
    const SpecialRegister read = special_register(name);
    expect(read != nullptr);
    const auto [place, is_new] = specials.emplace(name, kernel.specials.size());
    if (is_new) {
        kernel.specials.push_back(read);
        if (name.starts_with("%reserved_smem")) {
            kernel.shared.insert(kernel.shared.begin(), reserved_shared);
        }
    }
    return {Slot::specials, 0, place->second};
}

Decoder::Decoder(Symbols& shared, Code& function, const Statement& given)
    : symbols(shared), code(function), statement(given),
      opcode(given.opcode.substr(0, given.opcode.find('.', 1))) {
    for (std::string_view rest = given.opcode.substr(opcode.size()); !rest.empty();) {
        modifiers_.push_back(rest.substr(1, rest.find('.', 1) - 1));
        rest.remove_prefix(1 + modifiers_.back().size());
    }
}

Instruction Decoder::decode() {
    const Form* form = form_for(opcode, std::ranges::any_of(modifiers_, [](std::string_view each) {
                                    return type_named(each).value_or(Type()).is_real();
                                }));
    expect(form != nullptr);
    out.source = &statement;
    if (statement.guard.kind == Operand::Kind::reg) {
        out.guard = input(statement.guard, pred_type);
    }
    form->decode(*this);
    expect(modifiers_.empty() && out.run != nullptr);
    return out;
}

bool Decoder::take(std::string_view modifier) {
    return std::erase(modifiers_, modifier) != 0;
}

std::uint8_t Decoder::take_one(std::initializer_list<std::string_view> modifiers) {
    const auto* found =
        std::ranges::find_if(modifiers, [&](std::string_view each) { return take(each); });
    return found != modifiers.end() ? static_cast<std::uint8_t>(found - modifiers.begin() + 1) : 0;
}

void Decoder::ignore(std::initializer_list<std::string_view> starts) {
    for (const std::string_view start : starts) {
        std::erase_if(modifiers_, [&](std::string_view each) { return each.starts_with(start); });
    }
}

Type Decoder::take_type() {
    for (auto each = modifiers_.begin(); each != modifiers_.end(); ++each) {
        if (const auto type = type_named(*each)) {
            modifiers_.erase(each);
            return *type;
        }
    }
    throw Unsupported();
}

void Decoder::take_space() {
    using enum Space;
    // With no way to reach another block's, a cluster's shared memory is the block's own.
    constexpr Space spaces[] = {generic, global, constant,  local,     shared,
                                shared,  shared, parameter, parameter, parameter};
    m.space = spaces[take_one({"global", "const", "local", "shared", "shared::cta",
                               "shared::cluster", "param", "param::entry", "param::func"})];
}

void Decoder::take_order() {
    // One instruction runs at a time, so every order and scope holds already.
    m.is_strong = take_one({"relaxed", "acquire", "release", "acq_rel", "volatile"}) != 0;
    // Before there was ".relaxed", flags were passed by going round the first cache.
    m.is_strong |= take_one({"cg", "cv", "wt"}) != 0;
    take_one({"cta", "cluster", "gpu", "sys"});
    take_one({"ca", "cs", "lu", "wb"});
    take_one({"weak", "mmio"});
    ignore({"L1::", "L2::", "nc"});
}

void Decoder::take_vector() {
    m.count = static_cast<std::uint8_t>(1U << take_one({"v2", "v4", "v8"}));
}

const Operand& Decoder::operand(std::size_t index) const {
    expect(index < count());
    return statement.operands[index];
}

Slot Decoder::input(const Operand& given, const Type& type) {
    using enum Operand::Kind;
    if (given.kind == reg) {
        expect((given.bits == 1) == (type.family == Type::pred) && given.bits <= 64);
        return {Slot::frame, given.is_negated, first_register + static_cast<U32>(given.value)};
    }
    if (given.kind == integer || given.kind == single || given.kind == real) {
        return symbols.constant(literal_bits(given, type));
    }
    expect(given.kind == name);
    if (given.function != nullptr) {
        return symbols.constant(symbols.kernel.program.address_of(*given.function));
    }
    if (given.variable == nullptr) {
        return symbols.special(given.name);
    }
    if (given.variable->is_of_kernel) {
        return symbols.constant(parameter_window + given.variable->offset + given.value);
    }
    const auto found = symbols.addresses.find(given.variable);
    expect(found != symbols.addresses.end());
    return symbols.constant(found->second + given.value);
}

Slot Decoder::result(const Operand& given) {
    if (given.kind == Operand::Kind::sink) {
        return sink;
    }
    expect(given.kind == Operand::Kind::reg);
    return {Slot::frame, 0, first_register + static_cast<U32>(given.value)};
}

void Decoder::operands(std::initializer_list<Type> types) {
    expect(count() == types.size() + 1);
    const Operand& first = operand(0);
    const bool is_pair = first.kind == Operand::Kind::pair;
    out.results[0] = result(is_pair ? first.parts[0] : first);
    out.results[1] = is_pair ? result(first.parts[1]) : sink;
    std::size_t index = 0;
    for (const Type& type : types) {
        out.inputs.at(index) = input(operand(index + 1), type);
        ++index;
    }
}

std::vector<Operand> Decoder::parts_of(const Operand& given, std::size_t count) {
    std::vector<Operand> parts =
        given.kind == Operand::Kind::vector ? given.parts : std::vector{given};
    if (parts.size() == 1 && parts[0].bits == 128) {
        parts[0].bits = 64;
        parts.push_back(parts[0]);
        ++parts[1].value;
    }
    expect(parts.size() == count && count <= Instruction().inputs.size());
    return parts;
}

void Decoder::address(const Operand& given) {
    const bool has_brackets = given.kind == Operand::Kind::address;
    const Operand& base = has_brackets ? given.parts[0] : given;
    const Variable* variable = base.variable;
    out.offset = has_brackets ? given.value : 0;
    if (variable != nullptr && is_in_frame(*variable)) {
        out.base = frame_pointer;
        out.offset += variable->offset + base.value;
        if (!has_brackets && std::ranges::count(code.addressed, variable) == 0) {
            code.addressed.push_back(variable);
        }
    } else {
        out.base = input(base, u64_type);
        out.base_mask = base.kind == Operand::Kind::reg ? low_bits(base.bits) : ~U64{0};
    }
    // A variable says its own space.
    if (variable != nullptr && has_brackets && m.space == Space::generic) {
        m.space = variable->space;
    }
}

} // namespace ferrocu::sim::ptx
