// The simulator's readers of fatbins and PTX, and the interpreter on whatever they accept.
#include "../../tools/sim/ptx/interpreter.hpp"

#include "fuzz.hpp"

namespace {

using namespace ferrocu::sim::ptx;

constexpr U64 first_address = 0x1000;

/// One allocation, which every variable and every pointer argument starts at.
class SmallMachine final : public Machine {
public:
    std::optional<Memory> memory_at(U64 address) override {
        if (address - first_address >= bytes_.size()) {
            return std::nullopt;
        }
        return Memory{first_address, first_address + bytes_.size(), bytes_.data(), true, false,
                      nullptr};
    }
    std::string describe(U64 /*address*/) override { return "elsewhere"; }
    std::optional<std::string> find_race(const Memory&, Range, Touch, Range&) override {
        return std::nullopt;
    }
    void record(const Memory& memory, Touch, std::vector<Range> ranges, std::string) override {
        require(memory.begin <= ranges.front().begin && ranges.back().end <= memory.end);
    }
    void report(const std::string& finding) override { require(!finding.empty()); }
    U64 read_clock() override { return 0; }
    U64 allocate(std::size_t /*bytes*/) override { return first_address; }
    bool release(U64 address) override { return address == first_address; }

private:
    alignas(256) std::array<std::byte, 1024> bytes_{};
};

/// A program that goes round or calls may rightly never end.
bool goes_straight(const Unit& unit) {
    return std::ranges::all_of(unit.functions, [](const Function& function) {
        return function.registers < 1000 &&
               std::ranges::none_of(
                   function.statements,
                   [&](const Statement& each) {
                       return each.opcode.starts_with("brx") ||
                              std::ranges::any_of(each.operands, [&](const Operand& operand) {
                                  const auto here =
                                      static_cast<U64>(&each - function.statements.data());
                                  return (operand.kind == Operand::Kind::label &&
                                          operand.value <= here) ||
                                         (each.opcode.starts_with("call") && !function.is_kernel);
                              });
                   });
    });
}

void run_kernels(const Program& program) {
    const Unit& unit = program.units[0];
    Addresses addresses;
    for (const Variable& variable : unit.variables) {
        if (variable.space != Space::shared && !variable.is_extern) {
            addresses[&variable] = first_address;
        }
    }
    for (const Function& function : unit.functions) {
        if (!function.is_kernel || !function.has_body) {
            continue;
        }
        std::unique_ptr<Kernel> kernel;
        ferrocu_ptx_decode(program, function, addresses, kernel);
        if (kernel->refusal.empty() && goes_straight(unit)) {
            std::vector<std::byte> arguments(function.parameter_bytes());
            for (std::size_t at = 1; at < arguments.size(); at += 8) {
                arguments[at] = std::byte{first_address >> 8U};
            }
            SmallMachine machine;
            const Outcome outcome =
                kernel->start({{2, 1, 1}, {40, 1, 1}, 64, arguments, {0}}, machine)->resume();
            require((outcome.kind == Outcome::Kind::finished) == outcome.text.empty());
        }
    }
}

void read_ptx(std::string text) {
    try {
        run_kernels(Program({std::move(text)}));
    } catch (const SyntaxError& error) {
        require(!error.cause.empty() && error.cause.size() < 200);
    }
}

} // namespace

void try_input(std::string_view input) {
    using namespace cu::detail;
    if (!input.starts_with(fatbin_magic)) {
        // Most inputs would otherwise fail on their first line.
        return read_ptx((input.starts_with(".version") ? "" : ".version 8.0 .target sm_90 ") +
                        std::string(input));
    }
    for (const FatbinMember& member : fatbin_members(input)) {
        require(member.payload.size() <= input.size());
        if (member.plain_size > mib && member.plain_size <= 256 * mib) {
            continue;
        }
        if (const auto text = unpack(member)) {
            require(text->size() == member.plain_size);
            read_ptx(text->substr(0, text->find('\0')));
        }
    }
}
