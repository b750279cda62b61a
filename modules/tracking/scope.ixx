module;

#include <cuda.h>

/// Changing this thread's driver state for a while, and asking what the thread may do.
export module ferrocu.tracking:scope;

export import :context;

extern "C++" {
export namespace ferrocu::detail {

/// Until it is dropped, this thread's capture mode is relaxed. In any other mode, allocating,
/// querying or waiting invalidates a capture that is under way.
class RelaxedCaptureScope {
public:
    RelaxedCaptureScope() noexcept;
    RelaxedCaptureScope(RelaxedCaptureScope&& other) noexcept
        : mode_(other.mode_), exchanged_(std::exchange(other.exchanged_, false)) {}
    RelaxedCaptureScope& operator=(RelaxedCaptureScope&&) = delete;
    ~RelaxedCaptureScope();

private:
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
    bool exchanged_;
};

/// Relaxing takes two driver calls, which code that only queues work can spare.
enum class CaptureMode { relaxed, unchanged };

/// Makes a context current, and by default relaxes the capture mode, until it is dropped.
class ContextScope {
public:
    /// A green context can be current on one thread only, so other threads wait. Only its default
    /// stream needs it current: for all else, enter its root.
    [[nodiscard]] static Result<ContextScope> enter(ContextRecord& context,
                                                    CaptureMode mode = CaptureMode::relaxed);

    ContextScope(ContextScope&& other) noexcept
        : pushed_(std::exchange(other.pushed_, false)), green_lock_(std::move(other.green_lock_)),
          relaxed_(std::move(other.relaxed_)) {}
    ContextScope& operator=(ContextScope&&) = delete;
    ~ContextScope() {
        if (pushed_) {
            pop();
        }
    }

private:
    ContextScope() = default;
    [[nodiscard]] Result<> make_current(ContextRecord& context);
    static void pop() noexcept;

    bool pushed_ = false;
    std::unique_lock<std::recursive_mutex> green_lock_;
    std::optional<RelaxedCaptureScope> relaxed_;
};

/// Whether this thread may use the driver, and the context is alive and current, as it was when it
/// was last entered. False says nothing.
[[nodiscard]] bool is_still_current(const ContextRecord& context) noexcept;

/// Whether work queued on the stream would be captured, or would invalidate a capture.
[[nodiscard]] Result<bool> is_capturing(CUstream stream);

/// Fails with `capture` and this cause if the stream is being captured.
[[nodiscard]] Result<> refuse_capture(CUstream stream, const char* operation,
                                      const char* cause = "the stream is being captured");

/// The id of the capture that the stream is in, if any.
[[nodiscard]] std::optional<std::uint64_t> capture_of(CUstream stream) noexcept;

/// Reads the answer to a query, where "not ready" is a state and not a failure.
[[nodiscard]] Result<bool> is_done(CUresult code);

/// Marks this thread as inside a host callback, or as out of it again.
void set_in_callback(bool inside) noexcept;

/// Fails with `not_permitted` in a forked child or in one of our host callbacks.
[[nodiscard]] Result<> check_thread();

/// False inside a host callback, ours or another's.
[[nodiscard]] bool may_call_driver() noexcept;

} // namespace ferrocu::detail
} // extern "C++"
