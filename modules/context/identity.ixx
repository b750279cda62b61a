module;

#include <cuda.h>

/// What is known of each driver context, and how a thread enters one and leaves it as found.
export module ferrocu.context:identity;

import ferrocu.std;
import ferrocu.error;
import ferrocu.device;

export extern "C++" namespace ferrocu::detail {

/// The facts about one driver context. It owns nothing and is never freed, so it can be consulted
/// after outside code has destroyed or reset the context.
struct Identity {
    /// Never reused by the driver, unlike the handle.
    unsigned long long id;
    CUcontext handle;
    Device device;
    CUgreenCtx green = nullptr;
    /// The context that owns this one's memory and events: the primary for a green one, or itself.
    Identity* root = this;
    bool is_primary = false;
    bool reads_pageable_memory = false;

    /// Held while a green context is current, which it may be on one thread only.
    std::recursive_mutex exclusive{};
    std::mutex kept_mutex{};
    std::optional<CudaError> kept{};

    /// Gives back what is kept in the context with no hold on it. The context is entered.
    std::atomic<void (*)(const Identity&)> tidy = nullptr;
    std::atomic<bool> was_tidied = false;

    /// Runs `tidy`, so that a leak checker finds nothing when the context ends. It may wait for the
    /// GPU. It runs only once: a primary context that goes on after that is another's to end.
    void prepare_to_end() noexcept;

    /// Set once it is known to be gone, after which the driver is not shown its handle again.
    mutable std::atomic<bool> has_ended = false;

    [[nodiscard]] bool is_alive() const noexcept;

    /// Destroys a context that is not a primary one.
    [[nodiscard]] Result<> destroy();

    /// Keeps the first failure that had no caller, for `Context::synchronize` to report.
    void keep(const CudaError& error) noexcept;
    [[nodiscard]] Result<> take_kept();
};

/// The identity of a live context.
[[nodiscard]] Result<Identity*> identify(CUcontext handle);

/// The identity of a stream's context. The special handles mean the current context.
[[nodiscard]] Result<Identity*> identify(CUstream stream);

/// Whether the handle is one of those that mean "the current context's default stream".
[[nodiscard]] inline bool is_special(CUstream stream) noexcept {
    return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

/// Makes a context current until it is dropped.
class Entered {
public:
    /// Enters the context itself, in turn with other threads if it is green. To work on its
    /// memory, its events or a stream with a handle of its own, enter its root.
    [[nodiscard]] static Result<Entered> enter(Identity& context);

    inline Entered(Entered&& other) noexcept
        : pushed_(std::exchange(other.pushed_, false)), turn_(std::move(other.turn_)) {}
    Entered& operator=(Entered&&) = delete;
    inline ~Entered() {
        if (pushed_) {
            pop();
        }
    }

private:
    Entered() = default;
    static void pop() noexcept;

    bool pushed_ = false;
    std::unique_lock<std::recursive_mutex> turn_;
};

/// Until it is dropped, this thread may allocate, query and wait without ruining any capture.
class Relaxed {
public:
    Relaxed() noexcept;
    Relaxed(const Relaxed&) = delete;
    Relaxed& operator=(const Relaxed&) = delete;
    ~Relaxed();

private:
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
    bool exchanged_;
};

/// Whether work queued on the stream would be captured, or would ruin a capture.
[[nodiscard]] Result<bool> is_capturing(CUstream stream);

/// The id of the capture that the stream is in, if any.
[[nodiscard]] std::optional<std::uint64_t> capture_of(CUstream stream) noexcept;

/// Reads the answer to a query, where "not ready" is a state and not a failure.
[[nodiscard]] Result<bool> is_done(CUresult code);

/// Marks this thread as inside a host callback, or as out of it again.
void set_in_callback(bool inside) noexcept;

/// False inside a host callback, ours or another's.
[[nodiscard]] bool may_call_driver() noexcept;

} // namespace ferrocu::detail
