module;

#include <cuda.h>

export module ferrocu.stream:event;

import ferrocu.std;
import ferrocu.error;
import ferrocu.context;

extern "C++" {
export namespace ferrocu::detail {
struct EventAccess;
struct EventState;
} // namespace ferrocu::detail

export namespace ferrocu {

using Seconds = std::chrono::duration<double>;

struct EventOptions {
    /// Allows `since`, and makes recording slower.
    bool timed = false;
    /// `synchronize` sleeps, where it would otherwise spin.
    bool sleeps = false;
};

/// A mark in a stream's work, set by `Stream::record`. Copies share it.
class Event {
public:
    [[nodiscard]] static Result<Event> create(const Context& context, EventOptions options = {});

    /// An event that other code made in `context`, and will destroy.
    ///
    /// Safety: it must exist whenever this is used.
    [[nodiscard]] static Result<Event> borrow(const Context& context, CUevent handle);

    /// The same, but it is destroyed with the last copy.
    [[nodiscard]] static Result<Event> adopt(const Context& context, CUevent handle);

    Event(const Event&) = default;
    Event& operator=(const Event&) = default;
    ~Event() = default;

    [[nodiscard]] CUevent native() const noexcept;
    [[nodiscard]] const Context& context() const noexcept { return context_; }

    /// Leaves it to you to destroy. This and its copies are borrowed from then on.
    ///
    /// Errors: `invalid_argument` if it is borrowed already.
    [[nodiscard]] Result<CUevent> release();

    /// Whether the work before its latest record has finished. True if it was never recorded.
    ///
    /// Errors: `capture` if that record is in a capture under way, which is left intact.
    [[nodiscard]] Result<bool> is_done() const;

    /// Waits until it is done. Errors: likewise; and a bad index in its stream's `gather` or
    /// `scatter`.
    [[nodiscard]] Result<> synchronize() const;

    /// The same, but gives false once that time has passed. Errors: likewise; `invalid_argument`
    /// for a time that is not a number.
    [[nodiscard]] Result<bool> synchronize_for(Seconds limit) const;

    /// Waits for both events, and gives the GPU's time from `start` to this one.
    ///
    /// Errors: `invalid_argument` unless both are timed and have been recorded.
    [[nodiscard]] Result<Seconds> since(const Event& start) const;

    bool operator==(const Event& other) const noexcept;

private:
    friend struct detail::EventAccess;

    Event(const Context& context, std::shared_ptr<detail::EventState> state) noexcept
        : context_(context), state_(std::move(state)) {}

    Context context_;
    std::shared_ptr<detail::EventState> state_;
};

} // namespace ferrocu
} // extern "C++"
