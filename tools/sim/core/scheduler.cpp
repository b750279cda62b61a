#include "scheduler.hpp"

#include "background.hpp"
#include "capture.hpp"
#include "order.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

namespace ferrocu::sim {
namespace {

using namespace std::chrono_literals;

/// The work that the rules of the legacy default stream put before this stream's next operation,
/// less what its last one follows already.
std::vector<Point> implied_work(const Stream& stream) {
    std::vector<Point> points;
    if (stream.blocking()) {
        for (const auto& [id, other] : state().unseen) {
            if (other->context == stream.context && other->blocking() &&
                other->legacy != stream.legacy && other->last_id > stream.last_id) {
                points.push_back({other, other->queued});
            }
        }
    }
    return points;
}

void retire(Stream& stream) {
    if (++stream.finished == stream.queued) {
        state().busy.erase(stream.id);
    }
}

/// A thread of its own, as in the real driver: a host function may block, or take a lock that the
/// polling thread holds.
bool start_host_function(const StreamPtr& stream, const Operation& operation, CUresult status) {
    try {
        std::thread([stream = stream, work = operation.host_work, status]() mutable {
            role() = Role::host_function;
            work(status);
            const Lock lock;
            // Moved here so that the last reference is dropped under the lock.
            const StreamPtr done = std::move(stream);
            done->in_host_function = false;
            follow_host(*done);
            retire(*done);
            run_cancelled_work();
            state().progress.notify_all();
        }).detach();
    } catch (const std::system_error&) {
        print_diagnostic("no thread could be started for a host function");
        raise_sticky(CUDA_ERROR_LAUNCH_FAILED);
        return false;
    }
    stream->in_host_function = true;
    return true;
}

bool is_ready(const Operation& operation) {
    try {
        return !operation.ready || operation.id < state().cancelled_before || operation.ready();
    } catch (const Failure& failure) {
        raise_sticky(failure.code);
        return true;
    }
}

/// Runs work that may fault. Says whether it has ended, one way or the other.
template <class Work>
bool run_guarded(const Work& work) {
    try {
        return work();
    } catch (const Failure& failure) {
        raise_sticky(failure.code);
    } catch (...) {
        raise_sticky(CUDA_ERROR_LAUNCH_FAILED);
    }
    return true;
}

/// False if the operation has paused, to wait for something else.
bool run_next(const StreamPtr& stream) {
    begin_operation(stream);
    const bool cancelled = stream->queue.front().id < state().cancelled_before;
    if (const auto& resume = stream->queue.front().resume;
        resume && !cancelled && !run_guarded(resume)) {
        return false;
    }
    const Operation operation = std::move(stream->queue.front());
    stream->queue.pop_front();
    if (operation.effect == HostEffect::signal) {
        tell_host(running_operation());
    }
    if (operation.host_work) {
        const CUresult cause = state().sticky != CUDA_SUCCESS ? state().sticky : CUDA_ERROR_UNKNOWN;
        if (start_host_function(stream, operation, cancelled ? cause : CUDA_SUCCESS)) {
            return true;
        }
    } else if (operation.work && !cancelled) {
        run_guarded([&] {
            operation.work();
            return true;
        });
    }
    retire(*stream);
    return true;
}

/// The stream whose first operation can run now, and is this stream's next or is needed by it.
StreamPtr next_to_run(const StreamPtr& stream) {
    if (stream->in_host_function || stream->queue.empty()) {
        return nullptr;
    }
    bool blocked = false;
    for (const Point& point : stream->queue.front().after) {
        if (!reached(point)) {
            if (StreamPtr needed = next_to_run(point.stream)) {
                return needed;
            }
            blocked = true;
        }
    }
    return !blocked && is_ready(stream->queue.front()) ? stream : nullptr;
}

void advance_a_little(const StreamPtr& stream, std::uint64_t at_most) {
    for (auto steps = 1 + random_below(at_most); steps > 0 && advance(stream); --steps) {
    }
}

/// Lets some unrelated work overtake, so that code which relies on an order it never asked for
/// fails under some seed.
void run_unrelated_work() {
    for (const StreamPtr& stream : busy_streams()) {
        if (random_below(4) == 0) {
            advance_a_little(stream, 1 + stream->queue.size() / 2);
        }
    }
}

} // namespace

std::uint64_t random_below(std::uint64_t limit) {
    std::uint64_t bits = state().random += 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return (bits ^ (bits >> 31)) % limit;
}

void submit(const StreamPtr& stream, Operation operation) {
    if (stream->capture) {
        add_node(*stream, std::move(operation));
        return;
    }
    operation.id = next_id();
    operation.after = implied_work(*stream);
    stream->last_id = operation.id;
    if (const auto bind = std::exchange(operation.bind, nullptr)) {
        bind(stream, operation);
    }
    state().busy.emplace(stream->id, stream);
    const HostEffect effect = stream->queue.emplace_back(std::move(operation)).effect;
    ++stream->queued;
    add_unseen(stream);
    run_in_background_later(*stream, effect);
}

void submit_work(const StreamPtr& stream, std::function<void()> work, HostEffect effect) {
    Operation operation;
    operation.effect = effect;
    operation.work = std::move(work);
    submit(stream, std::move(operation));
}

bool reached(const Point& point) {
    return point.stream->finished >= point.count;
}

std::vector<StreamPtr> busy_streams() {
    std::vector<StreamPtr> streams;
    streams.reserve(state().busy.size());
    for (const auto& [id, stream] : state().busy) {
        streams.push_back(stream);
    }
    return streams;
}

std::vector<Point> work_of(const StreamPtr& stream) {
    auto points = stream->legacy ? implied_work(*stream) : std::vector<Point>{};
    points.push_back({stream, stream->queued});
    return points;
}

std::vector<Point> work_of(const ContextPtr& context) {
    std::vector<Point> points;
    for (const auto& [id, stream] : state().unseen) {
        if (stream->context == context || stream->context->primary == context) {
            points.push_back({stream, stream->queued});
        }
    }
    return points;
}

bool advance(const StreamPtr& stream) {
    const StreamPtr next = next_to_run(stream);
    return next && run_next(next);
}

bool can_advance(const StreamPtr& stream) {
    return next_to_run(stream) != nullptr;
}

bool advance_one_of(std::vector<Point>& points) {
    std::erase_if(points, reached);
    if (!points.empty()) {
        const auto first = static_cast<std::ptrdiff_t>(random_below(points.size()));
        std::rotate(points.begin(), points.begin() + first, points.end());
    }
    return std::ranges::any_of(points, advance, &Point::stream);
}

void pause_briefly() {
    std::unique_lock lock(state().mutex, std::adopt_lock);
    // A wait can be satisfied by a host store or by another process, and neither notifies.
    state().progress.wait_for(lock, 200us);
    lock.release();
}

void drain(const std::vector<Point>& points) {
    run_unrelated_work();
    int pauses = 0;
    std::vector<Point> left = points;
    while (std::erase_if(left, reached), !left.empty()) {
        if (advance_one_of(left)) {
            continue;
        }
        // After a long stall, suspect that another stream's work is what satisfies the wait.
        if (pauses < 25 || !std::ranges::any_of(busy_streams(), advance)) {
            pause_briefly();
            pauses = std::min(pauses + 1, 25);
        }
    }
}

void synchronize(const std::vector<Point>& points) {
    drain(points);
    std::ranges::for_each(points, tell_host);
    check_sticky();
}

bool poll(const std::vector<Point>& points) {
    run_unrelated_work();
    for (const Point& point : points) {
        if (!reached(point) && random_below(2) == 0) {
            advance_a_little(point.stream, point.count - point.stream->finished);
        }
    }
    check_sticky();
    const bool has_ended = std::ranges::all_of(points, reached);
    if (has_ended) {
        std::ranges::for_each(points, tell_host);
    }
    return has_ended;
}

void raise_sticky(CUresult code) {
    if (state().sticky == CUDA_SUCCESS) {
        state().sticky = code;
    }
    state().cancelled_before = next_id();
}

void run_cancelled_work() {
    // cuStreamAddCallback promises exactly one call, even after a fault.
    while (state().sticky != CUDA_SUCCESS && std::ranges::any_of(busy_streams(), advance)) {
    }
}

void check_sticky() {
    run_cancelled_work();
    require(state().sticky == CUDA_SUCCESS, state().sticky);
}

} // namespace ferrocu::sim
