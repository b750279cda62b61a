#include "machine.hpp"

#include <cstdlib>
#include <locale>

#include <ferrocu/support.hpp>

namespace {

constexpr const char* rank_settings[] = {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                                         "LOCAL_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE",
                                         "SLURM_STEP_TASKS_PER_NODE"};

/// The count on a 64-core machine with these files.
unsigned cores_with(const std::string& groups, const test::Files& files, unsigned affinity = 64) {
    return ferrocu::detail::count_usable_cores(affinity, 64, test::Machine(groups, files).path());
}

void forget_ranks() {
    unsetenv("SLURM_NODEID");
    unsetenv("TORCHELASTIC_RUN_ID");
    for (const char* name : rank_settings) {
        unsetenv(name);
    }
}

/// Adds a process, and makes it this one if its id is 100.
void add_process(test::Files& files, int id, int parent, const std::string& cores = "0-63") {
    const std::string status =
        ferrocu::detail::concat("Name:\ta b\nPid:\t", id, "\nPPid:\t", parent,
                                "\nCpus_allowed:\tff\nCpus_allowed_list:\t", cores);
    files[ferrocu::detail::concat("/proc/", id, "/status")] = status;
    files[ferrocu::detail::concat("/proc/", parent, "/task/", parent, "/children")] +=
        std::to_string(id) + " ";
    if (id == 100) {
        files["/proc/self/status"] = status;
    }
}

struct FrenchNumbers : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return ' '; }
    std::string do_grouping() const override { return "\3"; }
};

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

TEST_CASE("each rank of an outer launcher may run a torchrun of its own") {
    forget_ranks();
    setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "2", 1);
    setenv("LOCAL_WORLD_SIZE", "2", 1);
    CHECK(cores_with("", {}) == 32);
    setenv("TORCHELASTIC_RUN_ID", "none", 1);
    CHECK(cores_with("", {}) == 16);
    unsetenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    CHECK(cores_with("", {}) == 32);
    forget_ranks();
}

TEST_CASE("Slurm gives a count for each node in order") {
    forget_ranks();
    const auto on_node = [](const char* counts, const char* node) {
        setenv("SLURM_STEP_TASKS_PER_NODE", counts, 1);
        setenv("SLURM_NODEID", node, 1);
        return cores_with("", {});
    };
    CHECK(on_node("1,8", "0") == 64);
    CHECK(on_node("1,8", "1") == 8);
    CHECK(on_node("2(x3),4,16(x2)", "2") == 32);
    CHECK(on_node("2(x3),4,16(x2)", "3") == 16);
    CHECK(on_node("2(x3),4,16(x2)", "5") == 4);
    // On an unknown node, the fullest.
    CHECK(on_node("1,8", "") == 8);
    CHECK(on_node("1,8", "2") == 8);
    forget_ranks();
}

TEST_CASE("cgroups are found wherever they are mounted") {
    forget_ranks();
    const auto mounted = [](const char* groups, const std::string& mount, test::Files files) {
        files["/proc/self/mountinfo"] = "30 1 0:26 " + mount;
        return cores_with(groups, files);
    };
    CHECK(mounted("0::/a\n", R"(/ /my\040groups rw - cgroup2 none rw)",
                  {{"/my groups/a/cpu.max", "300000 100000"}}) == 3);
    CHECK(mounted("3:cpuacct,cpu:/a\n", "/ /cg/c rw master:1 - cgroup none rw,cpuacct,cpu",
                  {{"/cg/c/a/cpu.cfs_quota_us", "500"}, {"/cg/c/a/cpu.cfs_period_us", "100"}}) ==
          5);
    // A container that sees the host's path, and a mount of its own part of the tree.
    const test::Files nested{{"/cg/cpu.max", "800000 100000"}, {"/cg/b/cpu.max", "200000 100000"}};
    CHECK(mounted("0::/docker/a\n", "/docker/a /cg ro - cgroup2 none rw", nested) == 8);
    CHECK(mounted("0::/docker/a/b\n", "/docker/a /cg ro - cgroup2 none rw", nested) == 2);
    CHECK(mounted("0::/docker/ab\n", "/docker/a /cg ro - cgroup2 none rw", nested) == 64);
    CHECK(mounted("0::/../b\n", "/ /cg ro - cgroup2 none rw", nested) == 64);
    CHECK(mounted("0::/a:b\n", "/ /cg ro - cgroup2 none rw", {{"/cg/a:b/cpu.max", "6 1"}}) == 6);
}

TEST_CASE("a cgroup's limit is divided only among the ranks that are in it") {
    forget_ranks();
    setenv("SLURM_STEP_TASKS_PER_NODE", "4", 1);
    // This rank has a wrapper script and a child of its own.
    test::Files files{{"job/0/cgroup.procs", "99\n100\n101"},
                      {"job/1/cgroup.procs", "200"},
                      {"job/2/cgroup.procs", "300\n301"},
                      {"job/3/cgroup.procs", "400"}};
    for (const auto& [id, parent] :
         {std::pair(99, 2), {100, 99}, {101, 100}, {200, 2}, {300, 2}, {301, 300}, {400, 2}}) {
        add_process(files, id, parent);
    }
    const auto with = [&](const std::string& name, const std::string& limit) {
        test::Files limited = files;
        limited[name] = limit;
        return cores_with("0::/job/0\n", limited);
    };
    CHECK(with("job/0/cpu.max", "800000 100000") == 8);
    CHECK(with("job/0/cpuset.cpus.effective", "0-11") == 12);
    CHECK(with("job/cpu.max", "800000 100000") == 2);
    files["job/0/cgroup.procs"] += "\n200";
    CHECK(with("job/0/cpu.max", "800000 100000") == 4);
    forget_ranks();
}

TEST_CASE("ranks that are bound to the same cores share them") {
    forget_ranks();
    setenv("LOCAL_WORLD_SIZE", "4", 1);
    const auto beside = [](std::initializer_list<const char*> others) {
        test::Files files;
        int id = 100;
        add_process(files, id, 2, "0-15");
        for (const char* cores : others) {
            add_process(files, ++id, 2, cores);
        }
        return cores_with("", files, 16);
    };
    CHECK(beside({"0-15", "0-15", "0-15"}) == 4);
    CHECK(beside({"0-15", "16-31", "16-31"}) == 8);
    CHECK(beside({"16-31", "32-47", "48-63"}) == 16);
    forget_ranks();
}

TEST_CASE("the global locale changes nothing that is read or written") {
    forget_ranks();
    const std::locale before = std::locale::global({std::locale::classic(), new FrenchNumbers});
    CHECK(cores_with("0::/\n", {{"cpu.max", "400000 100000"}}) == 4);
    CHECK(ferrocu::detail::parse_size("1.5K").value_or(0) == 1536);
    CHECK(ferrocu::detail::format_size(1000 * 1024 + 512) == "1000.5 KiB");
    std::locale::global(before);
}
