#include <cstdint>

import ferrocu.support;
import ferrocu.error;
import ferrocu.device;

namespace ferrocu {

using namespace detail;

namespace {

/// Removes the last field and the separator before it, and reads it as hexadecimal.
std::optional<std::uint64_t> take_last(std::string_view& text, char separator) {
    const std::size_t at = text.rfind(separator);
    const std::string_view field = text.substr(at + 1);
    text = text.substr(0, at == std::string_view::npos ? 0 : at);
    return parse_number(field, 16);
}

} // namespace

Result<PciAddress> PciAddress::parse(std::string_view text) {
    const auto refuse = [&](std::string_view cause) {
        return fail(ErrorKind::invalid_argument, "read the PCI address " + quote(text), cause);
    };
    if (text.size() > longest_input) {
        return refuse(concat("it is longer than ", longest_input, " characters"));
    }
    const std::string normalised = normalise(text);
    std::string_view rest = normalised;
    if (rest.starts_with("/sys/")) {
        rest = rest.substr(0, rest.find_last_not_of('/') + 1);
        rest.remove_prefix(rest.rfind('/') + 1);
    }
    const auto function =
        rest.find('.') != std::string_view::npos ? take_last(rest, '.') : std::uint64_t{0};
    const auto device = take_last(rest, ':');
    const bool has_domain = rest.find(':') != std::string_view::npos;
    const auto bus = take_last(rest, ':');
    const auto domain = has_domain ? parse_number(rest, 16) : std::uint64_t{0};

    if (!function || !device || !bus || !domain || *function > 7 || *device > 0x1f || *bus > 0xff ||
        *domain > UINT32_MAX) {
        return refuse("write it in hexadecimal as lspci does, such as 3e:00.0 or 0000:3e:00.0");
    }
    if (*function != 0) {
        return refuse(concat("a GPU is function 0 of its device, not ", *function));
    }
    return PciAddress{has_domain ? std::optional(static_cast<std::uint32_t>(*domain))
                                 : std::nullopt,
                      static_cast<std::uint8_t>(*bus), static_cast<std::uint8_t>(*device)};
}

std::string PciAddress::to_string() const {
    std::array<char, 24> text{};
    std::snprintf(text.data(), text.size(), "%04x:%02x:%02x.0", domain.value_or(0), bus, device);
    return std::string(std::string_view(text.data()).substr(domain ? 0 : 5));
}

bool PciAddress::matches(const PciAddress& other) const noexcept {
    return bus == other.bus && device == other.device &&
           (!domain || !other.domain || domain == other.domain);
}

} // namespace ferrocu
