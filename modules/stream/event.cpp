#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking.caches;
import ferrocu.context.detail;
import ferrocu.stream.detail;

namespace ferrocu {

using namespace detail;

namespace {

Result<> refuse_captured(const Event& event, const char* operation) {
    if (EventAccess::state(event).is_captured && Timeline::any_capturing(nullptr)) [[unlikely]] {
        return fail(ErrorKind::capture, operation, "it was last recorded in a capture");
    }
    return {};
}

std::optional<Checkpoint> latest_record(EventState& event) {
    const std::scoped_lock lock(event.mutex);
    return event.recorded;
}

/// Notes that the event is done, unless it may have been recorded again since `before`.
void pass(EventState& event, const std::optional<Checkpoint>& before) {
    const auto after = latest_record(event);
    if (before && after && !event.is_exposed && before->stream == after->stream &&
        before->point == after->point) {
        before->pass();
    }
}

} // namespace

Result<Event> Event::create(const Context& context, EventOptions options) {
    const auto scope = FERROCU_TRY(record_of(context).enter());
    CUevent handle = nullptr;
    FERROCU_TRY(retry_when_full([&] {
        return api().event_create(&handle,
                                  (options.timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING) |
                                      (options.sleeps ? CU_EVENT_BLOCKING_SYNC : CU_EVENT_DEFAULT));
    }));
    return EventAccess::adopt(context, handle);
}

Event detail::EventAccess::adopt(const Context& context, CUevent handle) {
    auto state = std::make_shared<EventState>(handle);
    state->destruction.emplace(Release{.context = record_of(context).ref(),
                                       .run = [handle] { return api().event_destroy(handle); }});
    return {context, std::move(state)};
}

Result<Event> Event::borrow(const Context& context, CUevent handle) {
    if (handle == nullptr) {
        return fail(ErrorKind::invalid_argument, "borrow an event", "it is null");
    }
    auto state = std::make_shared<EventState>(handle);
    state->is_exposed = true;
    return Event(context, std::move(state));
}

Result<Event> Event::adopt(const Context& context, CUevent handle) {
    if (handle == nullptr) {
        return fail(ErrorKind::invalid_argument, "adopt an event", "it is null");
    }
    Event event = EventAccess::adopt(context, handle);
    event.state_->is_exposed = true;
    return event;
}

Result<CUevent> Event::release() {
    const std::scoped_lock lock(state_->mutex);
    auto& destruction = state_->destruction;
    if (!destruction) {
        return fail(ErrorKind::invalid_argument, "release an event", "it is borrowed");
    }
    destruction->cancel();
    destruction.reset();
    return native();
}

CUevent Event::native() const noexcept {
    state_->is_exposed.store(true, std::memory_order_relaxed);
    return state_->handle;
}

bool Event::operator==(const Event& other) const noexcept {
    return state_->handle == other.state_->handle;
}

Result<bool> Event::is_done() const {
    FERROCU_TRY(refuse_captured(*this, "query an event"));
    const auto scope = FERROCU_TRY(record_of(context_).enter());
    const auto before = latest_record(*state_);
    const bool done = FERROCU_TRY(detail::is_done(api().event_query.raw(state_->handle)));
    if (done) {
        pass(*state_, before);
    }
    return done;
}

Result<> Event::synchronize() const {
    FERROCU_TRY(refuse_captured(*this, "wait for an event"));
    const auto scope = FERROCU_TRY(record_of(context_).enter());
    const auto before = latest_record(*state_);
    FERROCU_TRY(api().event_synchronize(state_->handle));
    pass(*state_, before);
    return finish_wait(*this);
}

Result<> detail::finish_wait(const Event& event) {
    const auto recorded = latest_record(EventAccess::state(event));
    drain(Drain::if_free);
    return record_of(event.context()).root->failures.take([&](const FailureOrigin& origin) {
        return origin.output && recorded && origin.serial == recorded->stream->origin;
    });
}

Result<Seconds> Event::since(const Event& start) const {
    FERROCU_TRY(start.synchronize());
    FERROCU_TRY(synchronize());
    const auto scope = FERROCU_TRY(record_of(context_).enter());
    return time_between(start.state_->handle, state_->handle);
}

Result<Seconds> detail::time_between(CUevent start, CUevent stop) {
    float milliseconds = 0;
    const CUresult code = api().event_elapsed_time.raw(&milliseconds, start, stop);
    if (code != CUDA_SUCCESS) {
        return fail(code, "time two events",
                    code == CUDA_ERROR_INVALID_HANDLE
                        ? "both must be timed, recorded and of one context"
                        : "");
    }
    return Seconds(milliseconds / 1e3);
}

} // namespace ferrocu
