// The end of queued copies: waiting for it, and the thread that sees to what follows.
#include <ferrocu/try.hpp>

#include <pthread.h>

import ferrocu.driver.detail;
import ferrocu.transfer.copy_queue;

namespace ferrocu::detail {
namespace {

/// The thread asks the driver only about a queue that has not moved for this long. So a program
/// that has waited for its streams can end their context with no call of ours under way.
constexpr std::chrono::milliseconds watch_interval{10};

/// A waiter spins for about as long as waking it would take, and asks the driver this often.
constexpr std::chrono::microseconds longest_spin{50};
constexpr std::chrono::milliseconds waiter_interval{1};

/// How long an exit waits for copies that do not move, or for a callback.
constexpr std::chrono::milliseconds exit_patience{250};

struct Completion {
    SpinLock lock;
    QueuedCopies finished;
    /// Those, and the ones that the thread is seeing to.
    std::atomic<std::size_t> unfinished = 0;
    Signal work;
    Signal waiters;
    std::mutex starting;
    std::atomic<bool> is_started = false;
    /// The thread stops at exit, when the statics that callbacks use and the driver are about to
    /// go.
    std::atomic<bool> must_stop = false;
    std::atomic<bool> has_stopped = false;
};

thread_local bool is_completion_thread = false;

void pass_on(Completion& completion, QueuedCopies& copies) noexcept {
    completion.unfinished += copies.size();
    const std::scoped_lock lock(completion.lock);
    completion.finished.splice(completion.finished.end(), copies);
}

void run_callbacks(Completion& completion) {
    QueuedCopies copies;
    {
        const std::scoped_lock lock(completion.lock);
        copies.swap(completion.finished);
    }
    for (; !copies.empty() && !completion.must_stop; --completion.unfinished) {
        if (QueuedCopy& copy = *copies.front(); copy.on_done) {
            copy.on_done(copy);
            copy.was_called_back = true;
            completion.waiters.notify();
        }
        copies.pop_front();
    }
    const std::scoped_lock lock(completion.lock);
    completion.finished.splice(completion.finished.begin(), copies);
}

/// Errors are left to the next try, and to waiters.
void check_quietly(CopyQueue& queue) noexcept {
    unless_heap_is_full([&] { return queue.check().has_value(); });
}

void run_completion_thread() {
    pthread_setname_np(pthread_self(), "ferrocu-done");
    is_completion_thread = true;
    auto& completion = process_wide<Completion>();
    std::array<std::uint32_t, CopyQueue::count> progress{};
    for (auto next_watch = Clock::now(); !completion.must_stop;) {
        const std::uint32_t seen = completion.work.count();
        const bool is_due = Clock::now() >= next_watch;
        std::size_t open = 0;
        CopyQueue::for_each([&](CopyQueue& queue) {
            queue.close_if_empty();
            if (const std::uint32_t now = queue.progress();
                is_due && std::exchange(progress[open], now) == now) {
                check_quietly(queue);
            }
            ++open;
        });
        next_watch = is_due ? Clock::now() + watch_interval : next_watch;
        run_callbacks(completion);
        if (!completion.must_stop) {
            completion.work.wait(seen, open != 0 ? std::optional<Clock::duration>(watch_interval)
                                                 : std::nullopt);
        }
    }
    completion.has_stopped = true;
}

/// Lets the copies that are moving end, so that their callbacks run. The workers go on after this.
void finish_at_exit() {
    if (is_forked_child() || is_completion_thread) {
        return;
    }
    auto& completion = process_wide<Completion>();
    std::size_t before = 0;
    for (Backoff backoff;
         (has_queued_copies() || completion.unfinished != 0) && backoff.waited() < exit_patience;
         backoff.pause()) {
        std::size_t progress = completion.unfinished;
        CopyQueue::for_each([&](CopyQueue& queue) {
            check_quietly(queue);
            progress += queue.progress();
        });
        if (std::exchange(before, progress) != progress) {
            backoff.reset();
        }
        completion.work.notify();
    }
    completion.must_stop = true;
    completion.work.notify();
    for (Backoff backoff; !completion.has_stopped && backoff.waited() < exit_patience;
         backoff.pause()) {
    }
    CopyQueue::for_each([](CopyQueue& queue) { queue.close_if_empty(); });
}

/// Sleeps between the calls of `look`, and says whether `is_done` held by the deadline.
Result<bool> wait_until(FunctionRef<bool()> is_done, FunctionRef<Result<>()> look,
                        Clock::time_point deadline) {
    Signal& waiters = process_wide<Completion>().waiters;
    for (Backoff backoff; backoff.waited() < longest_spin && Clock::now() < deadline;
         backoff.pause()) {
        if (is_done()) {
            return true;
        }
    }
    for (;;) {
        const std::uint32_t seen = waiters.count();
        if (is_done()) {
            return true;
        }
        FERROCU_TRY(look());
        const Clock::duration left = deadline - Clock::now();
        if (left <= Clock::duration()) {
            return is_done();
        }
        waiters.wait(seen, std::min<Clock::duration>(left, waiter_interval));
    }
}

} // namespace

bool start_completion_thread() noexcept {
    try {
        auto& completion = process_wide<Completion>();
        if (completion.is_started) {
            return true;
        }
        // Before the lock, since this takes the loader's.
        const Affinity affinity = find_affinity();
        const std::scoped_lock lock(completion.starting);
        if (!completion.is_started) {
            start_detached_thread(run_completion_thread, affinity.given);
            [[maybe_unused]] const int registered = std::atexit(finish_at_exit);
            completion.is_started = true;
        }
        return true;
    } catch (const std::exception&) {
        return false;
    }
}

void complete(QueuedCopies& copies, bool is_queue_empty,
              std::unique_lock<SpinLock>& lock) noexcept {
    auto& completion = process_wide<Completion>();
    bool is_urgent = is_queue_empty;
    bool has_waiters = false;
    for (const auto& copy : copies) {
        is_urgent |= copy->on_done != nullptr;
        copy->is_over = true;
        has_waiters |= copy->has_waiters;
    }
    const std::size_t count = copies.size();
    pass_on(completion, copies);
    end_dispatch(count);
    lock.unlock();
    if (has_waiters) {
        completion.waiters.notify();
    }
    if (is_urgent) {
        completion.work.notify();
    }
}

void complete(QueuedCopies& one) noexcept {
    one.front()->is_over = true;
    if (one.front()->on_done) {
        pass_on(process_wide<Completion>(), one);
        watch_queues();
    }
}

void watch_queues() noexcept {
    process_wide<Completion>().work.notify();
}

Result<bool> wait_until_over(QueuedCopy& copy, Clock::time_point deadline) {
    if (copy.is_over.load(std::memory_order_acquire)) {
        return true;
    }
    FERROCU_TRY(check_thread());
    copy.has_waiters = true;
    // The waiter looks for itself, since the completion thread may be in a callback, or be this
    // one.
    const auto is_done = [&] {
        copy.queue->collect();
        return copy.is_over.load();
    };
    return wait_until(is_done, [&] { return copy.queue->check(); }, deadline);
}

bool wait_until_called_back(const QueuedCopy& copy, Clock::time_point deadline) {
    if (!copy.on_done || copy.was_called_back || is_completion_thread || is_forked_child()) {
        return true;
    }
    const auto is_done = [&] {
        return copy.was_called_back || process_wide<Completion>().has_stopped;
    };
    return *wait_until(is_done, [] { return Result<>(); }, deadline);
}

} // namespace ferrocu::detail
