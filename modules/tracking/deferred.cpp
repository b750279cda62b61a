import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

using Blocker = ReleaseOnDrop::Blocker;
using Pending = ReleaseOnDrop::Pending;
using PendingList = ReleaseOnDrop::List;

constexpr int most_attempts = 3;

/// Polling a stalled stream costs about a microsecond, which this keeps under 0.1% of the time.
constexpr std::chrono::milliseconds drain_interval{1};

/// A drain in passing stops after this many busy blockers, and the next one goes on from there.
constexpr std::size_t most_busy_blockers = 8;

/// A timeline's blocker is its serial. These are added to a context's id, and to a new serial for a
/// release that has failed.
constexpr std::uint64_t busy_context = std::uint64_t{1} << 62U;
constexpr std::uint64_t busy_process = 2 * busy_context - 1;
constexpr std::uint64_t unknown_streams = busy_process - 1;
constexpr std::uint64_t failed_before = 2 * busy_context;
/// Beyond all of those, for a release that waits only for the drain's lock to be free.
constexpr std::uint64_t drain_in_progress = std::numeric_limits<std::uint64_t>::max();

struct DeferredReleases {
    std::mutex mutex;
    /// In order of blocker and point, so that one question answers for all that follow it.
    PendingList waiting;
    /// Given up on. Kept, because dropping what they hold could free memory that is in use.
    PendingList leaked;
    /// Recursive because a release can drop an object that drains.
    std::recursive_mutex draining;
    /// Where the next drain in passing starts, under that lock.
    std::uint64_t next_blocker = 0;
};

DeferredReleases& lists() {
    return process_wide<DeferredReleases>();
}

std::atomic<std::size_t> pending_count = 0;
std::atomic<std::size_t> pending_pinned = 0;
std::atomic<Clock::rep> next_drain = 0;

bool has_passed(const Fence& fence, bool may_wait) {
    Timeline& timeline = *fence.timeline;
    // With no `Context` left, no call through a borrowed stream will bring the mark. Like
    // cuMemFree, this then waits only for work that the library does not know of.
    const auto is_last_chance = [&] {
        return timeline.lacks_mark(fence.point) && !timeline.context()->has_handles() &&
               Timeline::all_idle(timeline.context()->root);
    };
    return timeline.poll(fence.point) ||
           ((may_wait || is_last_chance()) && timeline.wait(fence.point));
}

thread_local bool is_exiting = false;
thread_local bool holds_drain_lock = false;

bool is_in_passing(Drain how) noexcept {
    return how == Drain::if_due || how == Drain::if_free;
}

/// cuMemHostUnregister waits for every stream, also for those that the library cannot ask.
bool may_wait_for_unknown_streams(const Release& job) noexcept {
    return job.stalls == Stalls::on_process && job.pinned_bytes != 0 &&
           job.context->root->has_unknown_streams && job.context->root->has_handles() &&
           pending_pinned <= most_dropped_pinned;
}

std::optional<Blocker> find_blocker(Release& job, Drain how) {
    const bool may_wait = how == Drain::waiting;
    for (; !job.after.empty(); job.after.pop_back()) {
        if (const Fence& fence = job.after.back(); !has_passed(fence, may_wait)) {
            return Blocker{fence.timeline->serial(), fence.point};
        }
    }
    if (job.calls_user && holds_drain_lock) {
        return Blocker{drain_in_progress, 0};
    }
    if (how < Drain::on_request && !is_exiting && may_wait_for_unknown_streams(job)) {
        return Blocker{unknown_streams, 0};
    }
    const ContextRecord* root = job.stalls == Stalls::on_context ? job.context->root : nullptr;
    if (may_wait || job.stalls == Stalls::never || Timeline::all_idle(root)) {
        return std::nullopt;
    }
    return Blocker{root != nullptr ? busy_context + root->id : busy_process, 0};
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

Blocker next_drain_only() noexcept {
    return {failed_before + next_serial(), 0};
}

/// Gives what keeps the release from being over, if anything does.
std::optional<Blocker> try_to_run(Pending& pending, Drain how) {
    Release& job = pending.job;
    Result<> result;
    do {
        if (const auto blocker = find_blocker(job, how)) {
            return blocker;
        }
        result = run(job);
    } while (result && !job.after.empty());
    // After a fault nothing can be released, and nothing runs that could touch what the job holds.
    if (result || result.error().is_sticky() || result.error().kind() == ErrorKind::expired) {
        return std::nullopt;
    }
    ++pending.attempts;
    if (job.context) {
        job.context->root->failures.add(
            result.error().during(concat("release a resource with ", result.error().operation())));
    }
    return next_drain_only();
}

std::optional<Blocker> attempt(Pending& pending, Drain how) noexcept {
    std::optional<Blocker> blocker;
    const bool was_tried = unless_heap_is_full([&] {
        blocker = try_to_run(pending, how);
        return true;
    });
    return was_tried ? blocker : next_drain_only();
}

void put(PendingList& list, PendingList::node_type node) {
    const std::scoped_lock lock(lists().mutex);
    list.insert(std::move(node));
}

/// The first release whose blocker is in that range, which includes its end.
PendingList::node_type take(std::uint64_t first, std::uint64_t last) {
    const std::scoped_lock lock(lists().mutex);
    const auto found = lists().waiting.lower_bound({first, 0});
    return found != lists().waiting.end() && found->first.first <= last
               ? lists().waiting.extract(found)
               : PendingList::node_type();
}

/// One pass over some of the blockers.
struct DrainPass {
    Drain how;
    std::size_t busy_left;
    bool has_progressed = false;

    void visit(std::uint64_t first, std::uint64_t last) {
        while (auto node = busy_left != 0 ? take(first, last) : PendingList::node_type()) {
            first = node.key().first;
            const auto blocker = attempt(node.mapped(), how);
            if (blocker && node.mapped().attempts < most_attempts) {
                if (blocker->first == first) {
                    lists().next_blocker = ++first;
                    --busy_left;
                }
                node.key() = *blocker;
                put(lists().waiting, std::move(node));
                continue;
            }
            has_progressed = true;
            --pending_count;
            pending_pinned -= node.mapped().job.pinned_bytes;
            if (blocker) {
                put(lists().leaked, std::move(node));
            }
        }
    }
};

/// Says whether any release is over.
bool drain_once(Drain how) {
    DrainPass pass{how, is_in_passing(how) ? most_busy_blockers
                                           : std::numeric_limits<std::size_t>::max()};
    const std::uint64_t start = is_in_passing(how) ? lists().next_blocker : 0;
    pass.visit(start, next_drain_only().first);
    if (start != 0) {
        pass.visit(0, start - 1);
    }
    return pass.has_progressed;
}

/// Set on the exiting thread, whose later destructors may defer more.
thread_local bool has_drained_at_exit = false;

/// Gives work that is about to finish a moment to, so that a program that dropped everything
/// exits with nothing allocated.
void drain_at_exit() {
    is_exiting = true;
    for (int round = 0; round < 100 && pending_count != 0; ++round) {
        drain(Drain::if_free);
    }
    has_drained_at_exit = true;
}

} // namespace

ReleaseOnDrop::ReleaseOnDrop(Release job) {
    // Made now, since that allocates.
    lists();
    List one;
    node_ = one.extract(one.emplace(Blocker(), Pending{std::move(job)}));
}

void ReleaseOnDrop::leak() noexcept {
    if (!is_forked_child()) {
        return put(lists().leaked, std::move(node_));
    }
    // The lists' locks may be held by a thread that this process does not have.
    [[maybe_unused]] static Release* volatile forgotten;
    forgotten = &job();
    alignas(List::node_type) std::byte never_destroyed[sizeof node_];
    new (never_destroyed) List::node_type(std::move(node_));
}

void ReleaseOnDrop::start() noexcept {
    if (node_.empty()) {
        return;
    }
    if (should_leak()) {
        return leak();
    }
    List::node_type node = std::move(node_);
    pending_pinned += node.mapped().job.pinned_bytes;
    const auto blocker =
        may_call_driver() ? attempt(node.mapped(), Drain::if_free) : next_drain_only();
    if (!blocker) {
        pending_pinned -= node.mapped().job.pinned_bytes;
        return;
    }
    [[maybe_unused]] static const int registered = std::atexit(drain_at_exit);
    if (std::exchange(has_drained_at_exit, false)) {
        [[maybe_unused]] const int again = std::atexit(drain_at_exit);
    }
    ++pending_count;
    node.key() = *blocker;
    put(lists().waiting, std::move(node));
}

void drain(Drain how) noexcept {
    if (pending_count.load(std::memory_order_relaxed) == 0 || should_leak()) {
        return;
    }
    if ((how == Drain::if_due && Clock::now().time_since_epoch().count() < next_drain) ||
        !may_call_driver()) {
        return;
    }
    std::unique_lock turn(lists().draining, std::try_to_lock);
    if (!turn) {
        if (is_in_passing(how)) {
            return;
        }
        turn.lock();
    }
    const bool is_nested = std::exchange(holds_drain_lock, true);
    // One release can make another ready, as a buffer's does its context's.
    while (drain_once(how)) {
    }
    next_drain = (Clock::now() + drain_interval).time_since_epoch().count();
    holds_drain_lock = is_nested;
    turn.unlock();
    if (!is_nested) {
        DrainPass unlocked{how, std::numeric_limits<std::size_t>::max()};
        unlocked.visit(drain_in_progress, drain_in_progress);
        if (unlocked.has_progressed) {
            drain(how);
        }
    }
}

std::size_t deferred_pinned_bytes() noexcept {
    return pending_pinned;
}

} // namespace ferrocu::detail
