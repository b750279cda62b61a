// Linking units, and finding what a kernel uses.
#include "syntax.hpp"

#include <set>

namespace ferrocu::sim::ptx {
namespace {

/// No memory has such an address.
constexpr U64 first_function_address = U64{4} << 56U;
constexpr U64 function_spacing = 16;

bool is_defined(const Operand& named) {
    return named.function != nullptr ? named.function->has_body
                                     : named.variable != nullptr && !named.variable->is_extern;
}

bool is_visible(const Operand& named) {
    return named.function != nullptr ? named.function->is_visible : named.variable->is_visible;
}

bool is_call(const Statement& statement) {
    return statement.opcode == "call" || statement.opcode.starts_with("call.");
}

} // namespace

Program::Program(std::vector<std::string> texts) {
    for (std::string& text : texts) {
        for (const auto& [name, named] : units.emplace_back(std::move(text)).names) {
            if (is_defined(named)) {
                const Operand*& known = definitions_[name];
                known =
                    known == nullptr || (!is_visible(*known) && is_visible(named)) ? &named : known;
            }
        }
    }
    for (Unit& unit : units) {
        for (Variable& variable : unit.variables) {
            for (Variable::Pointer& pointer : variable.pointers) {
                resolve(pointer.target, unit, true);
            }
        }
        for (Function& function : unit.functions) {
            for (Statement& statement : function.statements) {
                for (Operand& operand : statement.operands) {
                    resolve(operand, unit, !is_call(statement));
                }
            }
        }
    }
}

void Program::resolve(Operand& operand, const Unit& unit, bool takes_address) {
    for (Operand& part : operand.parts) {
        resolve(part, unit, true);
    }
    if (operand.kind != Operand::Kind::name || operand.variable != nullptr) {
        return;
    }
    const auto own = unit.names.find(operand.name);
    if (own == unit.names.end()) {
        return;
    }
    const Operand* named = &own->second;
    // Of a name that several units define weakly, all use the first.
    if (const Operand* other = find(operand.name);
        other != nullptr && is_visible(*other) && (!is_defined(*named) || is_visible(*named))) {
        named = other;
    }
    operand.variable = named->variable;
    operand.function = named->function;
    if (takes_address && named->function != nullptr &&
        places_.emplace(named->function, pointed_to.size()).second) {
        pointed_to.push_back(named->function);
    }
}

const Operand* Program::find(std::string_view name) const {
    const auto found = definitions_.find(name);
    return found != definitions_.end() ? found->second : nullptr;
}

U64 Program::address_of(const Function& function) const {
    return first_function_address + places_.at(&function) * function_spacing;
}

const Function* Program::function_at(U64 address) const {
    const U64 place = (address - first_function_address) / function_spacing;
    return address % function_spacing == 0 && place < pointed_to.size() ? pointed_to[place]
                                                                        : nullptr;
}

std::vector<const Function*> Program::functions_of(const Function& kernel) const {
    std::vector<const Function*> found{&kernel};
    std::set<const Function*> seen{&kernel};
    const auto add = [&](const Function* function) {
        if (function != nullptr && function->has_body && !function->is_kernel &&
            seen.insert(function).second) {
            found.push_back(function);
        }
    };
    bool has_all_pointed_to = false;
    for (std::size_t i = 0; i < found.size(); ++i) { // NOLINT(modernize-loop-convert): it grows
        for (const Statement& statement : found[i]->statements) {
            for (std::size_t at = 0; is_call(statement) && at < statement.operands.size(); ++at) {
                const Operand& operand = statement.operands[at];
                add(operand.function);
                if (operand.kind == Operand::Kind::reg && !has_all_pointed_to) {
                    has_all_pointed_to = true;
                    for (const Function* each : pointed_to) {
                        add(each);
                    }
                }
            }
        }
    }
    return found;
}

std::vector<const Variable*> Program::variables_of(const std::vector<const Function*>& functions,
                                                   Space space) {
    std::vector<const Variable*> found;
    std::set<const Variable*> seen;
    for (const Function* function : functions) {
        for (const Statement& statement : function->statements) {
            for (const Operand& operand : statement.operands) {
                const Variable* variable =
                    (operand.kind == Operand::Kind::address ? operand.parts[0] : operand).variable;
                if (variable != nullptr && variable->space == space &&
                    seen.insert(variable).second) {
                    found.push_back(variable);
                }
            }
        }
    }
    return found;
}

} // namespace ferrocu::sim::ptx
