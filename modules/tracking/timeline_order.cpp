// Making a stream wait for other streams and for the host, and remembering that it does.
#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {

History Timeline::history() const noexcept {
    if (!has_history()) {
        return {};
    }
    const std::scoped_lock lock(history_lock_);
    return history_;
}

void Timeline::add_to_history(const History::Entry& added, const History& before,
                              History::Order order) {
    const std::scoped_lock lock(history_lock_);
    history_ = history_.with(added, before, order);
    has_history_.store(true, std::memory_order_release);
}

void Timeline::learn(const Checkpoint& checkpoint, History::Order order) {
    add_to_history({checkpoint.stream, checkpoint.point}, checkpoint.history, order);
}

void Timeline::note_graph(std::uint64_t capture) {
    // The failure of a graph that is forgotten here is still reported by the context.
    constexpr std::size_t most_graphs = 256;
    const std::scoped_lock lock(history_lock_);
    std::erase(graphs_, capture);
    graphs_.push_back(capture);
    if (graphs_.size() > most_graphs) {
        graphs_.erase(graphs_.begin());
    }
}

bool Timeline::is_origin(std::uint64_t origin) const noexcept {
    const std::scoped_lock lock(history_lock_);
    return origin == passed_->origin || origin == any_serial ||
           std::find(graphs_.begin(), graphs_.end(), origin) != graphs_.end();
}

void Timeline::mark_uses() noexcept {
    const Point point = last_use_.load();
    if (has_passed(point)) {
        return;
    }
    const std::scoped_lock lock(mutex_);
    // If there can be no mark now, one that comes later is still right.
    unless_heap_is_full([&] { return mark_for(point).has_value(); });
    fixed_ = marks_.empty() ? 0 : marks_.back().point;
}

Result<const Timeline::Mark*> Timeline::mark_for(Point point) {
    if (!is_marked(point)) {
        if (!can_mark() || FERROCU_TRY(is_capturing(stream_))) {
            return fail(ErrorKind::capture, "wait for another stream",
                        "a capture began there before its earlier work was waited for; call "
                        "Stream::synchronize first, or use Graph::capture");
        }
        FERROCU_TRY(record());
    }
    return &*std::lower_bound(marks_.begin(), marks_.end(), point,
                              [](const Mark& mark, Point wanted) { return mark.point < wanted; });
}

Result<bool> Timeline::follow(Timeline& other, Point point) {
    if (&other == this || other.has_passed(point) || history().point_of(other.serial()) >= point) {
        return false;
    }
    if (other.lacks_mark(point)) [[unlikely]] {
        return other.wait(point).map([] { return true; });
    }
    mark_uses();
    const auto enqueue = [&]() -> Result<> {
        // Held until the wait is queued, so that the event is not recorded again before that.
        const std::scoped_lock lock(other.mutex_);
        if (other.has_passed(point)) {
            return {};
        }
        const Mark* mark =
            FERROCU_TRY(ContextScope::enter(*other.context_, CaptureMode::unchanged)
                            .and_then([&](const ContextScope&) { return other.mark_for(point); }));
        FERROCU_TRY(api().stream_wait_event(stream_, mark->event, 0));
        add_to_history({other.passed_, mark->point}, mark->history, History::Order::certain);
        return {};
    };
    Result<> followed = enqueue();
    // A stream whose context has ended has nothing left to wait for.
    if (!followed && (other.context_->is_alive() || !other.poll(point))) {
        return fail(std::move(followed.error()));
    }
    return followed.has_value();
}

Result<> Timeline::wait_for(CUevent event) {
    mark_uses();
    // The wait may join a capture, which another thread's cuStreamQuery would then invalidate.
    const std::scoped_lock lock(mutex_);
    const bool was_capturing = FERROCU_TRY(is_capturing(stream_));
    FERROCU_TRY(api().stream_wait_event(stream_, event, 0));
    if (!was_capturing && can_mark()) {
        joined_ = capture_of(stream_);
        has_met_capture_ = has_met_capture_ || joined_;
    }
    return {};
}

Result<> Timeline::call(CUhostFn function, void* data) {
    mark_uses();
    // Held so that callbacks are counted in the order in which they run.
    const std::scoped_lock lock(mutex_);
    FERROCU_TRY(api().launch_host_func(stream_, function, data));
    add_to_history({passed_, 0, ++calls_queued_}, {}, History::Order::certain);
    return {};
}

Result<> Timeline::wait_for_calls() {
    const History before = history();
    for (Backoff backoff; before.has_unfinished_calls(); backoff.pause()) {
        // After a fault the driver skips callbacks, so the stream is asked too.
        const RelaxedCaptureScope relaxed;
        if (FERROCU_TRY(is_done(api().stream_query.raw(stream_)))) {
            break;
        }
    }
    return {};
}

} // namespace ferrocu::detail
