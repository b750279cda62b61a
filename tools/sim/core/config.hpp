// The simulator's settings. Needs no CUDA header, so that a launcher can check them beforehand.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ferrocu::sim {

struct Model {
    std::string_view key;
    std::string_view name;
    int major, minor;
    int sms;
    int memory_gib;
    int clock_mhz, memory_clock_mhz, bus_bits, l2_mib;
    int threads_per_sm, blocks_per_sm, shared_kib_per_sm;
    int pci_id;
    bool data_centre;               // has ECC, GPUDirect RDMA and peer links
    bool coherent;                  // reads pageable memory through the host's page tables
    bool concurrent_managed = true; // the host may touch managed memory while a kernel runs
};

struct PciAddress {
    unsigned domain = 0, bus = 0, device = 0;
    bool operator==(const PciAddress&) const = default;
};

struct Gpu {
    const Model* model = nullptr;
    PciAddress pci;
    std::uint64_t memory = 0;
    std::array<unsigned char, 16> uuid{};
};

struct Fault {
    std::string_view function; // a base name, or "*"
    std::uint64_t nth = 1;
    bool onwards = false;
    int error = 0; // 0 leaves the choice to the function
    std::uint64_t seen = 0;
    bool from_settings = false;
};

/// What is done about a kind of mistake.
enum class Response { report, fail, ignore };

struct Settings {
    std::vector<Gpu> gpus;
    std::vector<std::size_t> visible;                    // indices into gpus, by ordinal
    std::set<std::pair<std::size_t, std::size_t>> links; // the first can reach the second
    bool repeats_a_gpu = false;                          // in CUDA_VISIBLE_DEVICES
    int driver = 13000;
    std::vector<Fault> faults;
    std::uint64_t seed = 0;
    Response leaks = Response::report;
    Response races = Response::fail;
    double timeout = 10; // seconds for which a kernel may wait in vain
    bool interprets_built_ins = false;
    std::optional<std::string> problem; // one line on the first bad setting
};

Settings read_settings();

/// What is wrong with the settings in the environment, if anything.
std::optional<std::string> settings_problem();

/// Throws std::invalid_argument, with the reason, if the text is malformed.
std::vector<Fault> parse_faults(std::string_view text);

/// Takes [domain:]bus:device[.function] and domain:bus:device, in hexadecimal.
std::optional<PciAddress> parse_pci_address(std::string_view text);

/// The base name of a simulated function, however it is spelled; empty if there is none.
std::string_view base_name(std::string_view function);

} // namespace ferrocu::sim
