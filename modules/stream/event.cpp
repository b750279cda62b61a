#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.context.detail;
import ferrocu.stream.detail;

namespace ferrocu {

using namespace detail;

namespace {

Result<> refuse_captured(const Event& event, const char* operation) {
    if (EventAccess::is_captured(event) && Timeline::any_capturing(nullptr)) [[unlikely]] {
        return fail(ErrorKind::capture, operation, "it was last recorded in a capture");
    }
    return {};
}

} // namespace

Event::Event(const Context& context, std::shared_ptr<CUevent_st> handle)
    : context_(context), handle_(std::move(handle)),
      is_captured_(std::make_shared<std::atomic<bool>>()) {}

Result<Event> Event::create(const Context& context, EventOptions options) {
    const auto scope = FERROCU_TRY(record_of(context).enter());
    CUevent handle = nullptr;
    FERROCU_TRY(api().event_create(
        &handle, (options.timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING) |
                     (options.sleeps ? CU_EVENT_BLOCKING_SYNC : CU_EVENT_DEFAULT)));
    return EventAccess::adopt(context, handle);
}

Event detail::EventAccess::adopt(const Context& context, CUevent handle) {
    const auto destroy = [owner = record_of(context).ref()](CUevent event) {
        release({.context = owner, .run = [event] { return api().event_destroy(event); }});
    };
    return Event(context, std::shared_ptr<CUevent_st>(handle, destroy));
}

Result<Event> Event::borrow(const Context& context, CUevent handle) {
    if (handle == nullptr) {
        return fail(ErrorKind::invalid_argument, "borrow an event", "it is null");
    }
    return Event(context, std::shared_ptr<CUevent_st>(handle, [](CUevent) {}));
}

Result<bool> Event::is_done() const {
    FERROCU_TRY(refuse_captured(*this, "query an event"));
    const auto scope = FERROCU_TRY(record_of(context_).enter());
    return detail::is_done(api().event_query.raw(native()));
}

Result<> Event::synchronize() const {
    FERROCU_TRY(refuse_captured(*this, "wait for an event"));
    const auto scope = FERROCU_TRY(record_of(context_).enter());
    FERROCU_TRY(api().event_synchronize(native()));
    drain(Drain::if_free);
    return {};
}

Result<Seconds> Event::since(const Event& start) const {
    FERROCU_TRY(start.synchronize());
    FERROCU_TRY(synchronize());
    const auto scope = FERROCU_TRY(record_of(context_).enter());
    float milliseconds = 0;
    const CUresult code = api().event_elapsed_time.raw(&milliseconds, start.native(), native());
    if (code != CUDA_SUCCESS) {
        return fail(code, "time two events",
                    code == CUDA_ERROR_INVALID_HANDLE
                        ? "both must be timed, recorded and of one context"
                        : "");
    }
    return Seconds(milliseconds / 1e3);
}

} // namespace ferrocu
