#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking.caches;
import ferrocu.context.detail;
import ferrocu.stream.detail;

namespace ferrocu {

using namespace detail;

namespace {

/// The capture that the event's latest record is in, if any.
Result<std::optional<std::uint64_t>> capture_of_event(const Event& event) {
    EventState& state = EventAccess::state(event);
    if (!state.is_exposed) {
        const std::uint64_t capture = state.capture;
        return state.is_captured ? std::optional(capture) : std::nullopt;
    }
    // Other code may have recorded it, and cuEventQuery would invalidate a capture that it is in.
    // A stream that waits for it joins that capture, and adds nothing to it.
    const auto probe = FERROCU_TRY(Stream::create(event.context()));
    const auto scope = FERROCU_TRY(target_of(probe).enter());
    FERROCU_TRY(timeline_of(probe).wait_for(state.handle));
    return capture_of(target_of(probe).stream);
}

/// Whether a stream in that capture has to wait for the event. The driver would invalidate the
/// capture for any event from outside it.
Result<bool> is_awaited_in_capture(const Event& event, std::uint64_t capture) {
    constexpr const char* operation = "wait for an event";
    if (const auto its_own = FERROCU_TRY(capture_of_event(event))) {
        return *its_own == capture
                   ? Result<bool>(true)
                   : fail(ErrorKind::capture, operation, "it was last recorded in another capture");
    }
    const auto scope = FERROCU_TRY(record_of(event.context()).enter());
    if (!FERROCU_TRY(is_done(api().event_query.raw(EventAccess::state(event).handle)))) {
        return fail(ErrorKind::capture, operation,
                    "the stream is being captured, and the event is from outside the capture and "
                    "has not finished; wait for it before the capture begins");
    }
    return false;
}

/// A callback, and where its end and its failure are noted.
struct QueuedCall {
    std::unique_ptr<Callback> callback;
    /// Held, so that a stream that is borrowed again still knows of the callback.
    std::shared_ptr<Timeline> timeline;
};

Result<> run_guarded(Callback& callback) noexcept {
    const auto threw = [](std::string_view what) {
        return fail(ErrorKind::other, "run a host callback", concat("it threw ", what));
    };
    try {
        return callback.run();
    } catch (const std::exception& exception) {
        return threw(quote(exception.what()));
    } catch (...) {
        return threw("an exception");
    }
}

void run_callback(void* data) noexcept {
    set_in_callback(true);
    {
        const std::unique_ptr<QueuedCall> call(static_cast<QueuedCall*>(data));
        if (const Result<> result = run_guarded(*call->callback); !result) {
            call->timeline->context()->failures.add(result.error(),
                                                    {call->timeline->progress()->origin});
        }
        call->callback.reset();
        ++call->timeline->progress()->calls;
    }
    set_in_callback(false);
}

CUstream handle_of(const Stream& stream) noexcept {
    return target_of(stream).stream;
}

} // namespace

CUstream Stream::native() const noexcept {
    state_->timeline->expose();
    return state_->target.stream;
}

const Context& Stream::context() const noexcept {
    return state_->context;
}

bool Stream::operator==(const Stream& other) const noexcept {
    return state_->timeline == other.state_->timeline;
}

Result<int> Stream::priority() const {
    const auto scope = FERROCU_TRY(state_->target.enter());
    int value = 0;
    FERROCU_TRY(api().stream_get_priority(handle_of(*this), &value));
    return value;
}

Result<bool> Stream::is_capturing() const {
    const auto scope = FERROCU_TRY(state_->target.enter());
    return detail::is_capturing(handle_of(*this));
}

Result<bool> Stream::is_done() const {
    const auto scope = FERROCU_TRY(state_->target.enter(CaptureMode::relaxed));
    FERROCU_TRY(refuse_capture(handle_of(*this), "query a stream"));
    return state_->timeline->query_stream();
}

Result<> detail::wait_for_stream(const Stream& stream) {
    {
        const auto scope = FERROCU_TRY(target_of(stream).enter());
        FERROCU_TRY(refuse_capture(handle_of(stream), "wait for a stream"));
        FERROCU_TRY(timeline_of(stream).synchronize());
    }
    drain(Drain::if_free);
    return {};
}

Result<> Stream::synchronize() const {
    FERROCU_TRY(wait_for_stream(*this));
    return take_failure(*state_->timeline);
}

Result<> Stream::record(const Event& event) const {
    if (record_of(event.context()).root != record_of(context()).root) {
        return fail(ErrorKind::invalid_argument, "record an event",
                    "it belongs to another context than the stream");
    }
    const auto scope = FERROCU_TRY(state_->target.enter());
    const bool is_captured = FERROCU_TRY(detail::is_capturing(handle_of(*this)));
    if (is_captured && handle_of(*this) == CU_STREAM_LEGACY) {
        return fail(ErrorKind::capture, "record an event",
                    "the default stream would join a capture");
    }
    EventState& state = EventAccess::state(event);
    // A wait for such an event proves no order, so a mark here keeps the added wait from being any
    // longer.
    if (state.is_exposed && !is_captured) {
        state_->timeline->mark_uses();
    }
    const std::scoped_lock lock(state.mutex);
    auto reached = is_captured ? std::nullopt : std::optional(state_->timeline->checkpoint());
    FERROCU_TRY(api().event_record(state.handle, handle_of(*this)));
    state.capture = is_captured ? capture_of(handle_of(*this)).value_or(0) : 0;
    state.is_captured = is_captured;
    state.recorded = std::move(reached);
    return {};
}

Result<Event> Stream::record(EventOptions options) const {
    auto event = FERROCU_TRY(Event::create(context(), options));
    FERROCU_TRY(record(event));
    return event;
}

Result<> Stream::wait_for(const Event& event) const {
    const auto scope = FERROCU_TRY(state_->target.enter());
    const auto capture =
        state_->timeline->may_be_captured() ? capture_of(handle_of(*this)) : std::nullopt;
    if (capture && !FERROCU_TRY(is_awaited_in_capture(event, *capture))) {
        return {};
    }
    EventState& state = EventAccess::state(event);
    if (state.is_captured) {
        if (handle_of(*this) == CU_STREAM_LEGACY) {
            return fail(ErrorKind::capture, "wait for an event",
                        "the default stream would join a capture");
        }
        state_->timeline->mark();
    }
    const std::scoped_lock lock(state.mutex);
    FERROCU_TRY(state_->timeline->wait_for(state.handle));
    if (state.recorded) {
        state_->timeline->learn(*state.recorded, state.is_exposed ? History::Order::uncertain
                                                                  : History::Order::certain);
    }
    return {};
}

Result<> Stream::wait_for(const Stream& other) const {
    if (other == *this) {
        return {};
    }
    if (!FERROCU_TRY(other.is_capturing())) {
        const auto here = FERROCU_TRY(state_->target.enter());
        FERROCU_TRY(refuse_capture(handle_of(*this), "wait for another stream",
                                   "it is not part of this stream's capture"));
        // The timeline's marks are cheaper, but they stay out of captures and special streams.
        if (!is_special(handle_of(*this)) && !is_special(handle_of(other))) {
            Timeline& theirs = *other.state_->timeline;
            const auto point =
                other.state_->target.enter().map([&](const auto&) { return theirs.record_use(); });
            FERROCU_TRY(state_->timeline->follow(theirs, FERROCU_TRY(point)));
            return {};
        }
    }
    return wait_for(FERROCU_TRY(other.record()));
}

Result<> Stream::enqueue(std::unique_ptr<Callback> callback) const {
    const auto scope = FERROCU_TRY(state_->target.enter());
    // A graph could run it many times, and would not say when to free it.
    FERROCU_TRY(refuse_capture(handle_of(*this), "queue a host callback"));
    auto call = std::make_unique<QueuedCall>(QueuedCall{std::move(callback), state_->timeline});
    FERROCU_TRY(state_->timeline->call(run_callback, call.get()));
    [[maybe_unused]] const auto* freed_when_run = call.release();
    return {};
}

} // namespace ferrocu
