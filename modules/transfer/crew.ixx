/// The worker threads. They only copy host memory, and sleep when there is none to copy.
module ferrocu.transfer:crew;

import ferrocu.std;

extern "C++" namespace ferrocu::detail {

/// Work in pieces that any thread can do. Workers share it, so its owner never waits for one that
/// is merely on its way out.
class Job {
public:
    enum class Step { worked, starved, finished };

    Job() = default;
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;
    virtual ~Job() = default;

    /// Does one piece, if one is ready.
    virtual Step step() noexcept = 0;

    /// The workers that have been asked and have not left.
    std::atomic<unsigned> helpers = 0;
};

/// A job's claim on the workers, which the jobs under way share evenly.
class Shift {
public:
    /// `threads` is the most that may copy at once in the process, callers included.
    Shift(std::shared_ptr<Job> job, unsigned helpers, unsigned threads) noexcept;
    Shift(const Shift&) = delete;
    Shift& operator=(const Shift&) = delete;
    ~Shift() { rest(); }

    /// Wakes workers until the job has its share. Cheap if it has.
    void staff() noexcept;

    /// Gives the job's share to the others while its stream is stalled.
    void rest() noexcept;

private:
    std::shared_ptr<Job> job_;
    unsigned wanted_;
    bool is_counted_ = false;
};

/// Starts workers until there are `count`, and says how many of those there are.
[[nodiscard]] unsigned hire(unsigned count) noexcept;

[[nodiscard]] unsigned worker_count() noexcept;

} // namespace ferrocu::detail
