#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.support;
import ferrocu.error;
import ferrocu.driver.detail;
import ferrocu.device;

namespace ferrocu {

using namespace detail;

struct Device::Record {
    int ordinal = 0;
    CUdevice handle = 0;
    DeviceProperties properties;
};

namespace {

Result<int> read_attribute(CUdevice handle, CUdevice_attribute which) {
    int value = 0;
    FERROCU_TRY(api().device_get_attribute(&value, which, handle));
    return value;
}

std::optional<int> read_numa_node(const PciAddress& address) {
    // -1, for none, is no number here.
    const auto node =
        read_system_number("/sys/bus/pci/devices/" + address.to_string() + "/numa_node");
    return node ? std::optional(static_cast<int>(*node)) : std::nullopt;
}

Result<DeviceProperties> read_properties(CUdevice handle) {
    const auto get = [&](CUdevice_attribute which) { return read_attribute(handle, which); };
    DeviceProperties result;

    std::array<char, 256> name{};
    FERROCU_TRY(api().device_get_name(name.data(), static_cast<int>(name.size()) - 1, handle));
    result.name = name.data();

    CUuuid uuid{};
    FERROCU_TRY(api().device_get_uuid(&uuid, handle));
    std::memcpy(result.uuid.bytes.data(), uuid.bytes, result.uuid.bytes.size());

    const int domain = FERROCU_TRY(get(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID));
    const int bus = FERROCU_TRY(get(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID));
    const int slot = FERROCU_TRY(get(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID));
    result.pci_address = {gsl::narrow_cast<std::uint32_t>(domain),
                          gsl::narrow_cast<std::uint8_t>(bus),
                          gsl::narrow_cast<std::uint8_t>(slot)};
    result.numa_node = read_numa_node(result.pci_address);
    result.compute_capability.major =
        FERROCU_TRY(get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
    result.compute_capability.minor =
        FERROCU_TRY(get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    result.sm_count =
        gsl::narrow_cast<unsigned>(FERROCU_TRY(get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)));
    FERROCU_TRY(api().device_total_mem(&result.total_memory, handle));

    const double kilohertz = FERROCU_TRY(get(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE));
    const double bits = FERROCU_TRY(get(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH));
    // Data moves on both edges of the clock.
    result.peak_bandwidth = 2 * kilohertz * 1e3 * bits / 8;
    return result;
}

Result<int> count_ordinals() {
    FERROCU_TRY(driver::load());
    static std::atomic<int> known = 0;
    int count = known;
    if (count == 0) {
        FERROCU_TRY(api().device_get_count(&count));
        known = count;
    }
    return count;
}

Result<std::size_t> free_memory_here() {
    std::size_t free = 0;
    std::size_t total = 0;
    FERROCU_TRY(api().mem_get_info(&free, &total));
    return free;
}

} // namespace

// Each GPU is asked only when it is wanted, so that one that has failed hides no other.
Result<Device> Device::open(int ordinal) {
    struct Known {
        std::mutex mutex;
        std::map<int, Record> records;
    };
    auto& [mutex, records] = process_wide<Known>();
    std::unique_lock lock(mutex);
    if (const auto known = records.find(ordinal); known != records.end()) {
        return Device(known->second);
    }
    // A GPU that has failed can be slow to say so.
    lock.unlock();
    const auto describe = [&](const CudaError& error) {
        return error.during(concat("query GPU ", ordinal));
    };
    CUdevice handle = 0;
    FERROCU_TRY(api().device_get(&handle, ordinal).map_error(describe));
    auto properties = FERROCU_TRY(read_properties(handle).map_error(describe));
    lock.lock();
    return Device(
        records.emplace(ordinal, Record{ordinal, handle, std::move(properties)}).first->second);
}

Result<int> Device::count() {
    const auto count = count_ordinals();
    return !count && count.error().code() == CUDA_ERROR_NO_DEVICE ? Result<int>(0) : count;
}

Result<std::vector<Device>> Device::all() {
    std::vector<Device> devices;
    std::optional<CudaError> failure;
    const int count = FERROCU_TRY(count_ordinals());
    for (int ordinal = 0; ordinal < count; ++ordinal) {
        if (const auto device = open(ordinal)) {
            devices.push_back(*device);
        } else if (!failure) {
            failure = device.error();
        }
    }
    if (devices.empty() && failure) {
        return fail(*failure);
    }
    return devices;
}

int Device::ordinal() const noexcept {
    return record_->ordinal;
}

CUdevice Device::native() const noexcept {
    return record_->handle;
}

const DeviceProperties& Device::properties() const noexcept {
    return record_->properties;
}

Result<int> Device::attribute(CUdevice_attribute which) const {
    FERROCU_TRY(driver::load());
    return read_attribute(native(), which).map_error([&](const CudaError& error) {
        return error.during(
            concat("read attribute ", static_cast<int>(which), " of GPU ", ordinal()));
    });
}

Result<std::size_t> Device::free_memory() const {
    FERROCU_TRY(driver::load());
    if (CUdevice current = 0;
        api().ctx_get_device.raw(&current) == CUDA_SUCCESS && current == native()) {
        return free_memory_here();
    }
    CUcontext primary = nullptr;
    FERROCU_TRY(api().device_primary_ctx_retain(&primary, native()));
    const auto release =
        gsl::finally([&] { call_with_retry(api().device_primary_ctx_release, native()); });
    FERROCU_TRY(api().ctx_push_current(primary));
    const auto pop = gsl::finally([&] { call_with_retry(api().ctx_pop_current, &primary); });
    return free_memory_here();
}

std::string Device::description() const {
    const DeviceProperties& is = properties();
    return concat("GPU ", ordinal(), ": ", is.name, ", compute ", is.compute_capability.major, ".",
                  is.compute_capability.minor, ", ", is.sm_count, " SMs, ",
                  format_size(is.total_memory), " at ",
                  static_cast<long long>(is.peak_bandwidth / 1e9), " GB/s, ",
                  is.pci_address.to_string());
}

std::string Uuid::to_string() const {
    constexpr std::string_view hex = "0123456789abcdef";
    std::string text = "GPU";
    for (std::size_t i = 0; i < bytes.size(); ++i) {
        if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) {
            text += '-';
        }
        text += hex[bytes[i] / 16];
        text += hex[bytes[i] % 16];
    }
    return text;
}

} // namespace ferrocu
