export module ferrocu.device:pci;

import ferrocu.std;
import ferrocu.error;

extern "C++" {
export namespace ferrocu {

/// Where a GPU sits on the PCI bus. Its function is always 0.
struct PciAddress {
    /// Absent if it was read from text that left the domain out.
    std::optional<std::uint32_t> domain;
    std::uint8_t bus = 0;
    std::uint8_t device = 0;

    /// Reads "0000:3E:00.0", "3e:00.0", "00000000:3e:00.0", "0000:3e:00" or a sysfs path that
    /// ends in one, in any case and with any white space around it.
    ///
    /// Errors: `invalid_argument` for anything else, and for a function other than 0.
    [[nodiscard]] static Result<PciAddress> parse(std::string_view text);

    /// As sysfs spells it: "0000:3e:00.0".
    [[nodiscard]] std::string to_string() const;

    /// Whether both could name the same device. An absent domain matches any.
    [[nodiscard]] bool matches(const PciAddress& other) const noexcept;

    bool operator==(const PciAddress& other) const noexcept {
        return domain == other.domain && bus == other.bus && device == other.device;
    }
};

} // namespace ferrocu
} // extern "C++"
