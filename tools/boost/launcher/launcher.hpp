// Readying a process to become a boosted program. Failures are exceptions, whose text is for the
// user.
#pragma once

#include "../tally.hpp"

#include <filesystem>
#include <optional>
#include <string_view>

namespace ferrocu::boost {

/// The driver that this process's loader finds, unless there is none for CUDA 12 or later.
[[nodiscard]] std::optional<std::filesystem::path> find_driver();

/// The user's folder in which `library` has the driver's name, and the driver has another. It is
/// made or mended as needed.
[[nodiscard]] std::filesystem::path link_folder(const std::filesystem::path& library,
                                                const std::filesystem::path& driver);

/// Whether an entry of LD_LIBRARY_PATH or LD_PRELOAD is such a folder, or is in one.
[[nodiscard]] bool is_in_link_folder(std::string_view entry);

/// Asks for a report in the environment, and starts a process that prints it after this one has
/// ended, unless the library does at exit.
Tally& start_reporter();

} // namespace ferrocu::boost
