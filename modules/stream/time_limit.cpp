// Waits with a time limit, which the driver does not have.
#include <ferrocu/try.hpp>

import ferrocu.stream.detail;

namespace ferrocu {

using namespace detail;

Result<Clock::time_point> detail::deadline_after(Seconds limit) {
    if (std::isnan(limit.count())) {
        return fail(ErrorKind::invalid_argument, "wait", "the time limit is not a number");
    }
    // Thirty years, which the clock can count.
    constexpr double longest = 1e9;
    return Clock::now() + std::chrono::duration_cast<Clock::duration>(
                              Seconds(std::clamp(limit.count(), 0.0, longest)));
}

Result<bool> detail::poll_for(Seconds limit, FunctionRef<Result<bool>()> is_done) {
    const auto deadline = FERROCU_TRY(deadline_after(limit));
    for (Backoff backoff; !FERROCU_TRY(is_done()); backoff.pause()) {
        if (Clock::now() >= deadline) {
            return false;
        }
    }
    return true;
}

Result<bool> Event::synchronize_for(Seconds limit) const {
    if (!FERROCU_TRY(poll_for(limit, [&] { return is_done(); }))) {
        return false;
    }
    return finish_wait(*this).map([] { return true; });
}

Result<bool> Stream::synchronize_for(Seconds limit) const {
    FERROCU_TRY(deadline_after(limit));
    if (!FERROCU_TRY(is_done())) {
        // Through an event, so as not to wait for what other threads queue meanwhile.
        const Event end = FERROCU_TRY(record());
        if (!FERROCU_TRY(poll_for(limit, [&] { return end.is_done(); }))) {
            return false;
        }
    }
    drain(Drain::if_free);
    return take_failure(timeline_of(*this)).map([] { return true; });
}

} // namespace ferrocu
