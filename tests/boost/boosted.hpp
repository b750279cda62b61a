#pragma once

#include "command.hpp"

#include <sched.h>

#define NEEDS_TWO_CORES()                                                                          \
    if (!::test::has_two_cores()) {                                                                \
        SKIP("needs two cores");                                                                   \
    }

namespace test {

inline bool has_two_cores() {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_COUNT(&allowed) >= 2;
}

inline std::string copier() {
    return built("tests/boost/copier");
}

/// A user whose folders are new, and who lets the engine have all the cores.
struct User {
    [[nodiscard]] Outcome run(const std::vector<std::string>& words,
                              const std::vector<std::string>& more = {}) const {
        std::vector<std::string> settings{"XDG_RUNTIME_DIR=" + scratch.path(),
                                          "XDG_CACHE_HOME",
                                          "HOME",
                                          "FERROCU_STAGING=16",
                                          "FERROCU_BOOST_REPORT",
                                          "FERROCU_SIM_LEAKS=ignore"};
        settings.insert(settings.end(), more.begin(), more.end());
        return test::run(words, settings);
    }

    [[nodiscard]] Outcome boost(std::vector<std::string> words,
                                const std::vector<std::string>& more = {}) const {
        words.insert(words.begin(), {command(), "boost"});
        return run(words, more);
    }

    Scratch scratch;
};

} // namespace test
