import ferrocu.kernel.signature;

namespace ferrocu::detail {
namespace {

std::size_t size_of_scalar(ScalarType type) noexcept {
    switch (type) {
    case ScalarType::other: return 0;
    case ScalarType::byte:
    case ScalarType::boolean: return 1;
    case ScalarType::int16:
    case ScalarType::float16:
    case ScalarType::bfloat16: return 2;
    case ScalarType::int32:
    case ScalarType::float32: return 4;
    default: return 8;
    }
}

bool have_same_sizes(const KernelParameters& first, const KernelParameters& second) {
    return std::equal(first.begin(), first.end(), second.begin(), second.end(),
                      [](const KernelParameter& a, const KernelParameter& b) {
                          return a.size == b.size || a.size == 0 || b.size == 0;
                      });
}

/// Adds what `more` tells. Where it has only a name, such as an enum's, the earlier type stays.
void refine(KernelParameters& known, KernelParameters more) {
    for (std::size_t i = 0; i < known.size(); ++i) {
        const std::size_t size = std::max(known[i].size, more[i].size);
        if (more[i].values != ScalarSet::all()) {
            known[i] = std::move(more[i]);
        } else if (!more[i].name.empty()) {
            known[i].name = std::move(more[i].name);
            known[i].viewed = more[i].viewed;
            known[i].access = more[i].access;
        }
        known[i].size = size;
    }
}

/// With no pointer among its parameters, a kernel may well take its addresses as integers.
void allow_integer_addresses(KernelParameters& parameters) {
    if (std::any_of(parameters.begin(), parameters.end(),
                    [](const KernelParameter& each) { return each.is_pointer; })) {
        return;
    }
    for (KernelParameter& each : parameters) {
        if (each.values.contains(ScalarType::int64)) {
            each.elements = ScalarSet::all();
        }
    }
}

} // namespace

ScalarSet compatible_with(ScalarType type) noexcept {
    const ScalarSet untyped{ScalarType::other, ScalarType::byte};
    switch (type) {
    case ScalarType::other:
    case ScalarType::byte: return ScalarSet::all();
    // Host code that has no 16-bit real type keeps those in integers.
    case ScalarType::int16: return untyped.with({type, ScalarType::float16, ScalarType::bfloat16});
    case ScalarType::float16:
    case ScalarType::bfloat16: return untyped.with({type, ScalarType::int16});
    case ScalarType::int64:
    case ScalarType::address: return untyped.with({ScalarType::int64, ScalarType::address});
    default: return untyped.with({type});
    }
}

KernelParameter KernelParameter::number(ScalarType type, std::string_view name) {
    const bool may_be_address = type == ScalarType::address || type == ScalarType::other;
    return {.size = size_of_scalar(type),
            .values = compatible_with(type),
            .elements = may_be_address ? ScalarSet::all() : ScalarSet{},
            .name = std::string(name)};
}

KernelParameter KernelParameter::pointer(ScalarSet elements, PointeeAccess access,
                                         std::string_view name) {
    return {.size = sizeof(void*),
            .values = {ScalarType::other, ScalarType::address},
            .elements = elements,
            .is_pointer = true,
            .access = access,
            .name = std::string(name)};
}

KernelSignature KernelSignature::of(KernelDeclaration declared,
                                    const std::optional<std::vector<std::size_t>>& sizes) {
    KernelSignature signature{.is_counted = sizes.has_value()};
    if (sizes) {
        for (const std::size_t size : *sizes) {
            signature.parameters.push_back({.size = size});
        }
    }
    const auto add = [&](KernelParameters more) {
        if (!signature.is_counted) {
            signature.parameters = std::move(more);
        } else if (have_same_sizes(signature.parameters, more)) {
            refine(signature.parameters, std::move(more));
        }
    };
    if (declared.from_ptx) {
        add(std::move(*declared.from_ptx));
        signature.is_counted = true;
    }
    if (declared.from_type) {
        allow_integer_addresses(*declared.from_type);
        add(std::move(*declared.from_type));
    }
    return signature;
}

} // namespace ferrocu::detail
