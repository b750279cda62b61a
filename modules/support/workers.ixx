/// The worker threads, which copy host memory and fault in pages. They sleep when there is no job.
export module ferrocu.support:workers;

export import :waiting;

extern "C++" {
export namespace ferrocu::detail {

/// Work in pieces that any thread can do. Workers hold it by `shared_ptr`, so its owner waits only
/// for the pieces, and never for a worker to notice that they are done.
class Job {
public:
    enum class Step { worked, starved, finished };

    Job() = default;
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;
    virtual ~Job() = default;

    /// Does one piece, if one is ready.
    virtual Step step() noexcept = 0;

    // Each on a line of its own, since workers that wait for a piece keep reading the last.

    /// The workers that have been woken for it and have not left.
    alignas(64) std::atomic<unsigned> helpers = 0;
    /// How long they have waited for pieces, all together, while that is being measured.
    alignas(64) std::atomic<Clock::rep> starved = 0;

    /// The most that it wants now. Any more leave.
    alignas(64) std::atomic<unsigned> wanted_helpers = 1;
    /// The most threads that may work at once on this and all other jobs, their callers included.
    std::atomic<unsigned> thread_limit = 1;
    /// How long a worker waits for a piece to be ready, before it leaves.
    std::atomic<Clock::duration> patience{Backoff::patience};
    std::atomic<bool> measures_starving = false;
};

/// Stores a value that other threads keep reading, without taking its line from them in vain.
template <class T>
void store_if_changed(std::atomic<T>& shared, T value) noexcept {
    if (shared.load(std::memory_order_relaxed) != value) {
        shared.store(value, std::memory_order_relaxed);
    }
}

/// How many helpers a long job needs, out of `most`, if `present` of them have on average had
/// `idle` waiting for pieces.
[[nodiscard]] unsigned helpers_needed(unsigned present, double idle, unsigned most) noexcept;

/// A job's share of the workers, which are divided evenly among the running jobs.
class WorkerShare {
public:
    WorkerShare(std::shared_ptr<Job> job, unsigned helpers, unsigned thread_limit) noexcept;
    WorkerShare(const WorkerShare&) = delete;
    WorkerShare& operator=(const WorkerShare&) = delete;
    ~WorkerShare() { release(); }

    /// Wakes workers until the job has its share. Cheap if it has.
    void request() noexcept;

    enum class Need {
        all,
        /// The fewest that keep up with the pieces, which takes some milliseconds to find.
        fewest,
    };

    /// Changes how many it wants, from the next `request` on.
    void want(unsigned helpers, Need need) noexcept;

    /// Leaves the share to the other jobs, until the next `request`.
    void release() noexcept;

private:
    void adapt() noexcept;

    std::shared_ptr<Job> job_;
    unsigned most_;
    unsigned wanted_;
    Need need_ = Need::all;
    std::optional<Clock::time_point> measured_since_;
    /// How many more measurements must pass before it tries fewer.
    unsigned too_few_for_ = 0;
    /// No value unless it counts as running.
    std::optional<unsigned> granted_;
};

/// Starts workers until there are `count`, and says how many of those there are. If a thread of
/// lower priority than the caller's started some, all are replaced.
[[nodiscard]] unsigned start_workers(unsigned count) noexcept;

/// The same, but with as many more as the running jobs have, up to `most` in all.
[[nodiscard]] unsigned start_free_workers(unsigned count, unsigned most) noexcept;

/// Runs a task on a worker, which must have been started. It may be the caller of a job.
void run_on_worker(std::function<void()> task);

/// Calls `piece`, which must not throw, with each index below `count`, on this thread and on up to
/// `helpers` workers. The pieces begin in order, and all are done when it returns.
void share_out(std::size_t count, unsigned helpers, unsigned thread_limit,
               const std::function<void(std::size_t)>& piece);

[[nodiscard]] unsigned worker_count() noexcept;

/// How many workers are not asleep.
[[nodiscard]] unsigned busy_workers() noexcept;

} // namespace ferrocu::detail
} // extern "C++"
