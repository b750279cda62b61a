#include "background.hpp"

#include "scheduler.hpp"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <pthread.h>

namespace ferrocu::sim {
namespace {

/// A signal waits for one to two ticks: long beside the gap between a call and a read that should
/// have waited for it, and short enough for a program that waits for many signals in turn.
constexpr std::chrono::milliseconds tick_length{10};

/// A write is far more often data that someone forgot to wait for than a flag.
constexpr std::uint64_t ticks_per_write_check = 25;

bool is_thread_running = false;
bool is_exiting = false;
thread_local bool is_in_background = false;

bool has_host_effects(const Stream& stream) {
    return stream.finished < std::max(stream.signals.last, stream.writes.last);
}

/// Whether the stream waits for a value that any other stream's work may write.
bool polls_device_memory(const Stream& stream) {
    return !stream.queue.empty() && stream.queue.front().polls_device_memory;
}

/// Work becomes due once two checks in a row find that it could have run. Time behind a closed
/// gate does not count, or work would start the moment that the gate opened.
void check(const StreamPtr& stream, HostEffects& effects, std::uint64_t last) {
    const bool could_run = stream->finished < last && can_advance(stream);
    if (could_run) {
        stream->due = std::max(stream->due, effects.checked);
    }
    effects.checked = could_run ? last : 0;
}

void mark_due_work(std::uint64_t tick) {
    const auto streams = busy_streams();
    const bool is_all_awaited = std::ranges::any_of(
        streams, [](const StreamPtr& stream) { return polls_device_memory(*stream); });
    for (const StreamPtr& stream : streams) {
        check(stream, stream->signals, stream->signals.last);
        if (tick % ticks_per_write_check == 0) {
            check(stream, stream->writes, is_all_awaited ? stream->queued : stream->writes.last);
        }
    }
}

void run_due_work() {
    std::vector<Point> due;
    for (const auto& [id, stream] : state().busy) {
        if (stream->finished < stream->due) {
            due.push_back({stream, stream->due});
        }
    }
    while (advance_one_of(due)) {
    }
    run_cancelled_work();
}

void* run_in_background(void* /*unused*/) {
    using Clock = std::chrono::steady_clock;
    is_in_background = true;
    std::unique_lock lock(state().mutex);
    std::uint64_t tick = 0;
    auto next_tick = Clock::now() + tick_length;
    while (std::ranges::any_of(state().busy,
                               [](const auto& entry) { return has_host_effects(*entry.second); })) {
        // The end of a host function wakes this early, to go on with the work behind it.
        state().progress.wait_until(lock, next_tick);
        if (is_exiting) {
            break;
        }
        try {
            if (Clock::now() >= next_tick) {
                mark_due_work(++tick);
                next_tick = Clock::now() + tick_length;
            }
            run_due_work();
        } catch (const std::bad_alloc&) {
            next_tick = Clock::now() + tick_length;
        }
    }
    is_thread_running = false;
    return nullptr;
}

/// The thread takes none of the program's signals, except those that a stand-in's own fault raises.
bool start_background_thread() {
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) {
        sigdelset(&blocked, fault);
    }
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread{};
    const bool has_started = pthread_create(&thread, nullptr, run_in_background, nullptr) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (has_started) {
        pthread_detach(thread);
    }
    return has_started;
}

} // namespace

void run_in_background_later(Stream& stream, HostEffect effect) {
    if (effect != HostEffect::none) {
        (effect == HostEffect::signal ? stream.signals : stream.writes).last = stream.queued;
        // If no thread can start, waits and polls still run the work, and the next one tries again.
        is_thread_running = is_thread_running || (!is_exiting && start_background_thread());
    }
}

bool is_background_thread() {
    return is_in_background;
}

void stop_background_at_exit() {
    [[maybe_unused]] static const int registered = std::atexit([] {
        if (!in_forked_child()) {
            const Lock lock;
            is_exiting = true;
        }
    });
}

} // namespace ferrocu::sim
