// Running another program in the command's place.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace cli {

/// A file that comes with the command, wherever that is installed or built.
[[nodiscard]] std::optional<std::string> find_companion(const std::string& installed,
                                                        const std::string& built);

/// Puts an entry first in one of the loader's lists.
void prepend_to(const char* variable, const std::string& entry);

/// Runs `file`, or else the program that the first word names. It returns only if that fails, with
/// the status that a shell would give.
[[nodiscard]] int become(const std::vector<std::string>& command, const char* file = nullptr);

} // namespace cli
