#include "commands.hpp"
#include "output.hpp"
#include "programs.hpp"

#include <core/config.hpp>

#include <cstdlib>
#include <filesystem>

namespace cli {

int sim(const SimOptions& options) {
    const auto library = find_companion("ferrocu/sim/libcuda.so.1", "../sim/libcuda.so.1");
    if (!library) {
        return complain("the simulator is missing: install ferrocu again");
    }
    for (const auto& [name, value] : options.settings) {
        setenv(name.c_str(), value.c_str(), 1);
    }
    if (const auto problem = ferrocu::sim::settings_problem()) {
        return complain(*problem);
    }
    // The path serves programs that link the driver, and the setting those that drop the path.
    prepend_to("LD_LIBRARY_PATH", std::filesystem::path(*library).parent_path());
    setenv("FERROCU_DRIVER", library->c_str(), 1);
    // So that an overrun of a pool's buffer is seen.
    setenv("FERROCU_GUARDS", "on", 0);
    setenv("NVTX_INJECTION64_PATH", library->c_str(), 0);
    return become(options.command);
}

} // namespace cli
