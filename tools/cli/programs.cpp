#include "programs.hpp"
#include "output.hpp"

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

void prepend_to(const char* variable, const std::string& entry) {
    // An empty entry would mean the current folder.
    const char* rest = std::getenv(variable);
    setenv(variable, (rest != nullptr && *rest != '\0' ? entry + ":" + rest : entry).c_str(), 1);
}

int become(const std::vector<std::string>& command, const char* file) {
    std::vector<char*> arguments(command.size() + 1);
    for (std::size_t i = 0; i < command.size(); ++i) {
        arguments[i] = const_cast<char*>(command[i].c_str());
    }
    execvp(file != nullptr ? file : arguments.front(), arguments.data());
    const int error = errno;
    complain("run \"" + command.front() + "\": " + std::strerror(error));
    return error == ENOENT ? 127 : 126;
}

} // namespace cli
