// ferrocu.h: events.
#include <ferrocu.h>
#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.stream.detail;
import ferrocu.capi;

using namespace ferrocu;
using capi::guarded;
using capi::with_output;
using detail::api;

namespace {

/// These calls need no context, and must not disturb another stream's capture.
Result<detail::RelaxedCaptureScope> prepare_for(CUevent event, const char* name) {
    FERROCU_TRY(capi::require(event, name));
    FERROCU_TRY(driver::load());
    FERROCU_TRY(detail::check_thread());
    return detail::RelaxedCaptureScope();
}

} // namespace

ferrocu_status ferrocu_event_create(CUcontext context, unsigned flags, CUevent* event) {
    return with_output(__func__, event, "event", [&]() -> Result<CUevent> {
        FERROCU_TRY(capi::check_flags(flags, FERROCU_EVENT_TIMED | FERROCU_EVENT_SLEEPS));
        const EventOptions options{(flags & FERROCU_EVENT_TIMED) != 0,
                                   (flags & FERROCU_EVENT_SLEEPS) != 0};
        return FERROCU_TRY(Event::create(FERROCU_TRY(capi::context_for(context)), options))
            .release();
    });
}

ferrocu_status ferrocu_stream_record(CUstream stream, CUevent event) {
    return guarded(__func__, [&]() -> Result<> {
        const auto recorder = FERROCU_TRY(capi::stream_for(stream));
        return recorder.record(FERROCU_TRY(Event::borrow(recorder.context(), event)));
    });
}

ferrocu_status ferrocu_stream_wait_for_event(CUstream stream, CUevent event) {
    return guarded(__func__, [&]() -> Result<> {
        const auto waiter = FERROCU_TRY(capi::stream_for(stream));
        return waiter.wait_for(FERROCU_TRY(Event::borrow(waiter.context(), event)));
    });
}

ferrocu_status ferrocu_event_synchronize(CUevent event) {
    return guarded(__func__, [&]() -> Result<> {
        const auto relaxed = FERROCU_TRY(prepare_for(event, "event"));
        return api().event_synchronize(event);
    });
}

ferrocu_status ferrocu_event_synchronize_for(CUevent event, double seconds, int* is_done) {
    return with_output(__func__, is_done, "is_done", [&]() -> Result<bool> {
        const auto relaxed = FERROCU_TRY(prepare_for(event, "event"));
        return detail::poll_for(Seconds(seconds),
                                [&] { return detail::is_done(api().event_query.raw(event)); });
    });
}

ferrocu_status ferrocu_event_elapsed(CUevent start, CUevent stop, double* seconds) {
    return with_output(__func__, seconds, "seconds", [&]() -> Result<double> {
        FERROCU_TRY(capi::require(start, "start"));
        const auto relaxed = FERROCU_TRY(prepare_for(stop, "stop"));
        FERROCU_TRY(api().event_synchronize(start));
        FERROCU_TRY(api().event_synchronize(stop));
        return FERROCU_TRY(detail::time_between(start, stop)).count();
    });
}

ferrocu_status ferrocu_event_destroy(CUevent event) {
    return guarded(__func__, [&]() -> Result<> {
        if (event == nullptr || detail::should_leak()) {
            return {};
        }
        const auto relaxed = FERROCU_TRY(prepare_for(event, "event"));
        return api().event_destroy(event);
    });
}
