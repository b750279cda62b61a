#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.kernel.check;

namespace ferrocu::detail {
namespace {

tl::unexpected<CudaError> refuse_arguments(const std::string& cause) {
    return fail(ErrorKind::invalid_argument, "launch a kernel", cause);
}

/// g++ has spellings of its own, which would stand oddly beside the kernel's.
std::string usual_spelling(std::string_view type) {
    static constexpr std::pair<std::string_view, std::string_view> spellings[] = {
        {"long long unsigned int", "unsigned long long"},
        {"long unsigned int", "unsigned long"},
        {"short unsigned int", "unsigned short"},
        {"long int", "long"},
        {"short int", "short"},
        {" *", "*"}};
    std::string name(type);
    for (const auto& [odd, usual] : spellings) {
        if (const std::size_t at = name.find(odd); at != std::string::npos) {
            name.replace(at, odd.size(), usual);
        }
    }
    return name;
}

std::string describe(const ArgumentType& type) {
    const char* holder = type.kind == ArgumentKind::owner        ? "a buffer of "
                         : type.kind == ArgumentKind::span       ? "a span of "
                         : type.kind == ArgumentKind::const_span ? "a span of const "
                                                                 : "";
    return concat(holder, usual_spelling(type.name));
}

/// One argument of a launch, beside the parameter that it is for.
struct ArgumentCheck {
    const KernelState& kernel;
    const Device& device;
    std::size_t index;
    const ArgumentType& type;
    const KernelParameter& parameter;
    const void* bytes;

    bool has_right_size() const noexcept {
        return type.size == parameter.size || parameter.size == 0;
    }

    bool has_right_type() const noexcept {
        if (type.viewed && !parameter.viewed.contains(*type.viewed)) {
            return false;
        }
        return type.kind == ArgumentKind::tracked ||
               (type.kind == ArgumentKind::value ? parameter.values : parameter.elements)
                   .contains(type.scalar);
    }

    /// Of an argument that is a number or an address.
    std::uint64_t bits() const noexcept {
        std::uint64_t value = 0;
        std::memcpy(&value, bytes, std::min(type.size, sizeof value));
        return value;
    }

    std::string wanted() const {
        return parameter.name.empty() ? "" : concat(", and the kernel takes ", parameter.name);
    }

    Result<bool> reads_pageable() const {
        return device == kernel.context->device ? Result<bool>(kernel.reads_pageable_memory)
                                                : can_read_pageable_memory(device);
    }

    Result<> check_pointer() const {
        const std::uint64_t address = bits();
        if (address == 0 || FERROCU_TRY(reads_pageable()) ||
            FERROCU_TRY(target_of_pointer(address)) != PointerTarget::pageable) [[likely]] {
            return {};
        }
        return refuse_arguments(concat("argument ", index + 1, " is ", describe(type),
                                       " into ordinary host memory (", format_address(address),
                                       "), which GPU ", device.ordinal(), " cannot read", wanted(),
                                       "; copy the data to a buffer, or register it"));
    }

    /// Whether the value makes up for the type: zero means the same in every type, and a
    /// `std::uintptr_t` is told from a `std::size_t` only by holding an address.
    Result<bool> has_right_value() const {
        if (bits() == 0) {
            return true;
        }
        if (!parameter.is_pointer || type.kind != ArgumentKind::value ||
            type.scalar != ScalarType::int64) {
            return false;
        }
        const PointerTarget target = FERROCU_TRY(target_of_pointer(bits()));
        return target == PointerTarget::pageable ? reads_pageable()
                                                 : Result<bool>(target == PointerTarget::cuda);
    }

    [[gnu::noinline]] Result<> check_mismatch() const {
        if (!has_right_size()) {
            // C does not tell its arguments' types.
            const std::string types =
                type.name.empty() ? concat(parameter.name.empty() ? "" : ", for ", parameter.name)
                                  : concat(": it is ", describe(type),
                                           parameter.name.empty() ? "" : ", not ", parameter.name);
            return refuse_arguments(concat("argument ", index + 1, " has ", format_size(type.size),
                                           ", and the kernel takes ", format_size(parameter.size),
                                           types));
        }
        if (FERROCU_TRY(has_right_value())) {
            return {};
        }
        return refuse_arguments(concat("argument ", index + 1, " is ", describe(type), wanted()));
    }
};

Result<> check_count(const KernelSignature& signature, std::size_t count) {
    const std::size_t wanted = signature.parameters.size();
    if (count != wanted && signature.is_counted) [[unlikely]] {
        return refuse_arguments(
            concat("it takes ", wanted, wanted == 1 ? " argument" : " arguments", ", not ", count));
    }
    return {};
}

} // namespace

Result<bool> can_read_pageable_memory(const Device& device) {
    return FERROCU_TRY(device.attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)) != 0;
}

Result<> check_parameters(const KernelState& kernel, std::span<const ArgumentType> types) {
    const KernelParameters& parameters = kernel.signature.parameters;
    FERROCU_TRY(check_count(kernel.signature, types.size()));
    for (std::size_t i = 0; types.size() == parameters.size() && i < types.size(); ++i) {
        const KernelParameter& known = parameters[i];
        const ArgumentCheck given{kernel, kernel.context->device, i, types[i], known, nullptr};
        if (!given.has_right_size() || !given.has_right_type() ||
            (types[i].is_const && known.access == PointeeAccess::writable)) {
            return refuse_arguments(concat(
                "parameter ", i + 1, " is given as ", describe(types[i]), ", and the kernel takes ",
                known.name.empty() ? format_size(known.size) : known.name));
        }
    }
    return {};
}

Result<> check_arguments(const KernelState& kernel, const Device& device,
                         std::span<const ArgumentType> types, void** arguments) {
    const KernelParameters& parameters = kernel.signature.parameters;
    const bool has_right_count = types.size() == parameters.size();
    if (!has_right_count) [[unlikely]] {
        FERROCU_TRY(check_count(kernel.signature, types.size()));
    }
    for (std::size_t i = 0; has_right_count && i < types.size(); ++i) {
        const ArgumentCheck argument{kernel, device, i, types[i], parameters[i], arguments[i]};
        if (!argument.has_right_size() || !argument.has_right_type()) [[unlikely]] {
            FERROCU_TRY(argument.check_mismatch());
        } else if (types[i].kind == ArgumentKind::pointer) {
            FERROCU_TRY(argument.check_pointer());
        }
    }
    // With no signature, pointers can still be checked.
    for (std::size_t i = 0; !has_right_count && i < types.size(); ++i) {
        if (types[i].kind == ArgumentKind::pointer) {
            const KernelParameter unknown;
            const ArgumentCheck argument{kernel, device, i, types[i], unknown, arguments[i]};
            FERROCU_TRY(argument.check_pointer());
        }
    }
    return {};
}

} // namespace ferrocu::detail
