// Device names, lists of them, and PCI addresses.
#include <vector>

#include "fuzz.hpp"

void try_input(std::string_view input) {
    const bool fits = input.size() <= cu::detail::longest_input;
    const auto address = cu::PciAddress::parse(input);
    require(address ? fits && cu::PciAddress::parse(address->to_string()).value() == *address
                    : is_tidy(address.error(), cu::ErrorKind::invalid_argument));

    const auto device = cu::Device::find(input);
    require(device ? fits : is_tidy(device.error(), cu::ErrorKind::no_device));
    if (device && address) {
        require(device->properties().pci_address.matches(*address));
    }

    const auto devices = cu::Device::find_all(input);
    require(!device || (devices && *devices == std::vector{*device}));
    require(devices ? !devices->empty() && devices->size() <= (input.size() + 1) / 2
                    : is_tidy(devices.error(), cu::ErrorKind::no_device));
}
