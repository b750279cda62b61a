// What the system says of this process's threads.
#pragma once

#include "harness.hpp"

#include <sched.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <thread>

namespace test {

inline std::vector<unsigned> cores_of(pid_t thread) {
    cpu_set_t mask{};
    sched_getaffinity(thread, sizeof mask, &mask);
    std::vector<unsigned> cores;
    for (unsigned core = 0; core < CPU_SETSIZE; ++core) {
        if (CPU_ISSET(core, &mask)) {
            cores.push_back(core);
        }
    }
    return cores;
}

inline void bind_thread(pid_t thread, const std::vector<unsigned>& cores) {
    cpu_set_t mask{};
    for (const unsigned core : cores) {
        CPU_SET(core, &mask);
    }
    REQUIRE(sched_setaffinity(thread, sizeof mask, &mask) == 0);
}

/// The workers' ids, once there are `count` for which `is_right` holds and no others. Empty if that
/// does not come about.
template <class Predicate>
std::vector<pid_t> await_workers(std::size_t count, const Predicate& is_right) {
    for (int round = 0; round < 20'000; ++round) {
        std::vector<pid_t> workers;
        bool are_right = true;
        for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
            std::string name;
            if (std::ifstream(task.path() / "comm") >> name && name == "ferrocu-copy") {
                are_right &= is_right(workers.emplace_back(std::stoi(task.path().filename())));
            }
        }
        if (are_right && workers.size() == count) {
            return workers;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return {};
}

} // namespace test
