// hwloc would replace little of this. It knows neither a cgroup's quota nor the ranks on a node,
// and takes OpenMP's binding of the main thread for the process's.
#include <unistd.h>

import ferrocu.support;

namespace ferrocu::detail {
namespace {

/// More than any machine has, and small enough to multiply.
constexpr std::uint64_t unlimited_cores = std::uint64_t{1} << 31U;

/// The cores in "quota period". "max" and -1 mean that there is no quota.
std::uint64_t quota_in(const std::string& text) {
    const auto fields = split_at(text, " \n");
    const std::uint64_t quota = fields.size() == 2 ? parse_number(fields[0]).value_or(0) : 0;
    const std::uint64_t period = quota != 0 ? parse_number(fields[1]).value_or(0) : 0;
    return period != 0 ? quota / period : unlimited_cores;
}

/// The cores in a list such as "0-3,8".
std::uint64_t cores_in(const std::string& text) {
    std::uint64_t count = 0;
    for (const std::string& range : split_at(text, ",\n")) {
        const std::size_t dash = range.find('-');
        const auto first = parse_number(range.substr(0, dash));
        const auto last = parse_number(range.substr(dash + 1));
        count += first && last && *first <= *last ? *last - *first + 1 : 0;
    }
    return count != 0 ? count : unlimited_cores;
}

std::uint64_t cores_of_cgroup(const std::string& folder) {
    const auto file = [&](const char* name) { return read_system_file(concat(folder, "/", name)); };
    return std::min({quota_in(file("cpu.max")),
                     quota_in(concat(file("cpu.cfs_quota_us"), " ", file("cpu.cfs_period_us"))),
                     cores_in(file("cpuset.cpus.effective")),
                     cores_in(file("cpuset.effective_cpus"))});
}

/// A count of ranks; 0 if it is none. Slurm's has one for each node in order, as in "4(x2),3".
std::uint64_t ranks_in(const std::string& text) {
    const auto node = parse_number(setting("SLURM_NODEID"));
    std::uint64_t nodes = 0;
    std::uint64_t fullest = 0;
    for (const std::string& entry : split_at(text, ",")) {
        const auto numbers = split_at(entry, "(x) ");
        const std::uint64_t ranks = numbers.empty() ? 0 : parse_number(numbers[0]).value_or(0);
        nodes += numbers.size() > 1 ? parse_number(numbers[1]).value_or(1) : 1;
        if (node && *node < nodes) {
            return ranks;
        }
        fullest = std::max(fullest, ranks);
    }
    return fullest;
}

std::uint64_t ranks_on_node() {
    std::uint64_t inner = 1;
    for (const RankVariables& names : rank_variables) {
        const std::uint64_t ranks = std::min(ranks_in(setting(names.count)), unlimited_cores);
        if (ranks == 0) {
            continue;
        }
        // Each rank of an outer launcher runs a torchrun of its own. A script that only copies the
        // outer count to torchrun's variable does not set this one.
        if (&names != &rank_variables.front() || setting("TORCHELASTIC_RUN_ID").empty()) {
            return inner * ranks;
        }
        inner = ranks;
    }
    return inner;
}

/// Counts the ranks that share a limit. No variable says whether a launcher gave each rank a cgroup
/// or an affinity of its own, so it looks at who else has them.
class Neighbours {
public:
    explicit Neighbours(std::string root) : root_(std::move(root)) {}

    /// The launcher's children that have this process's affinity.
    [[nodiscard]] std::uint64_t with_same_affinity() const {
        if (ranks == 1) {
            return 1;
        }
        const std::string tasks = concat(root_, "/proc/", status("self", "PPid:"), "/task/");
        const std::string own = status("self", "Cpus_allowed_list:");
        std::uint64_t count = 0;
        for (const std::string& task : subfolders(tasks)) {
            for (const std::string& child :
                 split_at(read_system_file(concat(tasks, task, "/children")), " \n")) {
                count += status(child, "Cpus_allowed_list:") == own ? 1 : 0;
            }
        }
        return std::clamp<std::uint64_t>(count, 1, ranks);
    }

    /// This process, and those in or below the cgroup that neither started it nor were started by
    /// it. All the ranks, if the cgroup does not list its processes.
    [[nodiscard]] std::uint64_t in_cgroup(const std::string& top) const {
        const std::string self = status("self", "Pid:");
        const std::set<std::string> ancestors = lineage(self);
        bool is_listed = false;
        std::uint64_t count = 1;
        for (std::vector<std::string> left{top}; !left.empty() && count < ranks;) {
            const std::string folder = std::move(left.back());
            left.pop_back();
            for (const std::string& process :
                 split_at(read_system_file(folder + "/cgroup.procs"), "\n")) {
                is_listed |= process == self;
                if (count < ranks && !ancestors.contains(process) &&
                    !lineage(process).contains(self)) {
                    ++count;
                }
            }
            for (const std::string& name : subfolders(folder)) {
                left.push_back(concat(folder, "/", name));
            }
        }
        return is_listed ? count : ranks;
    }

    const std::uint64_t ranks = ranks_on_node();

private:
    [[nodiscard]] std::string status(const std::string& process, std::string_view key) const {
        return word_after(read_system_file(concat(root_, "/proc/", process, "/status")), key);
    }

    /// The process and its ancestors. 0 stands for those of another PID namespace.
    [[nodiscard]] std::set<std::string> lineage(std::string process) const {
        std::set<std::string> all;
        while (!process.empty() && process != "0" && all.insert(process).second) {
            process = status(process, "PPid:");
        }
        return all;
    }

    std::string root_;
};

// 0 until they are found. A static's guard would be held while `find_affinity` waits for the
// loader's lock, whose holder may be a constructor that copies.
std::atomic<unsigned> found_usable = 0;
std::atomic<unsigned> found_reachable = 0;

[[gnu::noinline]] void find_cores() {
    const Affinity affinity = find_affinity();
    const auto online = static_cast<unsigned>(std::max(1L, sysconf(_SC_NPROCESSORS_ONLN)));
    found_reachable = std::clamp(static_cast<unsigned>(affinity.reachable.size()), 1U, online);
    found_usable = count_usable_cores(static_cast<unsigned>(affinity.given.size()), online, "");
}

} // namespace

unsigned count_usable_cores(unsigned affinity, unsigned online, const std::string& root) {
    const Neighbours neighbours(root);
    std::uint64_t share =
        std::min(online / neighbours.ranks, affinity / neighbours.with_same_affinity());
    std::set<std::string> folders = cgroup_folders("cpu", root);
    folders.merge(cgroup_folders("cpuset", root));
    for (const std::string& folder : folders) {
        if (const std::uint64_t cores = cores_of_cgroup(folder); cores / neighbours.ranks < share) {
            share = std::min(share, cores / neighbours.in_cgroup(folder));
        }
    }
    return static_cast<unsigned>(std::max<std::uint64_t>(1, share));
}

unsigned usable_cores() {
    if (found_usable == 0) [[unlikely]] {
        find_cores();
    }
    return found_usable;
}

unsigned reachable_cores() {
    if (found_reachable == 0) [[unlikely]] {
        find_cores();
    }
    return found_reachable;
}

} // namespace ferrocu::detail
