#include <ferrocu/try.hpp>

import ferrocu.stream.detail;

namespace ferrocu {

using namespace detail;

Result<Timer> Timer::start(const Stream& stream) {
    const auto start = FERROCU_TRY(Event::create(stream.context(), {.timed = true}));
    const auto stop = FERROCU_TRY(Event::create(stream.context(), {.timed = true}));
    Timer timer(stream, start, stop);
    FERROCU_TRY(timer.restart());
    return timer;
}

Result<> Timer::restart() {
    FERROCU_TRY(refuse_capture(stream_, "start a timer"));
    return stream_.record(start_);
}

Result<Seconds> Timer::split() {
    FERROCU_TRY(refuse_capture(stream_, "read a timer"));
    FERROCU_TRY(stream_.record(stop_));
    const Seconds elapsed = FERROCU_TRY(stop_.since(start_));
    std::swap(start_, stop_);
    return elapsed;
}

Result<double> Timer::throughput(std::size_t amount) {
    return static_cast<double>(amount) / FERROCU_TRY(split()).count();
}

} // namespace ferrocu
