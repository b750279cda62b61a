/// How many threads this process should keep busy, and starting them.
export module ferrocu.memory:cores;

import ferrocu.std;

export extern "C++" namespace ferrocu::detail {

/// This process's share of the cores: within its CPU affinity, and within the cgroup's cores and
/// quota divided among the ranks on the node. `root` is put before /proc and /sys.
[[nodiscard]] unsigned count_usable_cores(unsigned affinity, unsigned online,
                                          const std::string& root);

/// The same for this machine, read once.
[[nodiscard]] unsigned usable_cores();

/// A thread that takes no signals and may run wherever the process may. It is not joinable if the
/// system had none to give.
[[nodiscard]] std::thread try_start_thread(std::function<void()> work) noexcept;

} // namespace ferrocu::detail
