// What every test program shares. The same program runs on the simulator and on a GPU.
#pragma once

#include "needs_driver.h"

#include <doctest/doctest.h>
#include <ferrocu_sim.h>

#include <cstddef>
#include <string>
#include <vector>

/// Ends this case, which is then reported with the reason and not counted as passed.
#define SKIP(reason) return ::test::skip(reason)

#define SIMULATOR_ONLY()                                                                           \
    if (ferrocu_sim() == nullptr) {                                                                \
        SKIP("needs the simulator");                                                               \
    }

#define GPU_ONLY()                                                                                 \
    if (ferrocu_sim() != nullptr) {                                                                \
        SKIP("needs a GPU");                                                                       \
    }

/// Runs the rest of this case in a new process, with these "NAME=value" settings.
#define IN_NEW_PROCESS(...)                                                                        \
    if (!::test::is_child()) {                                                                     \
        return ::test::expect_success(::test::run_this_case({__VA_ARGS__}));                       \
    }

/// The same, for settings that describe a simulated machine.
#define ON_MACHINE(...)                                                                            \
    if (!::test::is_child()) {                                                                     \
        SIMULATOR_ONLY()                                                                           \
    }                                                                                              \
    IN_NEW_PROCESS(__VA_ARGS__)

namespace test {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;
inline constexpr std::size_t gib = 1024 * mib;

void skip(const std::string& reason);

/// The name of the case that is running.
[[nodiscard]] std::string case_name();

struct Outcome {
    /// The exit status, or 128 and the signal that ended the process.
    int status = 0;
    /// Standard output and standard error, together.
    std::string output;

    [[nodiscard]] bool says(const std::string& text) const {
        return output.find(text) != std::string::npos;
    }
};

/// Runs a program to its end. A setting is "NAME=value", or "NAME" to unset it. A program that
/// hangs is ended after two minutes.
[[nodiscard]] Outcome run(const std::vector<std::string>& command,
                          const std::vector<std::string>& settings = {});

/// Runs the current case again in a new process, in which `is_child` is true.
[[nodiscard]] Outcome run_this_case(std::vector<std::string> settings = {});
[[nodiscard]] bool is_child();

/// Checks that the process ended well, and shows its output if not. A child's skip is passed on.
void expect_success(const Outcome& outcome);

/// Checks that the process said each of these, and shows its output if not.
void expect_said(const Outcome& outcome, const std::vector<std::string>& texts);

/// The full path of something in the build folder or the bundle, such as "tools/cli/ferrocu".
[[nodiscard]] std::string built(const std::string& path);

std::string read_file(const std::string& path);

/// A new empty folder, removed when this is dropped.
class Scratch {
public:
    Scratch();
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch();

    /// The path of a file in it, whose folders now exist.
    [[nodiscard]] std::string path(const std::string& name = "") const;
    /// Writes a file, and gives its path.
    std::string write(const std::string& name, const std::string& contents) const;
    [[nodiscard]] std::string read(const std::string& name) const;

private:
    std::string folder_;
};

} // namespace test
