module;

#include <cuda.h>

/// Staged copies whose caller has returned.
///
/// The caller queues all of a copy's runs at once. The stream waits for a counter that the workers
/// raise, and the workers for one that the stream raises. Workers and their dispatcher make no
/// driver call, run no code of the user's, and take no lock that is held during either, so the
/// stream cannot be left waiting for a thread that waits for it.
export module ferrocu.transfer.copy_queue;

export import ferrocu.transfer.staging;
export import ferrocu.transfer.detail;

extern "C++" {
export namespace ferrocu::detail {

class CopyQueue;

/// The kernels' failures that one stream's downloads have found. Which kernel came before which
/// download is not known, so each download that was queued by then reports it.
struct DownloadFailures {
    std::mutex mutex;
    std::uint64_t count = 0;
    Result<> latest;
};

struct QueuedCopy {
    Region from;
    Region to;
    QueueOptions options;
    std::function<void(QueuedCopy&)> on_done;
    std::shared_ptr<ContextRecord> root;
    /// The stream's id, and its name in kernels' failures.
    unsigned long long stream = 0;
    std::uint64_t origin = 0;
    /// For a download, with their count when it was queued.
    std::shared_ptr<DownloadFailures> failures;
    std::uint64_t earlier_failures = 0;

    /// Null if it was made by the caller.
    CopyQueue* queue = nullptr;
    /// Its positions in the ring, which are equal if the driver copies it directly.
    std::size_t start = 0;
    std::size_t end = 0;
    std::size_t chunk = 0;
    Stores stores = Stores::streaming;
    unsigned threads = 1;

    /// Set before `is_over`.
    CUresult failure = CUDA_SUCCESS;
    std::atomic<bool> is_over = false;
    std::atomic<bool> has_waiters = false;
    std::atomic<bool> was_called_back = false;
    std::mutex outcome_mutex;
    std::optional<Result<>> outcome;
    /// Set if the user dropped it while it was under way.
    std::unique_ptr<HostOwner> owner;

    [[nodiscard]] bool is_upload() const noexcept { return from.kind == MemoryKind::pageable; }
    [[nodiscard]] const Region& host() const noexcept { return is_upload() ? from : to; }
};

/// A list, so that a copy can be passed on without allocating.
using QueuedCopies = std::list<std::shared_ptr<QueuedCopy>>;

/// One stream's queued copies in one direction, and the ring that it leases while there are any. So
/// an upload is filled ahead while an earlier download is still to come. Queues are never
/// destroyed, so a thread that is late to one finds nothing to do, or another stream's work.
class alignas(128) CopyQueue {
public:
    static constexpr std::size_t count = 64;
    using Lock = std::unique_lock<std::mutex>;

    /// The stream's queue for a copy of that size, locked; null if none can be had.
    [[nodiscard]] static Result<CopyQueue*> lock_for(Operation& operation,
                                                     unsigned long long stream, bool is_upload,
                                                     std::size_t bytes, Lock& lock);

    /// Visits those that have a ring.
    static void for_each(FunctionRef<void(CopyQueue&)> visit);

    /// Adds the list's one copy, and queues its work. With no `threads`, the driver's call is
    /// queued already. It needs the lock.
    [[nodiscard]] Result<> add(Operation& operation, QueuedCopies& one, unsigned threads);

    // These make no driver call, and need no lock.

    [[nodiscard]] bool is_ready() const noexcept;

    /// Copies one chunk, if one is ready.
    bool step() noexcept;

    /// Passes on the copies that are over.
    void collect() noexcept;

    /// A number that changes whenever the stream or the host gets further.
    [[nodiscard]] std::uint32_t progress() const noexcept;

    /// What the copy that is next on the host asks for.
    struct Demand {
        std::uint8_t threads = 0;
        bool is_upload = false;
        bool is_long = false;
        std::uint8_t gpu = 0;
    };
    [[nodiscard]] Demand demand() const noexcept { return demand_.load(std::memory_order_relaxed); }

    /// The first staged copy for which this holds.
    [[nodiscard]] std::shared_ptr<QueuedCopy> find(FunctionRef<bool(const QueuedCopy&)> matches);

    // These take the lock. The first two do nothing if another thread has it.

    /// Asks the driver about the stream. After a fault or the end of the context, that ends the
    /// copies. Errors: any other of the driver's.
    [[nodiscard]] Result<> check();

    void close_if_empty() noexcept;

    /// The same once the host has done its part, for a context that is about to end.
    void close_if_idle(const ContextRecord& root) noexcept;

private:
    class Commands;

    static constexpr std::size_t no_claim = std::numeric_limits<std::size_t>::max();
    static constexpr std::uint64_t is_wait = std::uint64_t{1} << 32U;

    /// Every GPU can wait for a 32-bit value, and compares it as a number that wraps.
    [[nodiscard]] static std::uint32_t count_of(std::size_t position) noexcept {
        return static_cast<std::uint32_t>(position / least_chunk);
    }
    [[nodiscard]] static bool has_reached(const std::atomic<std::uint32_t>& counter,
                                          std::uint64_t count) noexcept {
        return static_cast<std::int32_t>(counter.load(std::memory_order_acquire) -
                                         static_cast<std::uint32_t>(count)) >= 0;
    }

    [[nodiscard]] static bool has_long_downloads() noexcept;

    [[nodiscard]] Result<bool> open(Operation& operation, unsigned long long stream, bool is_large);
    void close() noexcept;
    [[nodiscard]] std::uint64_t bit() const noexcept;
    [[nodiscard]] Result<> enqueue(CUstream stream, const QueuedCopy& copy, std::size_t run);
    [[nodiscard]] Result<> report_arrival(CUstream stream, std::size_t position);
    void append(QueuedCopies& one) noexcept;
    void finish_host_work() noexcept;
    void abort(CUresult code) noexcept;

    // These need `host_lock_`.
    [[nodiscard]] std::size_t gpu_position() noexcept;
    [[nodiscard]] std::size_t host_position() const noexcept;
    [[nodiscard]] std::size_t next_length() const noexcept;
    void move_to_next_chunk() noexcept;

    [[nodiscard]] RingCounters& counters() const noexcept {
        return *counters_.load(std::memory_order_acquire);
    }

    /// Held by a thread that calls the driver for it, and to open and close it.
    std::mutex mutex_;
    Ring::Lease ring_;
    std::shared_ptr<ContextRecord> root_;
    std::atomic<unsigned long long> context_ = 0;
    /// The stream's id, then a bit for uploads and one for a large ring.
    std::atomic<unsigned long long> key_ = 0;
    /// The latest host position that the stream has been told to wait for.
    std::size_t awaited_ = 0;

    // For threads that look for work. A wait is a count of the GPU's, with a bit to say that it is.
    alignas(128) std::atomic<RingCounters*> counters_ = nullptr;
    std::atomic<std::uint64_t> next_chunk_wait_ = 0;
    std::atomic<std::uint64_t> oldest_copy_wait_ = 0;
    std::atomic<Demand> demand_{};

    alignas(128) SpinLock host_lock_;
    QueuedCopies copies_;
    /// The copy with the next chunk, and that chunk's position.
    QueuedCopies::iterator current_ = copies_.end();
    std::size_t next_ = 0;
    std::size_t gpu_position_ = 0;
    /// The positions of the chunks that are being copied.
    std::array<std::size_t, 16> claims_{};
};

/// Closes the context's queues whose streams have finished with them.
void close_idle_queues(const ContextRecord& root) noexcept;

// The dispatcher: a worker that, while any copy is queued, wakes the others when a chunk is ready.
// A GPU's write wakes nobody, so it polls.

/// Counts a copy that is about to be added, and sees that the dispatcher runs. It needs a worker.
void begin_dispatch(unsigned thread_limit);

/// Tells the dispatcher that the copy has been added.
void wake_dispatcher() noexcept;

void end_dispatch(std::size_t copies) noexcept;
[[nodiscard]] bool has_queued_copies() noexcept;

// The completion thread, which notices faults, runs callbacks, and destroys dropped containers.

/// Whether it could be started.
[[nodiscard]] bool start_completion_thread() noexcept;

/// Marks the copies as over, wakes their waiters, and gives them to that thread. Their queue's
/// lock keeps them in order, and is released.
void complete(QueuedCopies& copies, bool is_queue_empty, std::unique_lock<SpinLock>& lock) noexcept;

/// The same for a copy that the caller has made.
void complete(QueuedCopies& one) noexcept;

/// Tells that thread that there is a queue to watch.
void watch_queues() noexcept;

/// Waits until the copy is over, or until the deadline.
[[nodiscard]] Result<bool> wait_until_over(QueuedCopy& copy, Clock::time_point deadline);

/// The same, until its callback has returned too, unless that must wait for this thread.
[[nodiscard]] bool wait_until_called_back(const QueuedCopy& copy, Clock::time_point deadline);

/// Waits for the queued copies whose use of host memory conflicts with this one. Those that are in
/// order on the stream of that id are left to it.
[[nodiscard]] Result<> wait_for_queued(const Region& host,
                                       std::optional<unsigned long long> ordered_on = {});

/// The same for both sides of a copy that the caller is about to make.
[[nodiscard]] inline Result<> wait_for_queued(const Region& from, const Region& to) {
    if (!has_queued_copies()) [[likely]] {
        return {};
    }
    return wait_for_queued(from.as(Access::read)).and_then([&] {
        return wait_for_queued(to.as(Access::write));
    });
}

} // namespace ferrocu::detail
} // extern "C++"
