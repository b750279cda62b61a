#pragma once

#include "harness.hpp"

namespace test {

/// Runs one of the programs in programs/, as `ferrocu sim` does where there is no GPU.
inline Outcome run_program(const std::string& variant, const std::string& name,
                           std::vector<std::string> settings = {}) {
    std::vector<std::string> command{built("tests/interpreter/" + variant), name};
    if (ferrocu_sim() != nullptr) {
        command.insert(command.begin(),
                       {built("tools/cli/ferrocu"), "sim", "--leaks", "ignore", "--"});
        // The command must need neither.
        settings.insert(settings.end(), {"LD_LIBRARY_PATH", "FERROCU_DRIVER"});
    }
    return run(command, settings);
}

} // namespace test
