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

/// A non-blocking stream that the caller must destroy.
[[nodiscard]] Result<CUstream> create_stream(ContextRecord& context, int priority);

struct EventAccess {
    /// Takes over an event of this context, and the duty to destroy it.
    [[nodiscard]] static Event adopt(const Context& context, CUevent handle);

    /// Whether the library's latest record of it was captured.
    [[nodiscard]] static std::atomic<bool>& is_captured(const Event& event) noexcept {
        return *event.is_captured_;
    }
};

} // namespace ferrocu::detail
} // extern "C++"
