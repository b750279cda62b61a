/// The list of deferred releases, through which every destructor reaches the driver.
export module ferrocu.context:deferred;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import :identity;
import :core;
import :timeline;

export extern "C++" namespace ferrocu::detail {

/// Which streams the driver would wait for while it releases something.
enum class Stalls { never, on_context, on_process };

/// Something to give back to the driver.
struct Release {
    /// The context to run in, if any. If that was destroyed, it took the object with it.
    std::shared_ptr<Core> core{};
    /// The work that uses the object.
    std::vector<Fence> after{};
    Stalls stalls = Stalls::never;
    /// For what belongs to no context, and must be released even if `core` was destroyed.
    bool outlives_context = false;
    /// The pinned bytes that this keeps from the system.
    std::size_t pinned_bytes = 0;
    /// Tried again if it fails. What it captures is dropped once it has succeeded, or else never.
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

/// The process's one `T`, which has a `mutex` and a `clear`. It is cleared at exit, so that what it
/// holds is released, but never destroyed, since other threads and later destructors may use it.
template <class T>
[[nodiscard]] T& cleared_at_exit() {
    static T& one = *new T;
    [[maybe_unused]] static const int registered = std::atexit([] {
        if (!is_forked_child()) {
            const std::scoped_lock lock(one.mutex);
            one.clear();
        }
    });
    return one;
}

} // namespace ferrocu::detail
