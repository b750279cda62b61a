#include "config.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <stdexcept>

#include <ferrocu/support.hpp>

namespace ferrocu::sim {
namespace {

// clang-format off
constexpr Model models[] = {
    {"h100",    "NVIDIA H100 80GB HBM3",    9, 0, 132,  80, 1980,  2619, 5120,  50, 2048, 32, 228, 0x2330, true,  false},
    {"h200",    "NVIDIA H200",              9, 0, 132, 140, 1980,  3201, 6016,  60, 2048, 32, 228, 0x2335, true,  false},
    {"a100",    "NVIDIA A100-SXM4-80GB",    8, 0, 108,  80, 1410,  1593, 5120,  40, 2048, 32, 164, 0x20b2, true,  false},
    {"v100",    "Tesla V100-SXM2-32GB",     7, 0,  80,  32, 1530,   877, 4096,   6, 2048, 32,  96, 0x1db5, true,  false},
    {"t4",      "Tesla T4",                 7, 5,  40,  16, 1590,  5001,  256,   4, 1024, 16,  64, 0x1eb8, true,  false},
    {"l4",      "NVIDIA L4",                8, 9,  58,  24, 2040,  6251,  192,  48, 1536, 24, 100, 0x27b8, true,  false},
    {"b200",    "NVIDIA B200",             10, 0, 148, 180, 1965,  3996, 7680, 126, 2048, 32, 228, 0x2901, true,  false},
    {"rtx5090", "NVIDIA GeForce RTX 5090", 12, 0, 170,  32, 2407, 14001,  512,  96, 1536, 24, 100, 0x2b85, false, false},
    {"wsl2",    "NVIDIA GeForce RTX 5090", 12, 0, 170,  32, 2407, 14001,  512,  96, 1536, 24, 100, 0x2b85, false, false, false},
    {"gh200",   "NVIDIA GH200 480GB",       9, 0, 132,  96, 1980,  2619, 6144,  60, 2048, 32, 228, 0x2342, true,  true},
};
// clang-format on

constexpr std::string_view function_names[] = {
#define FUNCTION(name, since, symbol) name,
#define PER_THREAD(name, since, symbol)
#include "functions.def"
#undef PER_THREAD
#undef FUNCTION
};

constexpr std::pair<std::string_view, int> result_names[] = {
#define RESULT(name, number, text) {name, number},
#include "results.def"
#undef RESULT
};

char lower(char c) {
    return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

/// Lower case with no white space, the only form that the parsers below have to know.
std::string plain(std::string_view text) {
    std::string result;
    for (const char c : text) {
        if (c != ' ' && (c < '\t' || c > '\r')) {
            result += lower(c);
        }
    }
    return result;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> parts;
    for (auto at = text.find(separator); at != text.npos; at = text.find(separator)) {
        parts.push_back(text.substr(0, at));
        text.remove_prefix(at + 1);
    }
    parts.push_back(text);
    return parts;
}

std::optional<std::uint64_t> number(std::string_view text, int base = 10) {
    std::uint64_t value = 0;
    const char* first = std::to_address(text.begin());
    const char* last = first + text.size();
    const auto [end, error] = std::from_chars(first, last, value, base);
    return error == std::errc{} && end == last ? std::optional(value) : std::nullopt;
}

[[noreturn]] void refuse(std::string_view text, const std::string& expected) {
    throw std::invalid_argument("'" + std::string(text) + "' is not " + expected);
}

std::uint64_t parse_memory(std::string_view text) {
    if (const auto bytes = detail::parse_size(text);
        bytes && *bytes >= 1 && *bytes <= 1ULL << 44U) {
        return *bytes;
    }
    refuse(text, "a memory size up to 16TiB, such as 256MiB or 8GiB");
}

const Model& parse_model(std::string_view text) {
    std::string known;
    for (const Model& model : models) {
        if (model.key == text) {
            return model;
        }
        known += std::string(model.key) + ", ";
    }
    refuse(text, "a GPU model; use a comma list of " + known + "or none alone");
}

/// Depends on the GPU's description alone, so that every process agrees on it.
std::array<unsigned char, 16> make_uuid(const Gpu& gpu) {
    std::uint64_t bits = (std::uint64_t{gpu.pci.domain} << 32) + (gpu.pci.bus << 24) +
                         (gpu.pci.device << 16) + static_cast<unsigned>(gpu.model->pci_id);
    std::array<unsigned char, 16> uuid{};
    for (unsigned char& byte : uuid) {
        bits = (bits ^ (bits >> 29)) * 0x9e3779b97f4a7c15U + 1;
        byte = static_cast<unsigned char>(bits >> 56);
    }
    return uuid;
}

std::vector<Gpu> parse_gpus(std::string_view text) {
    std::vector<Gpu> gpus;
    if (text == "none") {
        return gpus;
    }
    const auto items = split(text.empty() ? "h100" : text, ',');
    if (items.size() > 32) {
        refuse(text, "a list of at most 32 GPUs");
    }
    for (const std::string_view item : items) {
        const auto field = [&](std::size_t from) {
            return item.substr(from, item.find_first_of("@/", from) - from);
        };
        if (std::ranges::count(item, '@') > 1 || std::ranges::count(item, '/') > 1) {
            refuse(item, "of the form MODEL[@PCI-ADDRESS][/MEMORY]");
        }
        Gpu gpu;
        gpu.model = &parse_model(field(0));
        gpu.memory = static_cast<std::uint64_t>(gpu.model->memory_gib) << 30;
        gpu.pci.bus = 0x1b + 7 * static_cast<unsigned>(gpus.size());
        if (const auto at = item.find('/'); at != item.npos) {
            gpu.memory = parse_memory(field(at + 1));
        }
        if (const auto at = item.find('@'); at != item.npos) {
            const auto pci = parse_pci_address(field(at + 1));
            if (!pci) {
                refuse(field(at + 1), "a PCI address such as 0000:3e:00.0");
            }
            gpu.pci = *pci;
        }
        if (std::ranges::any_of(gpus, [&](const Gpu& other) { return other.pci == gpu.pci; })) {
            refuse(item, "at a PCI address of its own");
        }
        gpu.uuid = make_uuid(gpu);
        gpus.push_back(gpu);
    }
    return gpus;
}

auto parse_links(std::string_view text, const std::vector<Gpu>& gpus) {
    decltype(Settings::links) links;
    if (text.empty() || text == "all") {
        for (std::size_t a = 0; a < gpus.size(); ++a) {
            for (std::size_t b = 0; b < gpus.size(); ++b) {
                if (a != b && gpus[a].model == gpus[b].model) {
                    links.emplace(a, b);
                }
            }
        }
    } else if (text != "none") {
        for (const std::string_view item : split(text, ',')) {
            const auto at = item.find_first_of("->");
            const auto from = number(item.substr(0, at));
            const auto to = at == item.npos ? std::nullopt : number(item.substr(at + 1));
            if (!from || !to || *from == *to || std::max(*from, *to) >= gpus.size()) {
                refuse(item, "all, none, or a link such as 0-1 or 0>1 between two of the " +
                                 std::to_string(gpus.size()) + " GPUs");
            }
            links.emplace(*from, *to);
            if (item[at] == '-') {
                links.emplace(*to, *from);
            }
        }
    }
    return links;
}

int parse_driver(std::string_view text) {
    if (text.empty()) {
        return Settings().driver;
    }
    for (const auto& [major, last_minor] : {std::pair{12, 9}, {13, 2}}) {
        const std::string name = std::to_string(major);
        for (int minor = 0; minor <= last_minor; ++minor) {
            if (text == name || text == name + "." + std::to_string(minor)) {
                return 1000 * major + 10 * minor;
            }
        }
    }
    refuse(text, "a driver version; use 12.0 to 12.9, or 13.0 to 13.2");
}

int parse_error(std::string_view text) {
    for (const auto& [name, code] : result_names) {
        const std::string full = plain(name);
        if (code != 0 && (full == text || full == "cuda_error_" + std::string(text) ||
                          number(text) == static_cast<std::uint64_t>(code))) {
            return code;
        }
    }
    refuse(text, "a driver error; use a name or number such as OUT_OF_MEMORY or 700");
}

Fault parse_fault(std::string_view item) {
    const auto parts = split(item, ':');
    Fault fault;
    fault.function = parts[0] == "*" ? "*" : base_name(parts[0]);
    if (fault.function.empty()) {
        refuse(parts[0], "a simulated driver function; use a name such as cuMemAlloc, or *");
    }
    if (parts.size() > 1) {
        fault.onwards = parts[1].ends_with('+');
        fault.nth = number(parts[1].substr(0, parts[1].size() - fault.onwards)).value_or(0);
    }
    if (fault.nth == 0 || parts.size() > 3) {
        refuse(item, "of the form FUNCTION[:N[+][:ERROR]], where N counts from 1");
    }
    if (parts.size() == 3) {
        fault.error = parse_error(parts[2]);
    }
    return fault;
}

std::uint64_t parse_seed(std::string_view text) {
    const auto seed = text.starts_with("0x") ? number(text.substr(2), 16) : number(text);
    if (!seed && !text.empty()) {
        refuse(text, "a whole number from 0 to 2^64 - 1");
    }
    return seed.value_or(0);
}

double parse_timeout(std::string_view text) {
    const auto seconds = number(text.substr(0, text.size() - (text.ends_with('s') ? 1 : 0)));
    if (!text.empty() && seconds.value_or(0) == 0) {
        refuse(text, "a whole number of seconds from 1 up");
    }
    return text.empty() ? Settings().timeout : static_cast<double>(seconds.value_or(0));
}

bool parse_built_ins(std::string_view text) {
    if (!text.empty() && text != "host" && text != "ptx") {
        refuse(text, "one of host and ptx");
    }
    return text == "ptx";
}

Response parse_response(std::string_view text, Response usual) {
    if (text.empty()) {
        return usual;
    }
    if (text == "report") {
        return Response::report;
    }
    if (text != "fail" && text != "ignore") {
        refuse(text, "one of report, fail and ignore");
    }
    return text == "fail" ? Response::fail : Response::ignore;
}

bool has_uuid(const Gpu& gpu, std::string_view text) {
    std::string digits = "gpu";
    for (const unsigned char byte : gpu.uuid) {
        digits += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    }
    std::string prefix(text);
    std::erase(prefix, '-');
    return prefix.size() > 3 && digits.starts_with(prefix);
}

/// As in the real driver, the list ends silently at the first entry that names no one GPU.
std::vector<std::size_t> visible_gpus(const std::vector<Gpu>& gpus) {
    std::vector<std::size_t> visible;
    const char* variable = std::getenv("CUDA_VISIBLE_DEVICES");
    if (variable == nullptr) {
        while (visible.size() < gpus.size()) {
            visible.push_back(visible.size());
        }
        return visible;
    }
    const std::string text = plain(variable);
    for (const std::string_view item : split(text, ',')) {
        // The driver reads an ordinal as strtol does, and ignores what follows it.
        const std::string_view digits = item.substr(item.starts_with('+') ? 1 : 0);
        const auto ordinal = number(digits.substr(0, digits.find_first_not_of("0123456789")));
        std::vector<std::size_t> matches;
        for (std::size_t index = 0; index < gpus.size(); ++index) {
            if (ordinal == index || has_uuid(gpus[index], item)) {
                matches.push_back(index);
            }
        }
        if (matches.size() != 1) {
            break;
        }
        visible.push_back(matches[0]);
    }
    return visible;
}

} // namespace

std::string_view base_name(std::string_view function) {
    const std::string spelled = plain(function);
    const std::string_view wanted = std::string_view(spelled).substr(0, spelled.find("_v"));
    for (const std::string_view name : function_names) {
        if (std::ranges::equal(name, wanted, {}, lower)) {
            return name;
        }
    }
    return {};
}

std::optional<PciAddress> parse_pci_address(std::string_view text) {
    const auto halves = split(text, '.');
    auto parts = split(halves[0], ':');
    if (parts.size() == 2 && halves.size() == 2) {
        parts.insert(parts.begin(), "0");
    }
    if (parts.size() != 3 || halves.size() > 2 || (halves.size() == 2 && halves[1] != "0")) {
        return std::nullopt;
    }
    const auto domain = number(parts[0], 16);
    const auto bus = number(parts[1], 16);
    const auto device = number(parts[2], 16);
    if (!domain || !bus || !device || *domain > 0x7fffffff || *bus > 0xff || *device > 0x1f) {
        return std::nullopt;
    }
    return PciAddress{static_cast<unsigned>(*domain), static_cast<unsigned>(*bus),
                      static_cast<unsigned>(*device)};
}

std::vector<Fault> parse_faults(std::string_view text) {
    std::vector<Fault> faults;
    const std::string list = plain(text);
    if (!list.empty()) {
        for (const std::string_view item : split(list, ',')) {
            faults.push_back(parse_fault(item));
        }
    }
    return faults;
}

Settings read_settings() {
    Settings settings;
    std::string variable;
    const auto read = [&](const char* name) {
        variable = name;
        const char* value = std::getenv(name);
        // What a file of settings, or a hand, leaves round a value.
        std::string text = plain(value != nullptr ? value : "");
        const char* padding = "\xEF\xBB\xBF\"',";
        text.erase(text.find_last_not_of(padding) + 1);
        return text.erase(0, text.find_first_not_of(padding));
    };
    try {
        settings.gpus = parse_gpus(read("FERROCU_SIM_GPUS"));
        settings.links = parse_links(read("FERROCU_SIM_PEERS"), settings.gpus);
        settings.driver = parse_driver(read("FERROCU_SIM_DRIVER"));
        settings.faults = parse_faults(read("FERROCU_SIM_FAIL"));
        for (Fault& fault : settings.faults) {
            fault.from_settings = true;
        }
        settings.seed = parse_seed(read("FERROCU_SIM_SEED"));
        settings.leaks = parse_response(read("FERROCU_SIM_LEAKS"), settings.leaks);
        settings.races = parse_response(read("FERROCU_SIM_RACES"), settings.races);
        settings.timeout = parse_timeout(read("FERROCU_SIM_TIMEOUT"));
        settings.interprets_built_ins = parse_built_ins(read("FERROCU_SIM_BUILT_INS"));
        settings.visible = visible_gpus(settings.gpus);
        const std::set distinct(settings.visible.begin(), settings.visible.end());
        settings.repeats_a_gpu = distinct.size() != settings.visible.size();
    } catch (const std::invalid_argument& error) {
        settings.problem = variable + ": " + error.what();
    }
    return settings;
}

std::optional<std::string> settings_problem() {
    return read_settings().problem;
}

} // namespace ferrocu::sim
