#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

/// Past this many marks, half of them unfinished, the newest event is recorded again in place of a
/// new one, so that a stalled stream costs few events.
constexpr std::size_t most_marks = 32;

Result<> destroy_all(std::vector<CUevent>& events) {
    for (; !events.empty(); events.pop_back()) {
        FERROCU_TRY(api().event_destroy(events.back()));
    }
    return {};
}

} // namespace

Timeline::Timeline(const ContextRecord& context, CUstream stream, Marking marking,
                   std::optional<std::uint64_t> id)
    : passed_(std::make_shared<Passed>(next_serial(), id)), marking_(marking), stream_(stream),
      context_id_(context.id), context_(context.root->ref()),
      spare_events_(std::make_shared<std::vector<CUevent>>()),
      destroy_events_(
          {.context = context_, .run = [events = spare_events_] { return destroy_all(*events); }}) {
    if (is_lazy()) {
        reserve_marks(most_marks + 1);
    }
}

Timeline::~Timeline() {
    for (const Mark& mark : marks_) {
        spare_events_->push_back(mark.event);
    }
    if (!is_forked_child()) {
        leave_set();
    }
    if (spare_events_->empty()) {
        destroy_events_.cancel();
    }
}

void Timeline::reserve_marks(std::size_t count) {
    spare_events_->reserve(count);
    marks_.reserve(count);
}

void Timeline::expose() noexcept {
    if (!is_exposed()) {
        is_exposed_ = true;
        if (is_lazy()) {
            context_->has_exposed_streams = true;
        }
    }
}

void Timeline::finish_if_fatal(const CudaError& error) noexcept {
    if (error.is_sticky() || error.kind() == ErrorKind::expired) {
        passed_->raise(std::numeric_limits<Point>::max());
    }
}

bool Timeline::can_mark() const noexcept {
    return is_lazy() && !closed_;
}

bool Timeline::is_marked(Point point) const noexcept {
    return !marks_.empty() && marks_.back().point >= point;
}

Result<bool> Timeline::query(std::size_t mark) {
    const bool is_passed = FERROCU_TRY(is_done(api().event_query.raw(marks_[mark].event)));
    if (is_passed) {
        passed_->raise(marks_[mark].point);
        marks_[mark].history.pass();
        forget_passed();
    }
    return is_passed;
}

void Timeline::forget_passed() {
    auto first = marks_.begin();
    for (; first != marks_.end() && has_passed(first->point); ++first) {
        spare_events_->push_back(first->event);
    }
    marks_.erase(marks_.begin(), first);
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
    const bool is_full = marks_.size() >= most_marks;
    const bool moves_newest = is_full && marks_.back().point > fixed_;
    records_while_full_ = is_full ? records_while_full_ : 0;
    if (!moves_newest && spare_events_->empty()) {
        if (marks_.size() == marks_.capacity()) {
            reserve_marks(2 * marks_.size() + 1);
        }
        CUevent event = nullptr;
        FERROCU_TRY(api().event_create(&event, CU_EVENT_DISABLE_TIMING));
        spare_events_->push_back(event);
    }
    CUevent event = moves_newest ? marks_.back().event : spare_events_->back();
    // Incremented before the record: a thread that read the old point queued its work before that.
    const Point point = now_++;
    History before = history();
    FERROCU_TRY(api().event_record(event, stream_));
    if (moves_newest) {
        marks_.pop_back();
    } else {
        spare_events_->pop_back();
    }
    marks_.push_back({point, event, std::move(before)});
    return {};
}

Point Timeline::mark_now() noexcept {
    was_seen_captured_ = false;
    std::unique_lock lock(mutex_);
    if (unless_heap_is_full([&] { return record().has_value(); })) {
        return last_use_ = marks_.back().point;
    }
    lock.unlock();
    // With no mark to wait on later, the only safe course is to wait now.
    const Checkpoint reached = checkpoint();
    const RelaxedCaptureScope relaxed;
    call_with_retry(api().stream_synchronize, stream_);
    reached.pass();
    return reached.point;
}

Result<> Timeline::advance(Point point) {
    FERROCU_TRY(retire());
    if (has_passed(point) || is_marked(point)) {
        return {};
    }
    if (!can_mark() || FERROCU_TRY(is_capturing(stream_))) {
        return fail(ErrorKind::capture, "wait for a buffer's earlier use",
                    "the stream that used it is being captured");
    }
    return FERROCU_TRY(query_stream()) ? Result<>() : record();
}

Result<bool> Timeline::query_stream() {
    const Checkpoint reached = checkpoint();
    const bool done = FERROCU_TRY(is_done(api().stream_query.raw(stream_)));
    if (done) {
        reached.pass();
    }
    return done;
}

bool Timeline::poll(Point point) noexcept {
    return has_passed(point) || unless_heap_is_full([&] {
               const auto asked = context_->enter().and_then([&](const ContextScope&) {
                   const std::scoped_lock lock(mutex_);
                   return advance(point);
               });
               if (!asked) {
                   finish_if_fatal(asked.error());
               }
               return has_passed(point);
           });
}

Result<> Timeline::wait(Point point) {
    if (has_passed(point)) {
        return {};
    }
    if (lacks_mark(point)) [[unlikely]] {
        if (any_seen_captured(context_->root)) {
            return fail(ErrorKind::capture, "wait for a borrowed stream's earlier work",
                        "one was being captured when it was last used; call Context::synchronize "
                        "once that is over");
        }
        return synchronize_all(*context_);
    }
    const auto scope = FERROCU_TRY(context_->enter());
    // Polled, because during cuEventSynchronize no other thread could record that event again.
    for (Backoff backoff; !has_passed(point); backoff.pause()) {
        const std::scoped_lock lock(mutex_);
        FERROCU_TRY(advance(point));
    }
    return {};
}

Result<> Timeline::wait_for_tail() {
    // A capture that was seen earlier is most likely over, and the caller needs the data now.
    Result<> waited = is_lazy() ? wait(now()) : synchronize_all(*context_);
    if (waited || waited.error().kind() != ErrorKind::capture ||
        !(is_captured_ || has_joined_capture())) {
        return waited;
    }
    // The library began or joined this capture, and left a mark after all that was really queued.
    std::unique_lock lock(mutex_);
    const Point marked = marks_.empty() ? 0 : marks_.back().point;
    lock.unlock();
    return wait(marked);
}

Checkpoint Timeline::checkpoint() noexcept {
    return {passed_, now_++, history()};
}

Result<> Timeline::synchronize() {
    was_seen_captured_.store(false, std::memory_order_relaxed);
    const Checkpoint reached = checkpoint();
    const RelaxedCaptureScope relaxed;
    if (const CUresult code = api().stream_synchronize.raw(stream_); code != CUDA_SUCCESS) {
        return fail(code, concat("wait for a stream of GPU ", context_->device.ordinal()));
    }
    reached.pass();
    return {};
}

bool Timeline::is_idle() {
    if (!is_lazy()) {
        return poll(last_use_);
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

bool Timeline::has_joined_capture() {
    const std::scoped_lock lock(mutex_);
    // The default stream cannot begin one.
    return can_mark() && (is_special(stream_) ? is_capturing(stream_).value_or(false)
                                              : joined_ && joined_ == capture_of(stream_));
}

void Timeline::mark() noexcept {
    // Without the mark, a wait for this point fails only for as long as a capture lasts.
    [[maybe_unused]] const bool has_marked = try_on_stream([&] { return record(); });
}

Result<> Timeline::begin_capture() {
    if (is_lazy()) {
        mark();
    } else {
        [[maybe_unused]] const Point marked = mark_now();
    }
    const std::scoped_lock lock(mutex_);
    has_met_capture_ = true;
    // Thread-local, so that other threads can go on allocating and waiting.
    return api().stream_begin_capture(stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

bool Timeline::try_on_stream(FunctionRef<Result<>()> action) noexcept {
    const std::scoped_lock lock(mutex_);
    return can_mark() &&
           unless_heap_is_full([&] { return !is_capturing(stream_).value_or(true) && action(); });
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
    const Point last = now();
    Result<> marked = advance(last);
    if (!marked) {
        finish_if_fatal(marked.error());
        if (!has_passed(last)) {
            return marked;
        }
    }
    // The last mark stands for every point from here on.
    if (has_passed(last)) {
        passed_->raise(std::numeric_limits<Point>::max());
    } else {
        marks_.back().point = std::numeric_limits<Point>::max();
    }
    closed_ = true;
    return {};
}

Result<> Timeline::finish() {
    const std::scoped_lock lock(mutex_);
    if (!closed_) {
        return {};
    }
    // A wait for the context passes the last point without asking about its mark.
    passed_->raise(std::numeric_limits<Point>::max());
    forget_passed();
    leave_set();
    return destroy_all(*spare_events_);
}

} // namespace ferrocu::detail
