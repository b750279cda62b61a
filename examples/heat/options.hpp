#pragma once

#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace heat {

inline constexpr const char* usage = R"(usage: mpirun -n RANKS heat [OPTION...]
Heat diffusion in a cube, a block for each rank, checked against a serial computation.
  --size N         cells along a side, up to 4096 (64)
  --steps N        steps to take (20)
  --devices LIST   GPUs to deal each node's ranks over, such as 0,2 (all, strongest first)
  --driver-copies  move halos with cuMemcpy3D, and not ferrocu's box copies
  --pinned         keep halos in pinned memory on the host
  --no-check       leave out the serial computation, which is slow for a large cube
)";

struct Options {
    std::size_t size = 64;
    std::size_t steps = 20;
    std::optional<std::string> devices;
    bool driver_copies = false;
    bool pinned = false;
    bool check = true;
    bool help = false;
    /// The argument that could not be understood.
    std::optional<std::string> mistake;
};

inline Options parse_options(std::span<char*> arguments) {
    Options options;
    for (std::size_t i = 1; i < arguments.size() && !options.mistake; ++i) {
        const std::string_view argument = arguments[i];
        const std::string_view name = argument.substr(0, argument.find('='));
        const auto value = [&]() -> std::string_view {
            if (name != argument) {
                return argument.substr(name.size() + 1);
            }
            return i + 1 < arguments.size() ? arguments[++i] : "";
        };
        const auto read = [&](std::size_t& number, std::size_t most) {
            const std::string_view text = value();
            const auto [end, error] =
                std::from_chars(text.data(), text.data() + text.size(), number);
            if (error != std::errc() || end != text.data() + text.size() || number == 0 ||
                number > most) {
                options.mistake = std::string(name) + " " + std::string(text);
            }
        };
        if (name == "--size") {
            read(options.size, 4096);
        } else if (name == "--steps") {
            read(options.steps, 1'000'000'000);
        } else if (name == "--devices") {
            options.devices = value();
        } else if (argument == "--driver-copies") {
            options.driver_copies = true;
        } else if (argument == "--pinned") {
            options.pinned = true;
        } else if (argument == "--no-check") {
            options.check = false;
        } else if (argument == "--help" || argument == "-h") {
            options.help = true;
        } else {
            options.mistake = argument;
        }
    }
    return options;
}

} // namespace heat
