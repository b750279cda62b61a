// A made-up /proc and /sys.
#pragma once

#include "harness.hpp"

#include <map>

namespace test {

using Files = std::map<std::string, std::string>;

inline constexpr const char* usual_mounts =
    "24 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
    "31 30 0:27 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "32 30 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
    "33 30 0:29 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory";

struct Machine : Scratch {
    /// A file's name is under /sys/fs/cgroup, unless it starts with a slash.
    Machine(const std::string& groups, const Files& files) {
        write("proc/self/cgroup", groups);
        write("proc/self/mountinfo", usual_mounts);
        for (const auto& [name, text] : files) {
            write(name.starts_with('/') ? name.substr(1) : "sys/fs/cgroup/" + name, text + "\n");
        }
    }
};

} // namespace test
