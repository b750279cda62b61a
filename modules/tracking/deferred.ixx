/// The deferred releases, through which every destructor reaches the driver.
export module ferrocu.tracking:deferred;

export import :context;
export import :history;

extern "C++" {
export namespace ferrocu::detail {

class Timeline;

/// A point on some timeline.
struct Fence {
    std::shared_ptr<Timeline> timeline;
    Point point = 0;
};

/// Which streams the driver call would wait for: cuMemFree, say, waits for its whole context.
enum class Stalls { never, on_context, on_process };

/// Something to give back to the driver.
struct Release {
    /// The context to run in, if any. If that was destroyed, it took the object with it.
    ContextRef context{};
    /// The work that uses the object. Each fence is removed when it has passed.
    std::vector<Fence> after{};
    Stalls stalls = Stalls::never;
    /// For what belongs to no context, and must be released even if `context` was destroyed.
    bool outlives_context = false;
    /// It calls the user's code, which may wait for a thread that is waiting to drain.
    bool calls_user = false;
    /// The pinned bytes that this keeps from the system.
    std::size_t pinned_bytes = 0;
    /// Tried again if it fails, or after the fences that it adds. What it captures is destroyed
    /// after a success, and otherwise leaked.
    std::function<Result<>()> run{};
};

/// A release that starts when this is dropped: at once if that is allowed and would not wait, and
/// otherwise in a later drain. It is made with its object, so that the drop allocates nothing.
class ReleaseOnDrop {
public:
    /// What a deferred release waits for, such as a timeline, and the point there.
    using Blocker = std::pair<std::uint64_t, Point>;
    struct Pending {
        Release job;
        int attempts = 0;
    };
    using List = std::multimap<Blocker, Pending>;

    explicit ReleaseOnDrop(Release job);
    ReleaseOnDrop(ReleaseOnDrop&&) noexcept = default;
    ReleaseOnDrop& operator=(ReleaseOnDrop&&) = delete;
    ~ReleaseOnDrop() { start(); }

    /// The release, which stays at this address until it is over.
    [[nodiscard]] Release& job() const noexcept { return node_.mapped().job; }

    /// Each leaves this empty.
    void start() noexcept;
    void cancel() noexcept { node_ = {}; }
    void leak() noexcept;

private:
    List::node_type node_;
};

/// Starts a release that was not prepared. It allocates, so it is not for destructors.
inline void release(Release job) {
    ReleaseOnDrop(std::move(job)).start();
}

enum class Drain {
    /// As `if_free`, but costs nothing when little time has passed since the last one.
    if_due,
    /// Runs what is ready, unless another thread is at it. It asks about only a few busy streams.
    if_free,
    /// Runs what is ready.
    now,
    /// Also unpins, which may wait for streams that the library does not know. It is for a caller
    /// who has just waited, or has asked for the memory.
    on_request,
    /// Waits for the GPU if it must, because memory has run out.
    waiting,
};

void drain(Drain how) noexcept;

/// A host that runs out of memory kills the process, so dropped pinned memory gets a cap.
inline constexpr std::size_t most_dropped_pinned = gib;

[[nodiscard]] std::size_t deferred_pinned_bytes() noexcept;

} // namespace ferrocu::detail
} // extern "C++"
