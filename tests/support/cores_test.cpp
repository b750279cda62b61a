#include "harness.hpp"

#include <cstdlib>
#include <map>

#include <ferrocu/support.hpp>

namespace {

constexpr const char* rank_settings[] = {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                                         "LOCAL_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE",
                                         "SLURM_STEP_TASKS_PER_NODE"};

/// The count on a 64-core machine with these files under /sys/fs/cgroup.
unsigned cores_with(const std::string& groups, const std::map<std::string, std::string>& files,
                    unsigned affinity = 64) {
    const test::Scratch root;
    root.write("proc/self/cgroup", groups);
    for (const auto& [name, text] : files) {
        root.write("sys/fs/cgroup/" + name, text + "\n");
    }
    return ferrocu::detail::count_usable_cores(affinity, 64, root.path());
}

void forget_ranks() {
    for (const char* name : rank_settings) {
        unsetenv(name);
    }
}

} // namespace

TEST_CASE("the usable cores are within the affinity and the tightest cgroup") {
    forget_ranks();
    CHECK(cores_with("", {}) == 64);
    CHECK(cores_with("", {}, 2) == 2);
    CHECK(cores_with("0::/\n", {{"cpu.max", "max 100000"}}) == 64);
    CHECK(cores_with("0::/\n", {{"cpu.max", "450000 100000"}}) == 4);
    CHECK(cores_with("0::/\n", {{"cpu.max", "10000 100000"}}) == 1);
    CHECK(cores_with("0::/a/b\n",
                     {{"a/b/cpu.max", "900000 100000"}, {"a/cpu.max", "300000 100000"}}) == 3);
    CHECK(cores_with("0::/not/mounted\n", {{"cpu.max", "600000 100000"}}) == 6);
    CHECK(cores_with("0::/a\n", {{"a/cpuset.cpus.effective", "0-3,8,10-11"}}) == 7);
}

TEST_CASE("version 1 cgroups limit the cores too") {
    forget_ranks();
    const std::string groups = "5:memory:/m\n4:cpu,cpuacct:/job\n3:cpuset:/job\n";
    const auto with_quota = [&](const std::string& folder, const std::string& quota) {
        return cores_with(groups, {{folder + "/cpu.cfs_quota_us", quota},
                                   {folder + "/cpu.cfs_period_us", "50000"},
                                   {"cpuset/job/cpuset.effective_cpus", "0-15"}});
    };
    CHECK(with_quota("cpu,cpuacct/job", "400000") == 8);
    CHECK(with_quota("cpu,cpuacct", "100000") == 2);
    CHECK(with_quota("cpu,cpuacct/job", "-1") == 16);
}

TEST_CASE("files that make no sense set no limit") {
    forget_ranks();
    CHECK(cores_with("nonsense\n\n:\n0::\n0::a\n", {{"cpu.max", "lots"}}) == 64);
    CHECK(cores_with("0::/\n", {{"cpu.max", "5 0"}, {"cpuset.cpus.effective", ""}}) == 64);
    CHECK(cores_with("0::/\n", {{"cpuset.cpus.effective", "many"}}) == 64);
}

TEST_CASE("ranks on one node share its cores, unless each is bound to its own") {
    forget_ranks();
    for (const std::string name : rank_settings) {
        CAPTURE(name);
        const auto with_ranks = [&](const char* ranks, unsigned affinity) {
            setenv(name.c_str(), ranks, 1);
            return cores_with("0::/\n", {{"cpu.max", "3200000 100000"}}, affinity);
        };
        CHECK(with_ranks("4", 64) == 8);
        CHECK(with_ranks("4", 8) == 8);
        CHECK(with_ranks("8(x2),3", 64) == 4);
        CHECK(with_ranks("100", 64) == 1);
        CHECK(with_ranks("0", 64) == 32);
        CHECK(with_ranks("some", 64) == 32);
        forget_ranks();
    }
}

TEST_CASE("the innermost launcher gives the count of ranks, as it gives the rank") {
    forget_ranks();
    setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "1", 1);
    setenv("LOCAL_WORLD_SIZE", "8", 1);
    CHECK(cores_with("", {}) == 8);
    forget_ranks();
}
