module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.context;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;

extern "C++" namespace ferrocu::detail {
namespace {

/// Past this many marks, half of them unfinished, the newest is moved, so that a stalled stream
/// costs few events.
constexpr std::size_t most_marks = 32;

std::atomic<std::uint64_t> next_serial = 1;
std::mutex registry_mutex;

std::vector<std::weak_ptr<Timeline>>& registry() {
    static auto& timelines = *new std::vector<std::weak_ptr<Timeline>>;
    return timelines;
}

std::vector<std::shared_ptr<Timeline>> timelines_of(const Identity* root) {
    std::vector<std::shared_ptr<Timeline>> found;
    {
        const std::scoped_lock lock(registry_mutex);
        for (const auto& known : registry()) {
            found.push_back(known.lock());
        }
    }
    std::erase_if(found, [&](const std::shared_ptr<Timeline>& timeline) {
        return !timeline || (root != nullptr && timeline->core()->identity().root != root);
    });
    return found;
}

} // namespace

std::shared_ptr<Timeline> Timeline::create(const std::shared_ptr<Core>& core, CUstream stream,
                                           Marking marking) {
    auto timeline = std::make_shared<Timeline>(core, stream, marking);
    const std::scoped_lock lock(registry_mutex);
    std::erase_if(registry(), [](const auto& known) { return known.expired(); });
    registry().push_back(timeline);
    return timeline;
}

bool Timeline::all_idle(const Identity* root) noexcept {
    const auto timelines = timelines_of(root);
    return std::all_of(timelines.begin(), timelines.end(),
                       [](const auto& timeline) { return timeline->is_idle(); });
}

bool Timeline::any_capturing(const Identity* root) noexcept {
    const auto timelines = timelines_of(root);
    return std::any_of(timelines.begin(), timelines.end(), [](const auto& timeline) {
        const std::scoped_lock lock(timeline->mutex_);
        return timeline->is_captured_ ||
               (timeline->can_mark() && is_capturing(timeline->stream_).value_or(false));
    });
}

Timeline::Timeline(const std::shared_ptr<Core>& core, CUstream stream, Marking marking) noexcept
    : now_(marking == Marking::lazy ? 1 : 0), marking_(marking), serial_(next_serial++),
      stream_(stream), context_(core->identity()), core_(core->parent() ? core->parent() : core) {}

Timeline::~Timeline() {
    for (const Mark& mark : marks_) {
        spare_events_.push_back(mark.event);
    }
    for (CUevent event : spare_events_) {
        release({.core = core_, .run = [event] { return api().event_destroy(event); }});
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
    // A pool may remember a dropped stream for long, and that will record no more.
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
    if (marks_.size() >= most_marks && crowded_++ % (most_marks / 2) == 0) {
        const Relaxed relaxed;
        FERROCU_TRY(query(most_marks / 2));
    }
    const bool moves_newest = marks_.size() >= most_marks;
    crowded_ = moves_newest ? crowded_ : 0;
    if (!moves_newest && spare_events_.empty()) {
        CUevent event = nullptr;
        FERROCU_TRY(api().event_create(&event, CU_EVENT_DISABLE_TIMING));
        spare_events_.push_back(event);
    }
    CUevent event = moves_newest ? marks_.back().event : spare_events_.back();
    // Counted before it is recorded: whoever read the old number had queued its work by then.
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

Point Timeline::note_eagerly() noexcept {
    // Captured work runs when its graph does; a mark would become part of that graph.
    if (is_capturing(stream_).value_or(false)) {
        return now();
    }
    std::unique_lock lock(mutex_);
    if (!record()) {
        lock.unlock();
        // With no mark to wait on later, the only safe course is to wait now.
        const Relaxed relaxed;
        insist(api().stream_synchronize, stream_);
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
    const auto asked = core_->enter().and_then([&](const Entered&) {
        const Relaxed relaxed;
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
    const auto entered = FERROCU_TRY(core_->enter());
    const Relaxed relaxed;
    // Polled, because waiting on a mark would keep others from moving or reusing it.
    for (Backoff backoff; !has_passed(point); backoff.pause()) {
        const std::scoped_lock lock(mutex_);
        FERROCU_TRY(advance(point));
    }
    return {};
}

Result<> Timeline::synchronize() {
    const Point reached = marking_ == Marking::lazy ? now_++ : now();
    const Relaxed relaxed;
    if (const CUresult code = api().stream_synchronize.raw(stream_); code != CUDA_SUCCESS) {
        return fail(code, concat("wait for a stream of GPU ", core_->identity().device.ordinal()));
    }
    pass(reached);
    return {};
}

bool Timeline::is_idle() noexcept {
    if (marking_ == Marking::eager) {
        return poll(now());
    }
    const auto idle = core_->enter().and_then([&](const Entered&) -> Result<bool> {
        const Relaxed relaxed;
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

Result<> Timeline::hold_back(CUstream waiter, Point point) {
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
    if (is_special(stream_) && &context_ != other.context_.root) {
        return other.wait(point);
    }
    {
        const auto entered = FERROCU_TRY(other.core_->enter());
        const std::scoped_lock lock(other.mutex_);
        if (!other.has_passed(point)) {
            FERROCU_TRY(other.hold_back(stream_, point));
        }
    }
    const std::scoped_lock lock(mutex_);
    followed = {other.serial_, point};
    return {};
}

Result<> Timeline::wait_for(CUevent event) {
    // Another thread's query would ruin a capture that is joined just before it.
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
    const std::scoped_lock lock(mutex_);
    // A missing mark only makes a wait fail for as long as that capture lasts.
    if (can_mark() && !is_capturing(stream_).value_or(true)) {
        [[maybe_unused]] const auto recorded = record();
    }
}

Result<> Timeline::exclusively(const std::function<Result<>()>& action) {
    const std::scoped_lock lock(mutex_);
    return action();
}

bool Timeline::try_on_stream(const std::function<Result<>()>& action) {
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
            insist(api().graph_destroy, graph);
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
