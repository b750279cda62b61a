import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

constexpr int most_attempts = 3;

/// Polling a stalled stream costs about a microsecond, which this keeps under 0.1% of the time.
constexpr std::chrono::milliseconds drain_interval{1};

struct Pending {
    Release job;
    int attempts = 0;
};

struct DeferredReleases {
    std::mutex mutex;
    std::list<Pending> waiting;
    /// Given up on. Kept, because dropping what they hold could free memory that is in use.
    std::list<Pending> leaked;
    /// Recursive because a release can drop an object that drains.
    std::recursive_mutex draining;
};

DeferredReleases& lists() {
    return process_wide<DeferredReleases>();
}

std::atomic<std::size_t> pending_count = 0;
std::atomic<std::size_t> pending_pinned = 0;
std::atomic<Clock::rep> next_drain = 0;

bool is_ready(const Release& job, bool may_wait) {
    const auto passed = [&](const Fence& fence) {
        Timeline& timeline = *fence.timeline;
        // With no `Context` left, no call through a borrowed stream will bring the mark. Like
        // cuMemFree, this then waits only for work that the library does not know of.
        const auto is_last_chance = [&] {
            return timeline.lacks_mark(fence.point) && !timeline.context()->has_handles() &&
                   Timeline::all_idle(timeline.context()->root);
        };
        return timeline.poll(fence.point) ||
               ((may_wait || is_last_chance()) && timeline.wait(fence.point));
    };
    if (!std::all_of(job.after.begin(), job.after.end(), passed)) {
        return false;
    }
    return may_wait || job.stalls == Stalls::never ||
           Timeline::all_idle(job.stalls == Stalls::on_context ? job.context->root : nullptr);
}

Result<> run(const Release& job) {
    if (!job.run) {
        return {};
    }
    if (!job.context || !job.context->root->is_alive()) {
        const RelaxedCaptureScope relaxed;
        return !job.context || job.outlives_context ? job.run() : Result<>();
    }
    return job.context->enter().and_then([&](const ContextScope&) { return job.run(); });
}

enum class Outcome { done, later, leak };

Outcome attempt(Pending& pending, bool may_wait) {
    if (!is_ready(pending.job, may_wait)) {
        return Outcome::later;
    }
    const Result<> result = run(pending.job);
    // After a fault nothing can be released, and nothing runs that could touch what the job holds.
    if (result || result.error().is_sticky() || result.error().kind() == ErrorKind::expired) {
        return Outcome::done;
    }
    if (pending.job.context) {
        pending.job.context->root->failures.add(
            result.error().during(concat("release a resource with ", result.error().operation())));
    }
    return ++pending.attempts < most_attempts ? Outcome::later : Outcome::leak;
}

void move_first(std::list<Pending>& from, std::list<Pending>& to) {
    const std::scoped_lock lock(lists().mutex);
    to.splice(to.end(), from, from.begin());
}

/// One pass over the list. Says whether anything left it.
bool drain_once(bool may_wait) {
    std::list<Pending> batch;
    {
        const std::scoped_lock lock(lists().mutex);
        batch.swap(lists().waiting);
    }
    bool progressed = false;
    while (!batch.empty()) {
        const Outcome outcome = attempt(batch.front(), may_wait);
        if (outcome == Outcome::later) {
            move_first(batch, lists().waiting);
            continue;
        }
        progressed = true;
        --pending_count;
        pending_pinned -= batch.front().job.pinned_bytes;
        if (outcome == Outcome::leak) {
            move_first(batch, lists().leaked);
        } else {
            batch.pop_front();
        }
    }
    return progressed;
}

/// Set on the exiting thread, whose later destructors may defer more.
thread_local bool has_drained_at_exit = false;

/// Gives work that is about to finish a moment to, so that a program that dropped everything
/// exits with nothing allocated.
void drain_at_exit() {
    for (int round = 0; round < 100 && pending_count != 0; ++round) {
        drain(Drain::if_free);
    }
    has_drained_at_exit = true;
}

} // namespace

void release(Release job) noexcept {
    if (is_forked_child()) {
        // The lists' locks may have been held by a thread that this process does not have.
        [[maybe_unused]] static Release* volatile forgotten;
        forgotten = new (std::nothrow) Release(std::move(job));
        return;
    }
    std::list<Pending> one;
    one.push_back({std::move(job)});
    if (should_leak()) {
        move_first(one, lists().leaked);
        return;
    }
    if (may_call_driver() && attempt(one.front(), false) == Outcome::done) {
        return;
    }
    [[maybe_unused]] static const int registered = std::atexit(drain_at_exit);
    if (std::exchange(has_drained_at_exit, false)) {
        [[maybe_unused]] const int again = std::atexit(drain_at_exit);
    }
    ++pending_count;
    pending_pinned += one.front().job.pinned_bytes;
    move_first(one, lists().waiting);
}

void drain(Drain how) noexcept {
    if (pending_count.load(std::memory_order_relaxed) == 0 || should_leak()) {
        return;
    }
    const Clock::time_point now = Clock::now();
    if ((how == Drain::if_due && now.time_since_epoch().count() < next_drain) ||
        !may_call_driver()) {
        return;
    }
    std::unique_lock turn(lists().draining, std::try_to_lock);
    if (!turn) {
        if (how == Drain::if_due || how == Drain::if_free) {
            return;
        }
        turn.lock();
    }
    // One release can make another ready, as a buffer's does its context's.
    while (drain_once(how == Drain::waiting)) {
    }
    // A long list is walked less often.
    const Clock::time_point end = Clock::now();
    next_drain = (end + std::max<Clock::duration>(drain_interval, 100 * (end - now)))
                     .time_since_epoch()
                     .count();
}

std::size_t deferred_pinned_bytes() noexcept {
    return pending_pinned;
}

} // namespace ferrocu::detail
