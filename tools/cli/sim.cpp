#include "commands.hpp"
#include "output.hpp"

#include <core/config.hpp>

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

namespace cli {

namespace fs = std::filesystem;

std::optional<std::string> find_companion(const std::string& installed, const std::string& built) {
    const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
    for (const fs::path& path : {folder / built, folder / FERROCU_BIN_TO_LIB / installed}) {
        if (fs::is_regular_file(path)) {
            return path.lexically_normal();
        }
    }
    return std::nullopt;
}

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
    std::string path = fs::path(*library).parent_path();
    if (const char* rest = std::getenv("LD_LIBRARY_PATH"); rest != nullptr && *rest != '\0') {
        path.append(":").append(rest);
    }
    setenv("LD_LIBRARY_PATH", path.c_str(), 1);
    setenv("FERROCU_DRIVER", library->c_str(), 1);

    std::vector<char*> arguments(options.command.size() + 1);
    for (std::size_t i = 0; i < options.command.size(); ++i) {
        arguments[i] = const_cast<char*>(options.command[i].c_str());
    }
    execvp(arguments.front(), arguments.data());
    const int error = errno;
    complain("run \"" + options.command.front() + "\": " + std::strerror(error));
    // As a shell would.
    return error == ENOENT ? 127 : 126;
}

} // namespace cli
