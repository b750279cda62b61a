/// The worker threads, which copy host memory and fault in pages. They sleep when there is no job.
export module ferrocu.support:workers;

export import ferrocu.std;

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

    /// The workers that have been woken for it and have not left.
    std::atomic<unsigned> helpers = 0;
    /// The most threads that may work at once on this and all other jobs, their callers included.
    unsigned thread_limit = 1;
};

/// A job's share of the workers, which are divided evenly among the running jobs.
class WorkerShare {
public:
    WorkerShare(std::shared_ptr<Job> job, unsigned helpers, unsigned thread_limit) noexcept;
    WorkerShare(const WorkerShare&) = delete;
    WorkerShare& operator=(const WorkerShare&) = delete;
    ~WorkerShare() { release(); }

    /// Wakes workers until the job has its share. Cheap if it has.
    void request() noexcept;

    /// Leaves the share to the other jobs, until the next `request`.
    void release() noexcept;

private:
    std::shared_ptr<Job> job_;
    unsigned wanted_;
    bool is_counted_ = false;
};

/// Starts workers until there are `count`, and says how many of those there are. If a thread of
/// lower priority than the caller's started some, all are replaced.
[[nodiscard]] unsigned start_workers(unsigned count) noexcept;

[[nodiscard]] unsigned worker_count() noexcept;

/// How many workers are not asleep.
[[nodiscard]] unsigned busy_workers() noexcept;

} // namespace ferrocu::detail
} // extern "C++"
