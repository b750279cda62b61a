#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>

import ferrocu.support;

namespace ferrocu::detail {
namespace {

/// Several runs of a transfer, between which its workers wait, and few beside a long one.
constexpr std::chrono::milliseconds adapting_interval{1};

/// The idle time that a job keeps, in workers. With less, each hiccup of the host idles the link.
constexpr double spare_workers = 0.4;
constexpr double least_spare_workers = 0.15;
constexpr unsigned intervals_before_fewer = 8;

struct WorkRequest {
    std::shared_ptr<Job> job;
    unsigned workers = 0;
};

struct WorkerPool {
    WorkerPool() {
        // A child of fork has none of the threads, and may have been copied with a lock held.
        [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
            auto& pool = process_wide<WorkerPool>();
            std::construct_at(&pool.requests_lock);
            std::construct_at(&pool.starting);
            std::construct_at(&pool.requests);
            std::construct_at(&pool.wakeups);
            pool.started = pool.busy = pool.running_jobs = pool.demand = pool.waiting_tasks = 0;
        });
    }

    SpinLock requests_lock;
    std::vector<WorkRequest> requests;
    Signal wakeups;
    std::mutex starting;
    std::atomic<unsigned> started = 0;
    /// The highest `niceness` among the threads that started the workers.
    std::atomic<int> niceness = 0;
    /// Counts the times that the workers were replaced. Each ends when this changes.
    std::atomic<unsigned> generation = 0;
    std::atomic<unsigned> busy = 0;
    std::atomic<unsigned> running_jobs = 0;
    /// The workers that the running jobs and tasks have been granted.
    std::atomic<unsigned> demand = 0;
    std::atomic<unsigned> waiting_tasks = 0;
};

WorkerPool& worker_pool() {
    return process_wide<WorkerPool>();
}

/// The calling thread's, with its scheduling policy. A new thread inherits both, and without
/// privilege cannot raise them.
int niceness() noexcept {
    // Two system calls would slow a short copy, and a thread's priority seldom changes.
    thread_local std::pair<Clock::time_point, int> known;
    if (const auto now = Clock::now(); now >= known.first) {
        const int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
        known = {now + std::chrono::milliseconds(250),
                 policy == SCHED_IDLE
                     ? 100
                     : 2 * getpriority(PRIO_PROCESS, 0) + (policy == SCHED_BATCH ? 1 : 0)};
    }
    return known.second;
}

/// Each job's caller works too, and takes one of the threads. So does a task that has no worker
/// yet, or a burst could keep them all.
unsigned fair_share(const Job& job) noexcept {
    const WorkerPool& pool = worker_pool();
    const unsigned jobs = std::max(1U, pool.running_jobs.load(std::memory_order_relaxed));
    const unsigned others = 1 + pool.waiting_tasks.load(std::memory_order_relaxed);
    return std::min(std::max(job.thread_limit.load(std::memory_order_relaxed) / jobs, others) -
                        others,
                    job.wanted_helpers.load(std::memory_order_relaxed));
}

void add_request(WorkerPool& pool, const std::shared_ptr<Job>& job, unsigned workers) {
    {
        const std::scoped_lock lock(pool.requests_lock);
        pool.requests.push_back({job, workers});
        job->helpers += workers;
    }
    pool.wakeups.notify(workers);
}

std::shared_ptr<Job> take_request(WorkerPool& pool) {
    const std::scoped_lock lock(pool.requests_lock);
    if (pool.requests.empty()) {
        return nullptr;
    }
    std::shared_ptr<Job> job = pool.requests.front().job;
    if (--pool.requests.front().workers == 0) {
        pool.requests.erase(pool.requests.begin());
    }
    return job;
}

void work_on(Job& job, unsigned generation) noexcept {
    Backoff backoff;
    Job::Step step{};
    // Its first and its latest look for a piece, while it is starved.
    std::optional<std::pair<Clock::time_point, Clock::time_point>> starving;
    // At least once, since nobody asks again for a task.
    do {
        if (unsigned helpers = job.helpers.load(std::memory_order_relaxed);
            helpers > fair_share(job) && job.helpers.compare_exchange_weak(helpers, helpers - 1)) {
            return;
        }
        step = job.step();
        if (step != Job::Step::starved) {
            backoff.reset();
            if (const auto spell = std::exchange(starving, std::nullopt)) {
                job.starved += (spell->second - spell->first).count();
            }
            continue;
        }
        backoff.pause();
        if (job.measures_starving.load(std::memory_order_relaxed)) {
            const auto now = Clock::now();
            starving = std::pair(starving ? starving->first : now, now);
        }
    } while (step != Job::Step::finished &&
             backoff.waited() < job.patience.load(std::memory_order_relaxed) &&
             worker_pool().generation.load(std::memory_order_relaxed) == generation);
    if (starving) {
        job.starved += (starving->second - starving->first).count();
    }
    --job.helpers;
}

void run_worker(unsigned generation) {
    pthread_setname_np(pthread_self(), "ferrocu-copy");
    for (WorkerPool& pool = worker_pool();;) {
        const std::uint32_t seen = pool.wakeups.count();
        if (pool.generation != generation) {
            // It may have been woken for a request.
            return pool.wakeups.notify(1);
        }
        if (const auto job = take_request(pool)) {
            ++pool.busy;
            work_on(*job, generation);
            --pool.busy;
        } else {
            pool.wakeups.wait(seen);
        }
    }
}

struct Task final : Job {
    explicit Task(std::function<void()> given) : run(std::move(given)) {
        thread_limit = std::numeric_limits<unsigned>::max();
    }

    Step step() noexcept override {
        --worker_pool().waiting_tasks;
        run();
        --worker_pool().demand;
        return Step::finished;
    }

    std::function<void()> run;
};

struct IndexedPieces final : Job {
    IndexedPieces(std::size_t pieces, const std::function<void(std::size_t)>& each) noexcept
        : count(pieces), piece(each) {}

    Step step() noexcept override {
        const std::size_t index = claimed++;
        if (index >= count) {
            return Step::finished;
        }
        piece(index);
        ++done;
        return Step::worked;
    }

    const std::size_t count;
    /// Valid only while a piece is unfinished.
    const std::function<void(std::size_t)>& piece;
    std::atomic<std::size_t> claimed = 0;
    std::atomic<std::size_t> done = 0;
};

void add_workers(WorkerPool& pool, unsigned count, int own_niceness) {
    // Before the lock, since this takes the loader's.
    const Affinity affinity = find_affinity();
    const std::scoped_lock lock(pool.starting);
    if (own_niceness < pool.niceness) {
        // As many as there were, or the other thread would add its own again.
        count = std::max(count, pool.started.exchange(0));
        ++pool.generation;
        pool.wakeups.notify();
    }
    for (; pool.started < count; ++pool.started) {
        pool.niceness = own_niceness;
        const bool fits = pool.started + 1 < affinity.given.size();
        start_detached_thread([generation = pool.generation.load()] { run_worker(generation); },
                              fits ? affinity.given : affinity.reachable);
    }
}

} // namespace

unsigned helpers_needed(unsigned present, double idle, unsigned most) noexcept {
    // Workers that hardly wait are falling behind, or soon will.
    if (idle < least_spare_workers) {
        return std::min(present + 1 + present / 8, most);
    }
    // Half of the spare ones go, since a hiccup of the stream's starves them all.
    const auto spare = static_cast<unsigned>(std::max(idle - spare_workers, 0.0));
    return std::max(present - std::min((spare + 1) / 2, present), std::min(most, 1U));
}

WorkerShare::WorkerShare(std::shared_ptr<Job> job, unsigned helpers, unsigned thread_limit) noexcept
    : job_(std::move(job)), most_(helpers), wanted_(helpers) {
    store_if_changed(job_->thread_limit, thread_limit);
}

void WorkerShare::want(unsigned helpers, Need need) noexcept {
    const bool goes_on = need == Need::fewest && need_ == need && helpers <= most_;
    wanted_ = goes_on ? std::min(wanted_, helpers) : helpers;
    most_ = helpers;
    need_ = need;
}

void WorkerShare::adapt() noexcept {
    store_if_changed(job_->measures_starving, need_ == Need::fewest);
    if (need_ != Need::fewest) {
        return measured_since_.reset();
    }
    const auto now = Clock::now();
    if (measured_since_ && now - *measured_since_ < adapting_interval) {
        return;
    }
    const auto starved = static_cast<double>(job_->starved.exchange(0));
    if (measured_since_) {
        const unsigned needed = helpers_needed(
            wanted_, starved / static_cast<double>((now - *measured_since_).count()), most_);
        // A number that has proved too few is not tried again at once.
        too_few_for_ =
            needed > wanted_ ? intervals_before_fewer : too_few_for_ - std::min(too_few_for_, 1U);
        wanted_ = too_few_for_ != 0 ? std::max(needed, wanted_) : needed;
    }
    measured_since_ = now;
}

void WorkerShare::request() noexcept {
    WorkerPool& pool = worker_pool();
    if (wanted_ == 0 && !granted_) {
        return;
    }
    if (!granted_) {
        ++pool.running_jobs;
    }
    adapt();
    store_if_changed(job_->wanted_helpers, wanted_);
    const unsigned share = fair_share(*job_);
    if (const unsigned before = granted_.value_or(0); share != before) {
        pool.demand += share - before;
    }
    granted_ = share;
    if (const unsigned present = job_->helpers.load(std::memory_order_relaxed); present < share) {
        try {
            add_request(pool, job_, share - present);
        } catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): the caller has fewer
        }
    }
}

void WorkerShare::release() noexcept {
    measured_since_.reset();
    if (const auto granted = std::exchange(granted_, std::nullopt)) {
        --worker_pool().running_jobs;
        worker_pool().demand -= *granted;
    }
}

unsigned start_workers(unsigned count) noexcept {
    WorkerPool& pool = worker_pool();
    if (count == 0) {
        return 0;
    }
    if (const int own = niceness(); pool.started < count || own < pool.niceness) {
        try {
            add_workers(pool, count, own);
        } catch (const std::exception&) { // NOLINT(bugprone-empty-catch): the caller has fewer
        }
    }
    return std::min(count, pool.started.load());
}

unsigned start_free_workers(unsigned count, unsigned most) noexcept {
    const unsigned taken = worker_pool().demand.load(std::memory_order_relaxed);
    return count == 0 ? 0 : std::min(count, start_workers(std::min(count + taken, most)));
}

void run_on_worker(std::function<void()> task) {
    WorkerPool& pool = worker_pool();
    const auto job = std::make_shared<Task>(std::move(task));
    ++pool.demand;
    ++pool.waiting_tasks;
    try {
        add_request(pool, job, 1);
    } catch (const std::bad_alloc&) {
        --pool.demand;
        --pool.waiting_tasks;
        throw;
    }
}

void share_out(std::size_t count, unsigned helpers, unsigned thread_limit,
               const std::function<void(std::size_t)>& piece) {
    const auto job = std::make_shared<IndexedPieces>(count, piece);
    WorkerShare workers(job, start_workers(helpers), thread_limit);
    for (Backoff backoff; job->done < count;) {
        if (job->claimed < count) {
            workers.request();
        }
        if (job->step() == Job::Step::finished) {
            backoff.pause();
        }
    }
}

unsigned worker_count() noexcept {
    return worker_pool().started;
}

unsigned busy_workers() noexcept {
    return worker_pool().busy;
}

} // namespace ferrocu::detail
