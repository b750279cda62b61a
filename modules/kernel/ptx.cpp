// A kernel's parameters, from its PTX.
import ferrocu.kernel.signature;
import ferrocu.kernel.tokens;

namespace ferrocu::detail {
namespace {

/// Untyped bits, such as .b32, may be anything.
KernelParameter parameter_of_directive(std::string_view directive) {
    if (directive == ".f32" || directive == ".f64") {
        return directive == ".f32" ? KernelParameter::number(ScalarType::float32, "float")
                                   : KernelParameter::number(ScalarType::float64, "double");
    }
    const auto bits = directive.size() > 2 ? parse_number(directive.substr(2)) : std::nullopt;
    if (!bits || *bits % 8 != 0 || integer_of_size(*bits / 8) == ScalarType::other) {
        return {};
    }
    if (directive[1] != 'u' && directive[1] != 's') {
        return {.size = *bits / 8};
    }
    // Only compilers for compute_100 and later mark pointers, and nothing obliges them to.
    return *bits == 64 ? KernelParameter::number(ScalarType::address, "a 64-bit integer or pointer")
                       : KernelParameter::number(integer_of_size(*bits / 8),
                                                 concat("an integer of ", *bits, " bits"));
}

/// Reads what follows `.param`: ".u64 .ptr .align 1 data" or ".align 8 .b8 job[24]".
KernelParameter read_parameter(Tokens& tokens) {
    KernelParameter parameter;
    bool is_pointer = false;
    bool is_global = true;
    std::string_view word = tokens.next();
    for (; word.starts_with('.'); word = tokens.next()) {
        if (word == ".align") {
            tokens.next();
        } else if (word == ".ptr") {
            is_pointer = true;
        } else if (word == ".shared" || word == ".local" || word == ".const") {
            is_global = false;
        } else if (parameter.size == 0) {
            parameter = parameter_of_directive(word);
        }
    }
    // A struct is an array of bytes.
    while (tokens.accept("[")) {
        tokens.next();
        tokens.accept("]");
        parameter = {};
    }
    return is_pointer && is_global && parameter.size == sizeof(void*)
               ? KernelParameter::pointer(ScalarSet::all(), PointeeAccess::unknown, "a pointer")
               : parameter;
}

std::optional<KernelParameters> read_parameter_list(Tokens& tokens) {
    KernelParameters parameters;
    if (!tokens.accept("(")) {
        return std::nullopt;
    }
    while (!tokens.accept(")")) {
        if ((!parameters.empty() && !tokens.accept(",")) || !tokens.accept(".param")) {
            return std::nullopt;
        }
        parameters.push_back(read_parameter(tokens));
    }
    return parameters;
}

} // namespace

KernelDeclarations parse_entries(std::string_view ptx) {
    KernelDeclarations declarations;
    // The driver reads no further than a NUL.
    Tokens tokens(ptx.substr(0, ptx.find('\0')));
    for (std::string_view word = tokens.next(); !word.empty(); word = tokens.next()) {
        if (word == ".entry") {
            const std::string symbol(tokens.next());
            if (auto parameters = read_parameter_list(tokens)) {
                declarations.by_symbol[symbol].from_ptx = std::move(parameters);
            }
        }
    }
    return declarations;
}

} // namespace ferrocu::detail
