// A kernel's parameters, from its mangled name.
#include <cxxabi.h>

import ferrocu.kernel.signature;

namespace ferrocu::detail {
namespace {

/// As the demangler spells them.
ScalarType scalar_type_named(std::string_view name) noexcept {
    struct Named {
        std::string_view name;
        ScalarType type;
    };
    static constexpr Named built_in[] = {{"bool", ScalarType::boolean},
                                         {"char", ScalarType::byte},
                                         {"signed char", ScalarType::byte},
                                         {"unsigned char", ScalarType::byte},
                                         {"char8_t", ScalarType::byte},
                                         {"short", ScalarType::int16},
                                         {"unsigned short", ScalarType::int16},
                                         {"char16_t", ScalarType::int16},
                                         {"int", ScalarType::int32},
                                         {"unsigned int", ScalarType::int32},
                                         {"char32_t", ScalarType::int32},
                                         {"wchar_t", ScalarType::int32},
                                         {"long", ScalarType::int64},
                                         {"unsigned long", ScalarType::int64},
                                         {"long long", ScalarType::int64},
                                         {"unsigned long long", ScalarType::address},
                                         {"float", ScalarType::float32},
                                         {"double", ScalarType::float64}};
    for (const Named& each : built_in) {
        if (each.name == name) {
            return each.type;
        }
    }
    return half_type_named(name);
}

bool drop_suffix(std::string_view& text, std::string_view suffix) noexcept {
    const bool is_there = text.ends_with(suffix);
    text.remove_suffix(is_there ? suffix.size() : 0);
    return is_there;
}

/// Takes the qualifiers from the end of a type, and tells whether `const` was among them.
bool drop_qualifiers(std::string_view& type) noexcept {
    for (bool is_const = false;;) {
        if (drop_suffix(type, " const")) {
            is_const = true;
        } else if (!drop_suffix(type, " volatile") && !drop_suffix(type, " restrict")) {
            return is_const;
        }
    }
}

/// Takes the `*` or `&` from a type, unless it is that of a pointer to a member.
bool drop_indirection(std::string_view& type) noexcept {
    // A pointer to an array, "float (*) [4]", points to its elements.
    if (const std::size_t at = type.rfind(" (*) [");
        at != std::string_view::npos &&
        type.find_first_not_of("[]0123456789 ", at + 4) == std::string_view::npos) {
        type = type.substr(0, at);
        return true;
    }
    return !type.ends_with("::*") &&
           (drop_suffix(type, "*") || drop_suffix(type, "&&") || drop_suffix(type, "&"));
}

/// CUDA's vectors of reals take memory of their components. Its vectors of integers are the usual
/// way to move anything in wide words, and so take anything, as structs do.
ScalarSet elements_for(std::string_view pointee) noexcept {
    if (pointee.ends_with('*')) {
        return compatible_with(ScalarType::address);
    }
    if (pointee == "__half2" || pointee == "__nv_bfloat162") {
        pointee.remove_suffix(1);
        return compatible_with(half_type_named(pointee)).with({ScalarType::int32});
    }
    const auto is_vector_of = [&](std::string_view component) {
        if (!pointee.starts_with(component)) {
            return false;
        }
        const std::string_view width = pointee.substr(component.size());
        return (width.size() == 1 && width[0] >= '1' && width[0] <= '4') || width == "4_16a" ||
               width == "4_32a";
    };
    if (is_vector_of("float")) {
        // Kernels load eight halves at a time as a float4.
        return compatible_with(ScalarType::float32)
            .with({ScalarType::float16, ScalarType::bfloat16});
    }
    return compatible_with(is_vector_of("double") ? ScalarType::float64
                                                  : scalar_type_named(pointee));
}

/// The length of the list's first type.
std::optional<std::size_t> first_type_length(std::string_view list) noexcept {
    int brackets = 0;
    int angles = 0;
    std::size_t at = 0;
    for (; at < list.size() && (list[at] != ',' || brackets != 0 || angles != 0); ++at) {
        const char c = list[at];
        if (c == '(' || c == '[' || c == '{') {
            ++brackets;
        } else if (c == ')' || c == ']' || c == '}') {
            --brackets;
        } else if (brackets == 0) {
            // Within parentheses these may be operators.
            angles += static_cast<int>(c == '<') - static_cast<int>(c == '>');
        }
    }
    return brackets == 0 && angles == 0 ? std::optional<std::size_t>(at) : std::nullopt;
}

/// The element type of a `View`, or of libcu++'s `span` or `mdspan`, whose namespace has a version.
std::optional<std::string_view> viewed_type(std::string_view type) noexcept {
    const std::size_t open = type.find('<');
    const std::string_view name = type.substr(0, open);
    const bool is_view =
        name == "ferrocu::View" || (name.starts_with("cuda::std::") &&
                                    (name.ends_with("::span") || name.ends_with("::mdspan")));
    if (!is_view || open == std::string_view::npos || !drop_suffix(type, ">")) {
        return std::nullopt;
    }
    type.remove_prefix(open + 1);
    drop_suffix(type, " ");
    const auto length = first_type_length(type);
    return length ? std::optional(type.substr(0, *length)) : std::nullopt;
}

/// A view counts elements, so unlike a pointer it takes no others, not even bytes.
KernelParameter view_parameter(std::string_view name, std::string_view element) {
    const bool is_const = drop_qualifiers(element);
    KernelParameter view{.size = name.starts_with("ferrocu::") ? sizeof(View<char>) : 0,
                         .access = is_const ? PointeeAccess::read_only : PointeeAccess::unknown,
                         .name = std::string(name)};
    // A member of a template may stand for any type.
    if (element.find_first_of("<(") == std::string_view::npos &&
        element.find("::") == std::string_view::npos) {
        const ScalarType type =
            element.ends_with('*') ? ScalarType::address : scalar_type_named(element);
        view.viewed = type == ScalarType::int64 || type == ScalarType::address
                          ? ScalarSet{ScalarType::int64, ScalarType::address}
                          : ScalarSet{type};
        view.access = is_const ? PointeeAccess::read_only : PointeeAccess::writable;
    }
    return view;
}

/// Any other name may be a struct, an enum or a template's typedef, so it takes anything.
KernelParameter parameter_of_type(std::string_view name) {
    std::string_view type = name;
    drop_qualifiers(type);
    if (const auto element = viewed_type(type)) {
        return view_parameter(name, *element);
    }
    if (!drop_indirection(type)) {
        return KernelParameter::number(scalar_type_named(type), name);
    }
    const bool is_const = drop_qualifiers(type);
    return KernelParameter::pointer(
        elements_for(type), is_const ? PointeeAccess::read_only : PointeeAccess::writable, name);
}

/// What is between the parentheses that end the text.
std::optional<std::string_view> last_list(std::string_view text) noexcept {
    if (!drop_suffix(text, ")")) {
        return std::nullopt;
    }
    for (std::size_t at = text.size(), depth = 1; at-- > 0;) {
        depth += text[at] == ')' ? 1 : 0;
        if (text[at] == '(' && --depth == 0) {
            return text.substr(at + 1);
        }
    }
    return std::nullopt;
}

} // namespace

std::string demangle(const char* symbol) {
    // Without the prefix, a kernel that is named "f" would be read as the type float.
    if (!std::string_view(symbol).starts_with("_Z")) {
        return {};
    }
    char* text = abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
    const auto release = gsl::finally([&] { std::free(text); });
    return text != nullptr ? text : "";
}

std::optional<KernelParameters> parse_parameters(std::string_view demangled) {
    const auto whole = last_list(demangled);
    if (!whole) {
        return std::nullopt;
    }
    KernelParameters parameters;
    for (std::string_view list = *whole; !list.empty();) {
        const auto length = first_type_length(list);
        if (!length) {
            return std::nullopt;
        }
        const std::string_view type = list.substr(0, *length);
        // A pack that was not expanded stands for any number of parameters.
        if (type.ends_with("...")) {
            return std::nullopt;
        }
        // An empty pack can leave its comma behind.
        if (!type.empty()) {
            parameters.push_back(parameter_of_type(type));
        }
        list.remove_prefix(std::min(list.find_first_not_of(' ', *length + 1), list.size()));
    }
    return parameters;
}

} // namespace ferrocu::detail
