// Decoding a kernel with all that it calls.
#include "decoder.hpp"

#include <algorithm>
#include <filesystem>

namespace ferrocu::sim::ptx {
namespace {

/// Gaps lie between the variables, so that an overrun of one is seen.
void lay_out_shared(const std::vector<const Function*>& functions, Symbols& symbols) {
    constexpr U64 gap = 128;
    U64 top = reserved_shared.offset + reserved_shared.size;
    const auto variables = Program::variables_of(functions, Space::shared);
    for (const Variable* variable : variables) {
        if (!variable->is_extern) {
            top = symbols.addresses[variable] = aligned_up(top + gap, variable->alignment);
            top += variable->size;
            expect(top < 1U << 24U);
            symbols.kernel.shared.push_back({variable->name, static_cast<U32>(top - variable->size),
                                             static_cast<U32>(variable->size)});
        }
    }
    top = aligned_up(top + gap, 1024);
    symbols.kernel.shared.push_back({"the dynamic memory", static_cast<U32>(top), 0});
    for (const Variable* variable : variables) {
        symbols.addresses.emplace(variable, top);
    }
}

std::vector<Passed> as_passed(const std::vector<Operand>& declared) {
    std::vector<Passed> passed;
    passed.reserve(declared.size());
    for (const Operand& each : declared) {
        passed.push_back({each.variable, each.variable == nullptr ? Decoder::result(each) : sink});
    }
    return passed;
}

std::string why_not(const Statement& statement) {
    for (const Operand& operand : statement.operands) {
        if (operand.function != nullptr && !operand.function->has_body) {
            return "calls " + demangle(operand.name) + ", which is not in its image";
        }
        if (operand.kind == Operand::Kind::name && operand.name.starts_with('%') &&
            special_register(operand.name) == nullptr) {
            return "uses " + std::string(operand.name) + ", which the simulator does not implement";
        }
    }
    return "has the instruction " + std::string(statement.opcode) +
           ", which the simulator does not implement in this form";
}

std::string line_in(const Unit& unit, SourceLine source) {
    const auto file = unit.files.find(source.file);
    const std::filesystem::path path = file != unit.files.end() ? file->second : "?";
    return path.lexically_normal().string() + ":" + std::to_string(source.line);
}

} // namespace

DecodedKernel::DecodedKernel(const Program& linked, const Function& kernel,
                             const Addresses& addresses)
    : program(linked), entry(kernel) {
    // A function that ends without one returns all the same.
    static const Statement last{"ret", {}, {}, 0, {}, {}};
    Symbols symbols{*this, addresses};
    const std::vector<const Function*> functions = program.functions_of(kernel);
    const Function* function = &kernel;
    const Statement* statement = nullptr;
    try {
        lay_out_shared(functions, symbols);
        for (const Function* each : functions) {
            Code& code = codes[each];
            code.function = function = each;
            statement = nullptr;
            code.results = as_passed(each->results);
            code.parameters = as_passed(each->parameters);
            for (const Variable& variable : each->variables) {
                if (variable.space == Space::local) {
                    code.addressed.push_back(&variable);
                }
            }
            for (const Statement& next : each->statements) {
                statement = &next;
                code.instructions.push_back(Decoder(symbols, code, next).decode());
            }
            code.instructions.push_back(Decoder(symbols, code, last).decode());
        }
    } catch (const Unsupported&) {
        refusal =
            "kernel " + demangle(kernel.name) + " " +
            (statement != nullptr ? why_not(*statement) + ", at " + line_of(*function, *statement)
                                  : "needs declarations that the simulator does not implement");
    }
}

std::string line_of(const Function& function, const Statement& statement) {
    // The compiler gives line 0 to code that it made of several lines.
    const Statement* first = function.statements.data();
    const Statement* known = statement.line != 0 ? &statement : first;
    while (known != first && known->source.line == 0) {
        --known;
    }
    if (known == nullptr || known->source.line == 0) {
        return "line " + std::to_string(statement.line) +
               " of the PTX (-lineinfo gives the source's)";
    }
    return line_in(*function.unit, known->source) +
           (known->inlined_at.line != 0
                ? ", inlined at " + line_in(*function.unit, known->inlined_at)
                : "");
}

} // namespace ferrocu::sim::ptx

void ferrocu_ptx_decode(const ferrocu::sim::ptx::Program& program,
                        const ferrocu::sim::ptx::Function& kernel,
                        const ferrocu::sim::ptx::Addresses& addresses,
                        std::unique_ptr<ferrocu::sim::ptx::Kernel>& decoded) {
    decoded = std::make_unique<ferrocu::sim::ptx::DecodedKernel>(program, kernel, addresses);
}
