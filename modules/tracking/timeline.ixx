module;

#include <cuda.h>

/// How far each stream has come, which is what makes dropping safe and orders streams.
export module ferrocu.tracking:timeline;

export import :deferred;

extern "C++" {
export namespace ferrocu::detail {

/// A number for a timeline or a capture, from 1.
[[nodiscard]] std::uint64_t next_serial() noexcept;

/// Numbers the points in a stream's work, and knows which the GPU has passed. It outlives the
/// stream.
///
/// A point is passed when an event after it, called a mark, is. A lazy timeline records a mark only
/// if somebody needs it, so a use costs one load. An eager one records a mark for each use, because
/// its stream is borrowed: it may be destroyed without notice, so it is touched only during a call
/// that is made through it.
class Timeline : public std::enable_shared_from_this<Timeline> {
public:
    enum class Marking { lazy, eager };

    /// `id` is the driver's, for a borrowed stream.
    [[nodiscard]] static std::shared_ptr<Timeline> create(const ContextRecord& context,
                                                          CUstream stream, Marking marking,
                                                          std::optional<std::uint64_t> id = {});

    /// Those of that root context, or of all, but for finished ones.
    [[nodiscard]] static std::vector<std::shared_ptr<Timeline>> all(const ContextRecord* root);

    /// Whether no stream that the library knows in that root context, or in any, has work left.
    [[nodiscard]] static bool all_idle(const ContextRecord* root) noexcept;

    /// Whether a stream that the library owns or captures in that root context is being captured.
    [[nodiscard]] static bool any_capturing(const ContextRecord* root);

    /// Waits for all the context's work, which passes every point. Errors: `capture`.
    [[nodiscard]] static Result<> synchronize_all(ContextRecord& context);

    Timeline(const ContextRecord& context, CUstream stream, Marking marking,
             std::optional<std::uint64_t> id);
    Timeline(const Timeline&) = delete;
    Timeline& operator=(const Timeline&) = delete;
    ~Timeline();

    /// The root context: a timeline can outlive its stream, and must not keep a partition's SMs.
    [[nodiscard]] const ContextRef& context() const noexcept { return context_; }
    [[nodiscard]] CUstream stream() const noexcept { return stream_; }
    [[nodiscard]] std::uint64_t serial() const noexcept { return passed_->serial; }
    [[nodiscard]] bool is_lazy() const noexcept { return marking_ == Marking::lazy; }

    /// Whether other code has the stream's handle, and so may queue work that the library does not
    /// see.
    [[nodiscard]] bool is_exposed() const noexcept {
        return is_exposed_.load(std::memory_order_relaxed);
    }
    void expose() noexcept;

    /// False until the stream is exposed, or the library has put it in a capture.
    [[nodiscard]] bool may_be_captured() const noexcept {
        return is_exposed() || has_met_capture_.load(std::memory_order_relaxed);
    }

    /// The point that follows all the work queued so far.
    [[nodiscard]] Point now() const noexcept { return now_.load(); }

    /// The point after which a dropped buffer of this stream is unused. Only if its address was
    /// handed out can there be work on it after the last recorded use.
    [[nodiscard]] Point end_of_use(bool was_exposed) const noexcept {
        return is_lazy() || was_exposed ? now() : last_use_.load();
    }

    /// The point that follows the work just queued, which is not being captured. The stream's
    /// context must be current.
    [[nodiscard]] Point record_use() noexcept {
        if (!is_lazy()) {
            return mark_now();
        }
        const Point point = now();
        for (Point last = last_use_.load(std::memory_order_relaxed);
             last < point && !last_use_.compare_exchange_weak(last, point);) {
        }
        return point;
    }

    /// Whether the point is known to be passed, without asking the driver.
    [[nodiscard]] bool has_passed(Point point) const noexcept { return passed_->includes(point); }
    [[nodiscard]] Point passed() const noexcept { return passed_->point.load(); }

    /// Whether the point is beyond a borrowed stream's last mark. It then passes only after another
    /// call through that stream, or a wait for the whole context.
    [[nodiscard]] bool lacks_mark(Point point) const noexcept {
        return !is_lazy() && point > last_use_.load() && !has_passed(point);
    }

    /// Asks the driver whether the point is passed. After a fault or the end of the context every
    /// point is, since nothing more will run.
    [[nodiscard]] bool poll(Point point) noexcept;

    /// Blocks until the point is passed. Errors: `capture` if it has no mark, and a capture has
    /// begun.
    [[nodiscard]] Result<> wait(Point point);

    /// Blocks until all the work queued so far is done. Errors: `capture` if one prevents that.
    [[nodiscard]] Result<> wait_for_tail();

    /// Ends the current point, for a caller that is about to record an event or to wait.
    [[nodiscard]] Checkpoint checkpoint() noexcept;

    /// Asks whether the whole stream is done, and if so passes its points. Its context must be
    /// current.
    [[nodiscard]] Result<bool> query_stream();

    /// Waits for the whole stream, whose context must be current.
    [[nodiscard]] Result<> synchronize();

    /// What the stream's next work will come after.
    [[nodiscard]] History history() const noexcept;
    [[nodiscard]] bool has_history() const noexcept {
        return has_history_.load(std::memory_order_acquire);
    }

    /// Makes this stream's later work wait for a point of another, unless it does already, and
    /// says whether it had to. Its context is current, and it is not being captured.
    [[nodiscard]] Result<bool> follow(Timeline& other, Point point);

    /// Makes the stream wait for an event, through which it may join a capture.
    [[nodiscard]] Result<> wait_for(CUevent event);

    /// Notes that the stream's later work comes after the checkpoint.
    void learn(const Checkpoint& checkpoint, History::Order order);

    /// Queues a host callback, which must add one to `Passed::calls` as it returns.
    [[nodiscard]] Result<> call(CUhostFn function, void* data);
    [[nodiscard]] const std::shared_ptr<Passed>& progress() const noexcept { return passed_; }

    /// Blocks while a callback that comes before the stream's next work is unfinished.
    [[nodiscard]] Result<> wait_for_calls();

    /// Notes that the graph of that capture was launched here, so that its failures are the
    /// stream's.
    void note_graph(std::uint64_t capture);

    /// Whether a failure of that origin is this stream's.
    [[nodiscard]] bool is_origin(std::uint64_t origin) const noexcept;

    /// Marks the current point if it can. No mark can be recorded for it once a capture has begun.
    void mark() noexcept;

    /// Marks the recorded uses that have no mark. Call it before queuing what can wait for the host
    /// or for another stream, or a later mark would make others wait for that too.
    void mark_uses() noexcept;

    /// Marks the current point and begins a capture, while no other thread can query the stream.
    [[nodiscard]] Result<> begin_capture();

    /// Whether the stream is in a capture that another began, and so only another can end.
    [[nodiscard]] bool has_joined_capture();

    /// Says that the stream is being captured, and gives what was said before. A borrowed one may
    /// be gone, so is not asked.
    bool set_captured(bool is_captured) noexcept { return is_captured_.exchange(is_captured); }

    /// Notes that other code is capturing the stream. A borrowed one cannot be asked later, so
    /// until the next call through it, nothing is worth a wait for the whole context that would
    /// ruin that.
    void note_capture() noexcept { was_seen_captured_ = !is_lazy(); }

    /// Runs `action` if the stream is ours, still there and not being captured; says if it did.
    [[nodiscard]] bool try_on_stream(FunctionRef<Result<>()> action) noexcept;

    /// Takes a last mark, after which the stream may be destroyed. It ends a capture first.
    [[nodiscard]] Result<> close();

    /// Gives up the events of a closed one whose work is done, since a buffer may keep it for long.
    [[nodiscard]] Result<> finish();

private:
    struct Mark {
        Point point;
        CUevent event;
        History history;
    };

    [[nodiscard]] Point mark_now() noexcept;
    [[nodiscard]] bool is_idle();
    [[nodiscard]] static bool any_seen_captured(const ContextRecord* root);
    void leave_set() noexcept;
    void finish_if_fatal(const CudaError& error) noexcept;
    void add_to_history(const History::Entry& added, const History& before, History::Order order);

    // These need the mutex and the context.
    [[nodiscard]] bool can_mark() const noexcept;
    [[nodiscard]] bool is_marked(Point point) const noexcept;
    void reserve_marks(std::size_t count);
    [[nodiscard]] Result<> record();
    [[nodiscard]] Result<bool> query(std::size_t mark);
    void forget_passed();
    [[nodiscard]] Result<> retire();
    [[nodiscard]] Result<> advance(Point point);
    [[nodiscard]] Result<const Mark*> mark_for(Point point);

    std::atomic<Point> now_ = 1;
    std::atomic<Point> last_use_ = 0;
    const std::shared_ptr<Passed> passed_;
    const Marking marking_;
    CUstream stream_;
    /// Of the stream's own context, which may be green.
    const unsigned long long context_id_;
    const ContextRef context_;
    std::atomic<bool> is_exposed_ = false;
    std::atomic<bool> has_met_capture_ = false;

    /// Set for good by the first wait or callback, so that until then the history takes no lock.
    std::atomic<bool> has_history_ = false;
    mutable SpinLock history_lock_;
    History history_;
    /// The latest graphs that can fail, under the same lock.
    std::vector<std::uint64_t> graphs_;

    std::mutex mutex_;
    bool closed_ = false;
    /// The last capture that `wait_for` joined.
    std::optional<std::uint64_t> joined_;
    std::atomic<bool> is_captured_ = false;
    std::atomic<bool> was_seen_captured_ = false;
    std::uint64_t calls_queued_ = 0;
    /// How many records in a row have found no room for a mark.
    unsigned records_while_full_ = 0;
    /// Marks up to here come before something that can wait, and must not be moved behind it.
    Point fixed_ = 0;
    /// Each has room for all the events, since a drop may record or pass a mark.
    std::vector<Mark> marks_;
    const std::shared_ptr<std::vector<CUevent>> spare_events_;
    ReleaseOnDrop destroy_events_;
};

} // namespace ferrocu::detail
} // extern "C++"
