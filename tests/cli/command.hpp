#pragma once

#include "harness.hpp"

namespace test {

inline std::string command() {
    return built("tools/cli/ferrocu");
}

/// Runs the command on the driver that the tests have.
inline Outcome ferrocu(std::vector<std::string> arguments,
                       const std::vector<std::string>& settings = {}) {
    arguments.insert(arguments.begin(), command());
    return run(arguments, settings);
}

/// Runs it under `ferrocu sim` with these flags.
inline Outcome simulated(std::vector<std::string> flags,
                         const std::vector<std::string>& arguments) {
    flags.insert(flags.begin(), "sim");
    flags.insert(flags.end(), {"--", command()});
    flags.insert(flags.end(), arguments.begin(), arguments.end());
    return ferrocu(flags, {"FERROCU_DRIVER", "LD_LIBRARY_PATH"});
}

inline void expect(const Outcome& outcome, int status, const std::string& words) {
    CHECK_MESSAGE(outcome.status == status, outcome.output);
    CHECK_MESSAGE(outcome.says(words), outcome.output);
}

} // namespace test
