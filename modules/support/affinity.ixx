/// The cores on which this process may run, and starting threads there.
export module ferrocu.support:affinity;

export import ferrocu.std;

extern "C++" {
export namespace ferrocu::detail {

/// Linux keeps an affinity for each thread and none for a process, so these are inferred.
struct Affinity {
    /// The main thread's cores or, if that was pinned within the process, the process's.
    std::vector<unsigned> given;
    /// Those, and the others that the process may have had, for a user who asks for more threads.
    std::vector<unsigned> reachable;
};

[[nodiscard]] Affinity find_affinity();

/// Starts a thread on these cores that takes no signals. Throws if the system has none to give.
void start_detached_thread(std::function<void()> run, std::span<const unsigned> cores);

} // namespace ferrocu::detail
} // extern "C++"
