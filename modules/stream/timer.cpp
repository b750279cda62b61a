#include <ferrocu/try.hpp>

import ferrocu.std;
import ferrocu.error;
import ferrocu.stream;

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
    if (FERROCU_TRY(stream_.is_capturing())) {
        return fail(ErrorKind::capture, "start a timer", "the stream is being captured");
    }
    return stream_.record(start_);
}

Result<Seconds> Timer::split() {
    if (FERROCU_TRY(stream_.is_capturing())) {
        return fail(ErrorKind::capture, "read a timer", "the stream is being captured");
    }
    FERROCU_TRY(stream_.record(stop_));
    const Seconds elapsed = FERROCU_TRY(stop_.since(start_));
    std::swap(start_, stop_);
    return elapsed;
}

Result<double> Timer::throughput(std::size_t amount) {
    return static_cast<double>(amount) / FERROCU_TRY(split()).count();
}

} // namespace ferrocu
