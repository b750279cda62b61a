/// This process's place on its node: its rank, and its share of the cores.
export module ferrocu.support:cores;

export import ferrocu.std;

extern "C++" {
export namespace ferrocu::detail {

/// The variables in which a launcher gives a process's rank on its node, and the count of ranks.
struct RankVariables {
    const char* rank;
    const char* count;
};

/// Innermost first: a launcher's own variables are still in the environment of what it starts.
inline constexpr std::array rank_variables{
    RankVariables{"LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    RankVariables{"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    RankVariables{"MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    RankVariables{"MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"},
    RankVariables{"SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"}};

/// This process's share of the cores: the least of the machine's, its affinity's and each of its
/// cgroups', each divided among the ranks that share it. `root` is put before /proc and /sys.
[[nodiscard]] unsigned count_usable_cores(unsigned affinity, unsigned online,
                                          const std::string& root);

/// The same for this machine, read once.
[[nodiscard]] unsigned usable_cores();

/// The most that a user can ask for in its place: see `Affinity::reachable`.
[[nodiscard]] unsigned reachable_cores();

} // namespace ferrocu::detail
} // extern "C++"
