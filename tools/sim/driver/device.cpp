// Device queries.
#include "call.hpp"

#include "core/device.hpp"

#include <cstdio>
#include <cstring>

using namespace ferrocu::sim;

namespace {

int last_attribute(int driver) {
    constexpr std::pair<int, int> last_since[] = {{13010, 148}, {13000, 147}, {12090, 143},
                                                  {12080, 140}, {12050, 135}, {12020, 134},
                                                  {12010, 132}};
    for (const auto& [since, last] : last_since) {
        if (driver >= since) {
            return last;
        }
    }
    return 129;
}

void get_uuid(CUuuid* uuid, CUdevice device) {
    std::memcpy(required(uuid).bytes, device_at(device).uuid.data(), sizeof uuid->bytes);
}

} // namespace

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    return call(__func__, Needs::init, [&] {
        device_at(ordinal);
        required(device) = ordinal;
    });
}

CUresult cuDeviceGetCount(int* count) {
    return call(__func__, Needs::init,
                [&] { required(count) = static_cast<int>(state().devices.size()); });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
    return call(__func__, Needs::init, [&] {
        require(name != nullptr && length > 0);
        name[device_at(device).model->name.copy(name, static_cast<size_t>(length) - 1)] = '\0';
    });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
    return call(__func__, Needs::init, [&] { get_uuid(uuid, device); });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
    return call(__func__, Needs::init, [&] { get_uuid(uuid, device); });
}

CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice device) {
    return call(__func__, Needs::init, [&] { required(bytes) = device_at(device).memory; });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    return call(__func__, Needs::init, [&] {
        const auto number = static_cast<int>(attribute);
        require(number >= 1 && number <= last_attribute(state().settings.driver));
        required(value) = attribute_of(device_at(device), attribute);
    });
}

CUresult cuDeviceGetPCIBusId(char* text, int length, CUdevice device) {
    return call(__func__, Needs::init, [&] {
        const PciAddress& pci = device_at(device).pci;
        require(text != nullptr && length > 0);
        require(std::snprintf(text, static_cast<size_t>(length), "%04X:%02X:%02X.0", pci.domain,
                              pci.bus, pci.device) < length);
    });
}

CUresult cuDeviceGetByPCIBusId(CUdevice* device, const char* text) {
    return call(__func__, Needs::init, [&] {
        require(device != nullptr && text != nullptr);
        const auto address = parse_pci_address(text);
        require(address.has_value());
        for (CUdevice ordinal = 0;; ++ordinal) { // device_at ends a search that finds nothing
            if (device_at(ordinal).pci == address) {
                *device = ordinal;
                return;
            }
        }
    });
}
