#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

/// Past this many marks, half of them unfinished, the newest event is recorded again in place of a
/// new one, so that a stalled stream costs few events.
constexpr std::size_t most_marks = 32;

std::atomic<std::uint64_t> next_serial = 1;

std::vector<std::shared_ptr<Timeline>> timelines_of(const ContextRecord* root) {
    return LiveObjects<Timeline>::find([&](const Timeline& timeline) {
        return root == nullptr || timeline.context()->root == root;
    });
}

} // namespace

std::shared_ptr<Timeline> Timeline::create(const ContextRecord& context, CUstream stream,
                                           Marking marking) {
    auto timeline = std::make_shared<Timeline>(context, stream, marking);
    LiveObjects<Timeline>::add(timeline);
    return timeline;
}

bool Timeline::all_idle(const ContextRecord* root) noexcept {
    const auto timelines = timelines_of(root);
    return std::all_of(timelines.begin(), timelines.end(),
                       [](const auto& timeline) { return timeline->is_idle(); });
}

bool Timeline::any_capturing(const ContextRecord* root) noexcept {
    const auto timelines = timelines_of(root);
    return std::any_of(timelines.begin(), timelines.end(), [](const auto& timeline) {
        const std::scoped_lock lock(timeline->mutex_);
        return timeline->is_captured_ ||
               (timeline->can_mark() && is_capturing(timeline->stream_).value_or(false));
    });
}

Timeline::Timeline(const ContextRecord& context, CUstream stream, Marking marking) noexcept
    : now_(marking == Marking::lazy ? 1 : 0), marking_(marking), serial_(next_serial++),
      stream_(stream), context_id_(context.id), context_(context.root->ref()) {}

Timeline::~Timeline() {
    for (const Mark& mark : marks_) {
        spare_events_.push_back(mark.event);
    }
    for (CUevent event : spare_events_) {
        release({.context = context_, .run = [event] { return api().event_destroy(event); }});
    }
}

void Timeline::pass(Point point) noexcept {
    Point known = passed_.load();
    while (known < point && !passed_.compare_exchange_weak(known, point)) {
    }
}

void Timeline::finish_if_fatal(const CudaError& error) noexcept {
    if (error.is_sticky() || error.kind() == ErrorKind::expired) {
        pass(std::numeric_limits<Point>::max());
    }
}

bool Timeline::can_mark() const noexcept {
    return marking_ == Marking::lazy && !closed_;
}

Result<bool> Timeline::query(std::size_t mark) {
    const bool is_passed = FERROCU_TRY(is_done(api().event_query.raw(marks_[mark].event)));
    if (is_passed) {
        pass(marks_[mark].point);
        forget_passed();
    }
    return is_passed;
}

void Timeline::forget_passed() {
    for (; !marks_.empty() && has_passed(marks_.front().point); marks_.pop_front()) {
        spare_events_.push_back(marks_.front().event);
    }
    // A closed timeline records no more events, and a pool may keep it alive for a long time.
    while (closed_ && !spare_events_.empty() &&
           api().event_destroy.raw(spare_events_.back()) == CUDA_SUCCESS) {
        spare_events_.pop_back();
    }
}

Result<> Timeline::retire() {
    forget_passed();
    // A query costs as much as a record, so this bisects. Most often the newest mark is passed.
    std::size_t unknown = marks_.size();
    for (std::size_t mark = unknown - 1; unknown != 0; mark = unknown / 2) {
        unknown = FERROCU_TRY(query(mark)) ? unknown - mark - 1 : mark;
        // Another thread's wait can pass marks meanwhile.
        unknown = std::min(unknown, marks_.size());
    }
    return {};
}

Result<> Timeline::record() {
    forget_passed();
    if (marks_.size() >= most_marks && records_while_full_++ % (most_marks / 2) == 0) {
        const RelaxedCaptureScope relaxed;
        FERROCU_TRY(query(most_marks / 2));
    }
    const bool moves_newest = marks_.size() >= most_marks;
    records_while_full_ = moves_newest ? records_while_full_ : 0;
    if (!moves_newest && spare_events_.empty()) {
        CUevent event = nullptr;
        FERROCU_TRY(api().event_create(&event, CU_EVENT_DISABLE_TIMING));
        spare_events_.push_back(event);
    }
    CUevent event = moves_newest ? marks_.back().event : spare_events_.back();
    // Incremented before the record: a thread that read the old point queued its work before that.
    const Point point = marking_ == Marking::lazy ? now_++ : now_ + 1;
    FERROCU_TRY(api().event_record(event, stream_));
    if (moves_newest) {
        marks_.pop_back();
    } else {
        spare_events_.pop_back();
    }
    marks_.push_back({point, event});
    if (marking_ == Marking::eager) {
        now_ = point;
    }
    return {};
}

Point Timeline::mark_now() noexcept {
    // Captured work runs when its graph does; a mark would become part of that graph.
    if (is_capturing(stream_).value_or(false)) {
        return now();
    }
    std::unique_lock lock(mutex_);
    if (!record()) {
        lock.unlock();
        // With no mark to wait on later, the only safe course is to wait now.
        const RelaxedCaptureScope relaxed;
        call_with_retry(api().stream_synchronize, stream_);
    }
    return now();
}

Result<> Timeline::advance(Point point) {
    FERROCU_TRY(retire());
    if (has_passed(point) || (!marks_.empty() && marks_.back().point >= point)) {
        return {};
    }
    if (!can_mark() || FERROCU_TRY(is_capturing(stream_))) {
        return fail(ErrorKind::capture, "wait for a buffer's earlier use",
                    "the stream that used it is being captured");
    }
    const Point reached = now_++;
    if (FERROCU_TRY(is_done(api().stream_query.raw(stream_)))) {
        pass(reached);
        return {};
    }
    return record();
}

bool Timeline::poll(Point point) noexcept {
    if (has_passed(point)) {
        return true;
    }
    const auto asked = context_->enter().and_then([&](const ContextScope&) {
        const std::scoped_lock lock(mutex_);
        return advance(point);
    });
    if (!asked) {
        finish_if_fatal(asked.error());
    }
    return has_passed(point);
}

Result<> Timeline::wait(Point point) {
    if (has_passed(point)) {
        return {};
    }
    const auto scope = FERROCU_TRY(context_->enter());
    // Polled, because during cuEventSynchronize no other thread could record that event again.
    for (Backoff backoff; !has_passed(point); backoff.pause()) {
        const std::scoped_lock lock(mutex_);
        FERROCU_TRY(advance(point));
    }
    return {};
}

Result<> Timeline::synchronize() {
    const Point reached = marking_ == Marking::lazy ? now_++ : now();
    const RelaxedCaptureScope relaxed;
    if (const CUresult code = api().stream_synchronize.raw(stream_); code != CUDA_SUCCESS) {
        return fail(code, concat("wait for a stream of GPU ", context_->device.ordinal()));
    }
    pass(reached);
    return {};
}

bool Timeline::is_idle() noexcept {
    if (marking_ == Marking::eager) {
        return poll(now());
    }
    const auto idle = context_->enter().and_then([&](const ContextScope&) -> Result<bool> {
        const std::scoped_lock lock(mutex_);
        if (closed_) {
            FERROCU_TRY(retire());
            return marks_.empty();
        }
        return FERROCU_TRY(is_capturing(stream_)) ? false
                                                  : is_done(api().stream_query.raw(stream_));
    });
    if (!idle) {
        finish_if_fatal(idle.error());
    }
    return idle ? *idle : has_passed(now());
}

Result<> Timeline::enqueue_wait(CUstream waiter, Point point) {
    if (marks_.empty() || marks_.back().point < point) {
        if (!can_mark() || FERROCU_TRY(is_capturing(stream_))) {
            return fail(ErrorKind::capture, "wait for another stream", "it is being captured");
        }
        FERROCU_TRY(record());
    }
    const auto mark = std::find_if(marks_.begin(), marks_.end(),
                                   [&](const Mark& each) { return each.point >= point; });
    return api().stream_wait_event(waiter, mark->event, 0);
}

Result<> Timeline::follow(Timeline& other, Point point) {
    if (&other == this || other.has_passed(point)) {
        return {};
    }
    Followed& followed = followed_.at(other.serial_ % followed_.size());
    if (const std::scoped_lock lock(mutex_);
        followed.serial == other.serial_ && followed.point >= point) {
        return {};
    }
    // A special handle changes its meaning in another context, so there we wait on the host.
    if (is_special(stream_) && context_id_ != other.context_->id) {
        return other.wait(point);
    }
    {
        const auto scope =
            FERROCU_TRY(ContextScope::enter(*other.context_, CaptureMode::unchanged));
        const std::scoped_lock lock(other.mutex_);
        if (!other.has_passed(point)) {
            FERROCU_TRY(other.enqueue_wait(stream_, point));
        }
    }
    const std::scoped_lock lock(mutex_);
    followed = {other.serial_, point};
    return {};
}

Result<> Timeline::wait_for(CUevent event) {
    // The wait may join a capture, which another thread's cuStreamQuery would then invalidate.
    const std::scoped_lock lock(mutex_);
    const bool was_capturing = FERROCU_TRY(is_capturing(stream_));
    FERROCU_TRY(api().stream_wait_event(stream_, event, 0));
    if (!was_capturing && can_mark()) {
        joined_ = capture_of(stream_);
    }
    return {};
}

bool Timeline::has_joined_capture() noexcept {
    const std::scoped_lock lock(mutex_);
    // The default stream cannot begin one.
    return can_mark() && (is_special(stream_) ? is_capturing(stream_).value_or(false)
                                              : joined_ && joined_ == capture_of(stream_));
}

void Timeline::mark() noexcept {
    // Without the mark, a wait for this point fails only for as long as a capture lasts.
    [[maybe_unused]] const bool is_marked = try_on_stream([&] { return record(); });
}

Result<> Timeline::begin_capture() {
    mark();
    const std::scoped_lock lock(mutex_);
    // Thread-local, so that other threads can go on allocating and waiting.
    return api().stream_begin_capture(stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

bool Timeline::try_on_stream(FunctionRef<Result<>()> action) {
    const std::scoped_lock lock(mutex_);
    return can_mark() && !is_capturing(stream_).value_or(true) && action();
}

Result<> Timeline::close() {
    const std::scoped_lock lock(mutex_);
    if (!can_mark()) {
        return {};
    }
    if (is_capturing(stream_).value_or(false)) {
        // Nobody is left to end it, and the work before it cannot be marked until it ends.
        CUgraph graph = nullptr;
        if (api().stream_end_capture.raw(stream_, &graph) == CUDA_SUCCESS) {
            call_with_retry(api().graph_destroy, graph);
        }
    }
    Result<> marked = advance(now());
    if (!marked) {
        finish_if_fatal(marked.error());
        if (!has_passed(now())) {
            return marked;
        }
    }
    // The last mark stands for every point from here on.
    if (has_passed(now() - 1)) {
        pass(std::numeric_limits<Point>::max());
    } else {
        marks_.back().point = std::numeric_limits<Point>::max();
    }
    closed_ = true;
    forget_passed();
    return {};
}

} // namespace ferrocu::detail
