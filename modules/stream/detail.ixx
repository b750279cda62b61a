module;

#include <ferrocu/try.hpp>

#include <cuda.h>

/// What later modules need of streams and events.
export module ferrocu.stream.detail;

export import ferrocu.tracking;
export import ferrocu.context;
export import ferrocu.stream;

extern "C++" {
export namespace ferrocu::detail {

struct StreamState {
    Context context;
    std::shared_ptr<Timeline> timeline;
    StreamTarget target;
    /// For a stream that the library made.
    std::optional<ReleaseOnDrop> retirement{};
};

struct StreamAccess {
    [[nodiscard]] static const StreamState& state(const Stream& stream) noexcept {
        return *stream.state_;
    }
};

[[nodiscard]] inline const StreamTarget& target_of(const Stream& stream) noexcept {
    return StreamAccess::state(stream).target;
}

/// With no stream, the operation blocks.
[[nodiscard]] inline const StreamTarget& target_of(const Stream* stream) noexcept {
    return stream != nullptr ? target_of(*stream) : blocking_target;
}

[[nodiscard]] inline Timeline& timeline_of(const Stream& stream) noexcept {
    return *target_of(stream).timeline;
}

/// Fails with `capture` and this cause if the stream is being captured.
[[nodiscard]] inline Result<> refuse_capture(const Stream& stream, std::string_view operation,
                                             const char* cause = "the stream is being captured") {
    return FERROCU_TRY(stream.is_capturing()) ? fail(ErrorKind::capture, operation, cause)
                                              : Result<>();
}

/// As `Timeline::mark_uses`. A stream that cannot be entered fails in the operation that follows.
inline void mark_uses(const Stream& stream) noexcept {
    if (const auto scope = target_of(stream).enter()) {
        timeline_of(stream).mark_uses();
    }
}

/// Waits for the stream, and leaves its failures for the user's own wait.
[[nodiscard]] Result<> wait_for_stream(const Stream& stream);

/// When a wait of that length ends. Errors: `invalid_argument` if it is not a number.
[[nodiscard]] Result<Clock::time_point> deadline_after(Seconds limit);

/// Asks until the answer is true or a failure, or until that time has passed. It asks at least
/// once.
[[nodiscard]] Result<bool> poll_for(Seconds limit, FunctionRef<Result<bool>()> is_done);

/// A stream that the caller must destroy.
[[nodiscard]] Result<CUstream> create_stream(ContextRecord& context, StreamOptions options);

struct EventState {
    explicit EventState(CUevent native) noexcept : handle(native) {}

    CUevent handle;
    /// Other code has the handle, and may have recorded it since the library did.
    std::atomic<bool> is_exposed = false;
    /// Whether the library's latest record of it was captured, and the id of that capture.
    std::atomic<bool> is_captured = false;
    std::atomic<std::uint64_t> capture = 0;
    /// For an event that is the library's.
    std::optional<ReleaseOnDrop> destruction;

    /// Held while it is recorded or a stream is made to wait for it.
    std::mutex mutex;
    /// Where the library last recorded it, unless that was captured.
    std::optional<Checkpoint> recorded;
};

/// For two events that are done.
[[nodiscard]] Result<Seconds> time_between(CUevent start, CUevent stop);

/// Follows a wait for the event: runs the releases that are ready, and reports what kernels found.
[[nodiscard]] Result<> finish_wait(const Event& event);

struct EventAccess {
    /// Takes over an event of this context, and the duty to destroy it.
    [[nodiscard]] static Event adopt(const Context& context, CUevent handle);

    [[nodiscard]] static EventState& state(const Event& event) noexcept { return *event.state_; }
};

} // namespace ferrocu::detail
} // extern "C++"
