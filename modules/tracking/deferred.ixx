/// The list of deferred releases, through which every destructor reaches the driver.
export module ferrocu.tracking:deferred;

export import :timeline;

extern "C++" {
export namespace ferrocu::detail {

/// Which streams the driver call would wait for: cuMemFree, say, waits for its whole context.
enum class Stalls { never, on_context, on_process };

/// Something to give back to the driver.
struct Release {
    /// The context to run in, if any. If that was destroyed, it took the object with it.
    ContextRef context{};
    /// The work that uses the object.
    std::vector<Fence> after{};
    Stalls stalls = Stalls::never;
    /// For what belongs to no context, and must be released even if `context` was destroyed.
    bool outlives_context = false;
    /// The pinned bytes that this keeps from the system.
    std::size_t pinned_bytes = 0;
    /// Tried again if it fails. What it captures is destroyed after a success, and otherwise
    /// leaked.
    std::function<Result<>()> run{};
};

/// Runs the release now if that is allowed and would not wait; otherwise in a later drain.
void release(Release job) noexcept;

enum class Drain {
    /// Costs nothing when little time has passed since the last one, or another thread is at it.
    if_due,
    /// Runs what is ready, unless another thread is at it.
    if_free,
    /// Runs what is ready.
    now,
    /// Waits for the GPU if it must, because memory has run out.
    waiting,
};

void drain(Drain how) noexcept;

[[nodiscard]] std::size_t deferred_pinned_bytes() noexcept;

} // namespace ferrocu::detail
} // extern "C++"
