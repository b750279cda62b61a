#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>

import ferrocu.support;

namespace ferrocu::detail {
namespace {

/// Room for 8,192 cores; one cpu_set_t stops at 1,024.
using CpuMask = std::array<cpu_set_t, 8>;

/// The main thread's mask. The calling thread's may be one core that a runtime pinned it to.
std::optional<CpuMask> process_affinity() {
    CpuMask mask{};
    return sched_getaffinity(getpid(), sizeof mask, mask.data()) == 0 ? std::optional(mask)
                                                                      : std::nullopt;
}

std::string first_line(const std::string& path) {
    std::ifstream file(path);
    std::string line;
    std::getline(file, line);
    return line;
}

/// The cores in "quota period". "max" and -1 mean that there is no quota.
std::uint64_t quota_in(const std::string& text) {
    std::istringstream fields(text);
    long long quota = 0;
    long long period = 0;
    return fields >> quota >> period && quota > 0 && period > 0 ? std::max(1LL, quota / period)
                                                                : UINT32_MAX;
}

/// The cores in a list such as "0-3,8".
std::uint64_t cores_in(const std::string& text) {
    std::istringstream ranges(text);
    std::uint64_t count = 0;
    for (std::string range; std::getline(ranges, range, ',');) {
        const std::size_t dash = range.find('-');
        const auto first = parse_number(range.substr(0, dash));
        const auto last = parse_number(range.substr(dash + 1));
        count += first && last && *first <= *last ? *last - *first + 1 : 0;
    }
    return count != 0 ? count : UINT32_MAX;
}

/// The tightest limit on any of this process's cgroups or their ancestors, in v1 or v2.
std::uint64_t cgroup_cores(const std::string& root) {
    std::uint64_t cores = UINT32_MAX;
    std::ifstream groups(root + "/proc/self/cgroup");
    for (std::string line; std::getline(groups, line);) {
        const std::size_t first = line.find(':');
        const std::size_t second = line.find(':', first + 1);
        const std::string controllers = line.substr(first + 1, second - first - 1);
        if (!controllers.empty() && controllers.find("cpu") == std::string::npos) {
            continue;
        }
        // In a container the path may name folders that are not mounted; its top always is.
        for (std::string path = line.substr(second + 1);; path.erase(path.rfind('/'))) {
            const std::string at = concat(root, "/sys/fs/cgroup/", controllers, path, "/");
            cores = std::min({cores, quota_in(first_line(at + "cpu.max")),
                              quota_in(concat(first_line(at + "cpu.cfs_quota_us"), " ",
                                              first_line(at + "cpu.cfs_period_us"))),
                              cores_in(first_line(at + "cpuset.cpus.effective")),
                              cores_in(first_line(at + "cpuset.effective_cpus"))});
            if (path.find('/') == std::string::npos) {
                break;
            }
        }
    }
    return cores;
}

std::uint64_t ranks_on_node() {
    for (const RankVariables& names : rank_variables) {
        // Slurm writes "4(x2),3"; the first node is the fullest.
        const std::string text = setting(names.count);
        if (const auto ranks = parse_number(text.substr(0, text.find_first_of("(,")));
            ranks && *ranks > 0) {
            return *ranks;
        }
    }
    return 1;
}

} // namespace

unsigned count_usable_cores(unsigned affinity, unsigned online, const std::string& root) {
    // A rank that is bound to its own cores has been given its share already.
    const std::uint64_t share =
        std::min<std::uint64_t>(online, cgroup_cores(root)) / ranks_on_node();
    return static_cast<unsigned>(
        std::max<std::uint64_t>(1, std::min<std::uint64_t>(affinity, share)));
}

unsigned usable_cores() {
    static const unsigned cores = [] {
        const auto online = static_cast<unsigned>(std::max(1L, sysconf(_SC_NPROCESSORS_ONLN)));
        const auto mask = process_affinity();
        return count_usable_cores(mask ? CPU_COUNT_S(sizeof *mask, mask->data()) : online, online,
                                  "");
    }();
    return cores;
}

bool start_detached_thread(void (*run)()) noexcept {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    // Fault signals stay unblocked: the user's memory may rely on a handler, or deserve a crash
    // report.
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    const auto restore = gsl::finally([&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); });
    try {
        std::thread([run] {
            if (const auto mask = process_affinity()) {
                sched_setaffinity(0, sizeof *mask, mask->data());
            }
            run();
        }).detach();
        return true;
    } catch (const std::exception&) {
        return false;
    }
}

} // namespace ferrocu::detail
