#include "commands.hpp"
#include "output.hpp"
#include "programs.hpp"

#include <boost/launcher/launcher.hpp>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace cli {
namespace {

namespace launcher = ferrocu::boost;

/// Says whether the list had any.
bool remove_link_folders(const char* name, char other_separator) {
    const char* given = std::getenv(name);
    std::string list = given != nullptr ? std::string(given) + ":" : "";
    std::replace(list.begin(), list.end(), other_separator, ':');
    std::istringstream entries(list);
    std::string kept;
    bool has_removed = false;
    for (std::string entry; std::getline(entries, entry, ':');) {
        const bool is_ours = launcher::is_in_link_folder(entry);
        has_removed |= is_ours;
        kept += is_ours ? "" : ":" + entry;
    }
    if (has_removed) {
        kept.empty() ? unsetenv(name) : setenv(name, kept.c_str() + 1, 1);
    }
    return has_removed;
}

/// Sets the loader's variables, or gives the exit status of a failure.
int turn_on(const BoostOptions& options) try {
    const auto library =
        find_companion("ferrocu/libferrocu-boost.so", "../boost/libferrocu-boost.so");
    if (!library) {
        return complain("the boost library is missing: install ferrocu again");
    }
    // With no driver the program runs as it would, since it may do without a GPU.
    if (const auto driver = launcher::find_driver()) {
        const auto folder = launcher::link_folder(*library, *driver);
        prepend_to("LD_LIBRARY_PATH", folder);
        if (options.preloads) {
            prepend_to("LD_PRELOAD", folder / "libcuda.so.1");
        }
    } else if (options.reports || options.prints_path) {
        complain("there is no driver for CUDA 12 or later here, so nothing is boosted");
    }
    return 0;
} catch (const std::runtime_error& error) {
    return complain(error.what());
}

} // namespace

int boost(const BoostOptions& options) {
    // Under an earlier boost, the loader would find that one's library, or a stale link, for the
    // driver. It reads its variables only at the start.
    const bool was_preloaded = remove_link_folders("LD_PRELOAD", ' ');
    if (remove_link_folders("LD_LIBRARY_PATH", ';') || was_preloaded) {
        return become(options.own_command, "/proc/self/exe");
    }
    const int failure = turn_on(options);
    // Also after a failure, since the caller is about to replace its own value with this.
    if (options.prints_path) {
        const char* path = std::getenv("LD_LIBRARY_PATH");
        std::puts(path != nullptr ? path : "");
    }
    if (failure != 0 || options.prints_path) {
        return failure;
    }
    launcher::Tally* tally = options.reports ? &launcher::start_reporter() : nullptr;
    const int status = become(options.command);
    if (tally != nullptr) {
        tally->is_printed = true;
    }
    return status;
}

} // namespace cli
