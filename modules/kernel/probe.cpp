import ferrocu.kernel.probe;
import ferrocu.kernel.tokens;

namespace ferrocu::detail {
namespace {

void skip_parentheses(Tokens& tokens) {
    for (std::size_t depth = 1; depth > 0;) {
        const std::string_view token = tokens.next();
        depth += token == "(" ? 1 : 0;
        depth = token.empty() ? 0 : depth - (token == ")" ? 1 : 0);
    }
}

/// The name that is declared after `__global__`: the word before the last parentheses, since
/// attributes such as `__launch_bounds__(256)` come first. Empty if there is none.
std::string_view declared_name(Tokens& tokens) {
    std::string_view name;
    std::string_view previous;
    for (std::string_view token = tokens.peek(); !token.empty() && token != "{" && token != ";";
         token = tokens.peek()) {
        tokens.next();
        if (token == "(") {
            name = previous == "__attribute__" || previous == "noexcept" ? name : previous;
            skip_parentheses(tokens);
        }
        previous = token;
    }
    const auto is_letter = [](char c) {
        return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
    };
    return !name.empty() && is_letter(name[0]) ? name : std::string_view();
}

} // namespace

void SignatureProbes::scan(std::string_view source) {
    Tokens tokens(source);
    std::size_t linkage_blocks = 0;
    std::size_t other_blocks = 0;
    bool is_extern_c = false;
    for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next()) {
        if (token == "extern" && tokens.accept(R"("C")")) {
            is_extern_c = other_blocks != 0 || !tokens.accept("{");
            linkage_blocks += is_extern_c ? 0 : 1;
        } else if (token == "__global__" && other_blocks == 0 &&
                   (is_extern_c || linkage_blocks != 0)) {
            if (const std::string_view name = declared_name(tokens); !name.empty()) {
                kernels_.emplace(name);
            }
        } else if (token == "{" || token == ";") {
            other_blocks += token == "{" ? 1 : 0;
            is_extern_c = false;
        } else if (token == "}") {
            std::size_t& open = other_blocks != 0 ? other_blocks : linkage_blocks;
            open -= open != 0 ? 1 : 0;
        }
    }
}

std::string SignatureProbes::epilogue() const {
    if (kernels_.empty()) {
        return {};
    }
    // The lookup of ::name follows a using-directive only if the global scope has no such name, so
    // a kernel that #if left out is found here, and is no error.
    std::string text = "\n\n";
    std::string names;
    for (const std::string& kernel : kernels_) {
        text += concat("#undef ", kernel, "\n");
        names += concat(names.empty() ? "" : ", ", kernel);
    }
    return concat(text, "namespace ferrocu_absent { enum Kernel_ { ", names, " }; }\n",
                  "using namespace ferrocu_absent;\n",
                  "template <class> __global__ void ferrocu_type_of();\n");
}

std::string SignatureProbes::expression(std::string_view kernel) {
    return concat("ferrocu_type_of<decltype(::", kernel, ")>");
}

std::optional<KernelParameters> SignatureProbes::parameters(const char* symbol) {
    // "void ferrocu_type_of<void (float*, int)>()"
    const std::string text = demangle(symbol);
    return parse_parameters(std::string_view(text).substr(0, text.rfind('>')));
}

} // namespace ferrocu::detail
