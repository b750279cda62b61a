#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.support;
import ferrocu.error;
import ferrocu.device;

namespace ferrocu {

using namespace detail;

namespace {

std::string listing(const std::vector<Device>& devices) {
    std::string text;
    for (const Device& device : devices) {
        const DeviceProperties& is = device.properties();
        text += concat(text.empty() ? "" : ", ", device.ordinal(), " (", is.name, ", ",
                       is.pci_address.to_string(), ", ", is.uuid.to_string(), ")");
    }
    return text.empty() ? "none" : text;
}

/// The one GPU that fits. Otherwise the error says `if_none`, or names those that fit.
Result<Device> only(std::string_view name, const std::function<bool(const Device&)>& fits,
                    std::string_view if_none = "there is none") {
    const auto devices = FERROCU_TRY(Device::all());
    std::vector<Device> fitting;
    std::copy_if(devices.begin(), devices.end(), std::back_inserter(fitting), fits);
    if (fitting.size() == 1) {
        return fitting.front();
    }
    return fail(ErrorKind::no_device, concat("find GPU ", name),
                fitting.empty() ? concat(if_none, "; the GPUs are ", listing(devices))
                                : concat("it fits more than one: ", listing(fitting)));
}

std::string_view without(std::string_view text, std::string_view prefix) {
    return text.substr(text.starts_with(prefix) ? prefix.size() : 0);
}

/// The bare digits of a normalised UUID, which nvidia-smi -L wraps as "(UUID: GPU-...)".
std::string uuid_digits(std::string_view text) {
    if (text.starts_with('(') && text.ends_with(')')) {
        text = text.substr(1, text.size() - 2);
    }
    const std::string bare = normalise(without(text, "uuid:"));
    std::string digits(without(without(bare, "gpu-"), "mig-"));
    std::erase(digits, '-');
    return digits;
}

std::optional<std::uint64_t> parse_ordinal(std::string_view text) {
    // "gpu-1" is the start of a UUID, as it is in CUDA_VISIBLE_DEVICES.
    text = without(without(without(text, "cuda"), "gpu"), ":");
    const std::string digits = normalise(text);
    // The first group of a UUID has eight digits, which may all be decimal.
    return digits.size() < 8 ? parse_number(digits) : std::nullopt;
}

} // namespace

Result<std::vector<Device>> Device::best_first() {
    auto devices = FERROCU_TRY(all());
    const auto strength = [](const Device& device) {
        const DeviceProperties& is = device.properties();
        return std::tuple(is.compute_capability, is.sm_count, -device.ordinal());
    };
    std::sort(devices.begin(), devices.end(),
              [&](const Device& a, const Device& b) { return strength(b) < strength(a); });
    return devices;
}

Result<Device> Device::best() {
    const auto devices = FERROCU_TRY(best_first());
    if (devices.empty()) {
        return fail(CUDA_ERROR_NO_DEVICE, "choose a GPU");
    }
    return devices.front();
}

Result<Device> Device::at(int ordinal) {
    return only(concat(ordinal), [&](const Device& device) { return device.ordinal() == ordinal; });
}

Result<Device> Device::at(const PciAddress& address) {
    return only(address.to_string(), [&](const Device& device) {
        return device.properties().pci_address.matches(address);
    });
}

Result<Device> Device::borrow(CUdevice handle) {
    return only(concat(handle), [&](const Device& device) { return device.native() == handle; });
}

Result<Device> Device::find(std::string_view name) {
    const auto refuse = [&](std::string_view cause) {
        return only(quote(name), [](const Device&) { return false; }, cause);
    };
    if (name.size() > longest_input) {
        return refuse(concat("the name is longer than ", longest_input, " characters"));
    }
    const std::string normalised = normalise(name);
    if (normalised == "best" || normalised == "auto") {
        return best();
    }
    if (normalised == "rank") {
        return for_rank(FERROCU_TRY(local_rank()).value_or(0));
    }
    if (const auto ordinal = parse_ordinal(normalised); ordinal && !normalised.starts_with(':')) {
        return at(static_cast<int>(*ordinal));
    }
    const std::string digits = uuid_digits(normalised);
    if (digits.find(':') != std::string::npos) {
        const auto address = PciAddress::parse(normalised);
        return address ? at(*address) : refuse(address.error().cause());
    }
    // A bare digit or two is more likely a mistyped ordinal than the start of a UUID.
    if (digits.empty() || (digits.size() < 8 && normalised.find("gpu-") == std::string::npos)) {
        return refuse(R"(give an ordinal, a PCI address, a UUID, "best" or "rank")");
    }
    return only(quote(name), [&](const Device& device) {
        return uuid_digits(normalise(device.properties().uuid.to_string())).starts_with(digits);
    });
}

Result<std::vector<Device>> Device::find_all(std::string_view names) {
    std::vector<Device> devices;
    for (std::size_t start = 0; start <= names.size();) {
        const std::size_t end = std::min(names.find(',', start), names.size());
        devices.push_back(FERROCU_TRY(find(names.substr(start, end - start))));
        start = end + 1;
    }
    return devices;
}

Result<Device> Device::for_rank(int rank) {
    return for_rank(rank, FERROCU_TRY(best_first()));
}

Result<Device> Device::for_rank(int rank, std::span<const Device> devices) {
    if (rank < 0 || devices.empty()) {
        return fail(ErrorKind::invalid_argument, concat("choose a GPU for rank ", rank),
                    rank < 0 ? "ranks count from 0" : "the list of GPUs is empty");
    }
    return devices[static_cast<std::size_t>(rank) % devices.size()];
}

Result<std::optional<int>> local_rank() {
    for (const auto& [name, count] : rank_variables) {
        const std::string text = setting(name);
        // Python training scripts set it to -1 for "not distributed".
        if (text.empty() || text == "-1") {
            continue;
        }
        const auto rank = parse_number(text);
        if (!rank || *rank > static_cast<unsigned>(std::numeric_limits<int>::max())) {
            return fail(ErrorKind::invalid_setting, concat("read ", name, "=", quote(text)),
                        "a rank is a whole number from 0");
        }
        return static_cast<int>(*rank);
    }
    return std::nullopt;
}

} // namespace ferrocu
