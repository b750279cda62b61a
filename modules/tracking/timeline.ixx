module;

#include <cuda.h>

/// How far each stream has come, which is what makes dropping safe.
export module ferrocu.tracking:timeline;

export import :context;

extern "C++" {
export namespace ferrocu::detail {

/// A point in one stream's work. Every stream has passed point 0.
using Point = std::uint64_t;

/// Numbers the points in a stream's work, and knows which the GPU has passed. It outlives the
/// stream.
///
/// A point stands for an event, called a mark. On a lazy timeline the current point is the next
/// mark, which is recorded only if somebody needs it, so a use costs one load. An eager one records
/// a mark for each use, because its stream is borrowed and may be destroyed without notice.
class Timeline : public std::enable_shared_from_this<Timeline> {
public:
    enum class Marking { lazy, eager };

    [[nodiscard]] static std::shared_ptr<Timeline> create(const ContextRecord& context,
                                                          CUstream stream, Marking marking);

    /// Whether no stream that the library knows in that root context, or in any, has work left.
    [[nodiscard]] static bool all_idle(const ContextRecord* root) noexcept;

    /// Whether a stream that the library owns or captures in that root context is being captured.
    [[nodiscard]] static bool any_capturing(const ContextRecord* root) noexcept;

    Timeline(const ContextRecord& context, CUstream stream, Marking marking) noexcept;
    Timeline(const Timeline&) = delete;
    Timeline& operator=(const Timeline&) = delete;
    ~Timeline();

    /// The root context: a timeline can outlive its stream, and must not keep a partition's SMs.
    [[nodiscard]] const ContextRef& context() const noexcept { return context_; }
    [[nodiscard]] CUstream stream() const noexcept { return stream_; }

    /// Never reused, unlike its address.
    [[nodiscard]] std::uint64_t serial() const noexcept { return serial_; }

    /// The point that follows all recorded uses, and on a lazy timeline all other work too.
    [[nodiscard]] Point now() const noexcept { return now_.load(); }

    /// The point that follows the work just queued. The stream's context must be current.
    [[nodiscard]] Point record_use() noexcept {
        return marking_ == Marking::lazy ? now() : mark_now();
    }

    /// Whether the point is known to be passed, without asking the driver.
    [[nodiscard]] bool has_passed(Point point) const noexcept {
        return passed_.load(std::memory_order_acquire) >= point;
    }

    /// Asks the driver whether the point is passed. After a fault or the end of the context every
    /// point is, since nothing more will run.
    [[nodiscard]] bool poll(Point point) noexcept;

    /// Blocks until the point is passed. Errors: `capture` if it has no mark, and a capture has
    /// begun.
    [[nodiscard]] Result<> wait(Point point);

    /// Waits for the whole stream, whose context must be current.
    [[nodiscard]] Result<> synchronize();

    /// Makes this stream's later work wait for a point of another. This one is not being captured.
    [[nodiscard]] Result<> follow(Timeline& other, Point point);

    /// Marks the current point if it can. No mark can be recorded for it once a capture has begun.
    void mark() noexcept;

    /// Marks the current point and begins a capture, while no other thread can query the stream.
    [[nodiscard]] Result<> begin_capture();

    /// Makes the stream wait for an event, through which it may join a capture.
    [[nodiscard]] Result<> wait_for(CUevent event);

    /// Whether the stream is in a capture that another began, and so only another can end.
    [[nodiscard]] bool has_joined_capture() noexcept;

    /// Says that the library is capturing the stream. A borrowed one may be gone, so is not asked.
    void set_captured(bool is_captured) noexcept { is_captured_ = is_captured; }

    /// Runs `action` if the stream is ours, still there and not being captured; says if it did.
    [[nodiscard]] bool try_on_stream(FunctionRef<Result<>()> action);

    /// Takes a last mark, after which the stream may be destroyed. It ends a capture first.
    [[nodiscard]] Result<> close();

private:
    struct Mark {
        Point point;
        CUevent event;
    };
    struct Followed {
        std::uint64_t serial = 0;
        Point point = 0;
    };

    [[nodiscard]] Point mark_now() noexcept;
    [[nodiscard]] bool is_idle() noexcept;
    void pass(Point point) noexcept;
    void finish_if_fatal(const CudaError& error) noexcept;

    // These need the mutex and the context.
    [[nodiscard]] bool can_mark() const noexcept;
    [[nodiscard]] Result<> record();
    [[nodiscard]] Result<bool> query(std::size_t mark);
    void forget_passed();
    [[nodiscard]] Result<> retire();
    [[nodiscard]] Result<> advance(Point point);
    [[nodiscard]] Result<> enqueue_wait(CUstream waiter, Point point);

    std::atomic<Point> now_;
    std::atomic<Point> passed_ = 0;
    const Marking marking_;
    const std::uint64_t serial_;
    CUstream stream_;
    /// Of the stream's own context, which may be green.
    const unsigned long long context_id_;
    const ContextRef context_;

    std::mutex mutex_;
    bool closed_ = false;
    /// The last capture that `wait_for` joined.
    std::optional<std::uint64_t> joined_;
    std::atomic<bool> is_captured_ = false;
    /// How many records in a row have found no room for a mark.
    unsigned records_while_full_ = 0;
    std::deque<Mark> marks_;
    std::vector<CUevent> spare_events_;
    std::array<Followed, 8> followed_{};
};

/// A point on some timeline.
struct Fence {
    std::shared_ptr<Timeline> timeline;
    Point point = 0;
};

} // namespace ferrocu::detail
} // extern "C++"
