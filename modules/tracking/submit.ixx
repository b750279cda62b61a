module;

#include <cuda.h>

/// The one path of every operation on memory, from C++ and from C.
export module ferrocu.tracking:submit;

export import :scope;
export import :timeline;
export import :classifier;
export import :addresses;
export import :capture;

extern "C++" {
export namespace ferrocu::detail {

/// When an operation that is given a stream is done with a host range.
enum class HostRule {
    /// When the call returns. Refused under capture.
    finished,
    /// As with the driver's own call: it depends on whether the memory is pinned.
    driver,
};

/// Where an operation is queued, and on what terms.
struct StreamTarget {
    /// The context to enter: the root, unless the handle means "the current context's stream". With
    /// none, it is the one that the operation's memory is in.
    ContextRecord* context = nullptr;
    /// Null is the legacy default stream.
    CUstream stream = nullptr;
    /// Where uses are recorded. With none, the memory is untracked or the operation blocks.
    Timeline* timeline = nullptr;
    /// Set if the stream is borrowed. A handle can be reused for a new stream; an id cannot.
    std::optional<unsigned long long> stream_id{};
    /// The operation comes after its memory's earlier uses on any stream, and is waited for.
    bool is_blocking = false;
    HostRule host_rule = HostRule::finished;
    /// Other code has queued the work already, so it is recorded and not ordered.
    bool is_queued = false;

    /// Enters `context`. Errors: `expired` if that or the borrowed stream is gone.
    [[nodiscard]] Result<ContextScope> enter(CaptureMode mode = CaptureMode::unchanged) const;
};

/// For the calls that take no stream.
inline constexpr StreamTarget blocking_target{.is_blocking = true};

/// The stream's id, unless it is being captured: cuStreamGetId would invalidate the capture.
[[nodiscard]] Result<std::optional<unsigned long long>> read_stream_id(CUstream stream);

/// What `submit` tells the code that queues an operation's work, and what that code tells it back.
struct Operation {
    ContextRecord& root;
    CUstream stream;
    const bool is_blocking;
    const HostRule host_rule;
    Classifier& classifier;
    Timeline* timeline;
    /// Set if it is being captured, on a timeline.
    std::shared_ptr<CaptureRecord> capture{};
    /// Whether it is being captured, if `submit` has asked.
    std::optional<bool> known_captured{};

    /// One of its buffers belongs to another root context.
    bool spans_contexts = false;
    /// It comes after uses on other streams.
    bool has_conflicts = false;
    /// It takes memory back from another stream, which will most likely want it again. A mark right
    /// after it then keeps that stream from waiting for this one's later work too.
    bool will_hand_over = false;

    /// Set if the queued work still reads or writes a host range.
    bool uses_host_range = false;
    /// Set if the work is complete once it has succeeded, so that even a blocking call need not
    /// wait.
    bool is_complete = false;

    /// False for a blocking operation, since `submit` refuses one under capture.
    [[nodiscard]] Result<bool> is_captured() const {
        return known_captured ? *known_captured : is_capturing(stream);
    }
};

/// Checks the regions, orders the stream after the earlier uses that they conflict with, lets
/// `enqueue` queue the work in the target's context, records the uses, and waits if the target or
/// the work asks for that. `classifier` and `found` have what the caller knows of addresses
/// already.
[[nodiscard]] Result<> submit(const StreamTarget& target, std::span<const Region> regions,
                              FunctionRef<Result<>(Operation&)> enqueue,
                              Classifier&& classifier = {}, FoundRegions&& found = {});

/// Reports a failure of the stream's finished work, once.
[[nodiscard]] Result<> take_failure(const Timeline& timeline);

/// Waits for a stream, and gives the first of the work's failure and the wait's.
[[nodiscard]] Result<> synchronize_after(CUstream stream, Result<> work);

/// A setting that is on or off, and off if it is not set. Errors: `invalid_setting`.
[[nodiscard]] Result<bool> switch_setting(const char* name);

/// Whether every operation waits for its stream. Errors: `invalid_setting`.
[[nodiscard]] Result<bool> is_synchronous();

/// With no value, `FERROCU_SYNC` decides.
void choose_synchronous(std::optional<bool> on) noexcept;

} // namespace ferrocu::detail
} // extern "C++"
