#include <ferrocu/try.hpp>

#include <cuda.h>
#include <cudaTypedefs.h>

import ferrocu.support;
import ferrocu.error;
import ferrocu.driver;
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

/// Why there may be more GPUs than these.
std::string those_left_out(const std::vector<Device>& devices) {
    std::string text;
    for (int ordinal = 0; ordinal < Device::count().value_or(0); ++ordinal) {
        if (std::none_of(devices.begin(), devices.end(),
                         [&](const Device& device) { return device.ordinal() == ordinal; })) {
            const auto device = Device::at(ordinal);
            text += concat("; GPU ", ordinal, " did not answer", device ? "" : ": ",
                           device ? "" : device.error().cause());
        }
    }
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    return visible == nullptr ? text
                              : concat(text, "; CUDA_VISIBLE_DEVICES is set to ", quote(visible));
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
                fitting.empty()
                    ? concat(if_none, "; the GPUs are ", listing(devices), those_left_out(devices))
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
    // The older name of a MIG instance is "MIG-GPU-uuid/1/0". A process sees one instance of a GPU.
    const std::size_t end = bare.starts_with("mig-gpu-") ? bare.find('/') : std::string::npos;
    std::string digits(without(without(std::string_view(bare).substr(0, end), "mig-"), "gpu-"));
    std::erase(digits, '-');
    return digits;
}

/// A MIG instance also answers to its GPU's UUID, which the first cuDeviceGetUuid gives.
bool has_uuid(const Device& device, std::string_view digits) {
    const auto fits = [&](const Uuid& uuid) {
        return uuid_digits(normalise(uuid.to_string())).starts_with(digits);
    };
    static const driver::Entry<PFN_cuDeviceGetUuid_v11040> get_whole("cuDeviceGetUuid", 9020);
    CUuuid whole{};
    return fits(device.properties().uuid) ||
           (get_whole.raw(&whole, device.native()) == CUDA_SUCCESS &&
            fits(std::bit_cast<Uuid>(whole)));
}

std::optional<std::uint64_t> parse_ordinal(std::string_view text) {
    // "gpu-1" is the start of a UUID, as it is in CUDA_VISIBLE_DEVICES.
    text = without(without(without(text, "cuda"), "gpu"), ":");
    const std::string digits(without(normalise(text), "+"));
    // The first group of a UUID has eight digits, which may all be decimal.
    return digits.size() < 8 ? parse_number(digits) : std::nullopt;
}

/// The normalised names in a list, without blanks, and up to any negative number.
std::vector<std::string> names_in(std::string_view list) {
    std::vector<std::string> names;
    for (std::size_t start = 0; start < list.size();) {
        const std::size_t end = std::min(list.find_first_of(",\n", start), list.size());
        std::string name = normalise(list.substr(start, end - start));
        if (name.starts_with('-') && parse_number(name.substr(1))) {
            break;
        }
        if (!name.empty()) {
            names.push_back(std::move(name));
        }
        start = end + 1;
    }
    return names;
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
    if (ordinal >= 0 && ordinal < FERROCU_TRY(count())) {
        return open(ordinal);
    }
    return only(concat(ordinal), [](const Device&) { return false; });
}

Result<Device> Device::at(const PciAddress& address) {
    return only(address.to_string(), [&](const Device& device) {
        return device.properties().pci_address.matches(address);
    });
}

Result<Device> Device::borrow(CUdevice handle) {
    // A handle is its ordinal in every driver so far, and then no other GPU need be asked.
    if (handle >= 0 && handle < FERROCU_TRY(count())) {
        if (const auto device = open(handle); !device || device->native() == handle) {
            return device;
        }
    }
    return only(concat(handle), [&](const Device& device) { return device.native() == handle; });
}

Result<Device> Device::find(std::string_view name) {
    const auto refuse = [&](std::string_view cause) {
        return only(quote(name), [](const Device&) { return false; }, cause);
    };
    if (name.size() > longest_input) {
        return refuse(concat("the name is longer than ", longest_input, " characters"));
    }
    const std::vector<std::string> names = names_in(name);
    if (names.size() > 1) {
        return refuse("it is a list, and one GPU is wanted");
    }
    const std::string normalised = names.empty() ? "" : names.front();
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
    return only(quote(name), [&](const Device& device) { return has_uuid(device, digits); });
}

Result<std::vector<Device>> Device::find_all(std::string_view names) {
    std::vector<Device> devices;
    for (const std::string& name : names_in(names)) {
        devices.push_back(FERROCU_TRY(find(name)));
    }
    if (devices.empty()) {
        return fail(
            only(quote(names), [](const Device&) { return false; }, "the list names none").error());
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
