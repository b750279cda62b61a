#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

import ferrocu.support;

namespace ferrocu::detail {
namespace {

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
            pool.started = pool.busy = pool.running_jobs = 0;
        });
    }

    SpinLock requests_lock;
    std::vector<WorkRequest> requests;
    /// The futex on which idle workers sleep. It counts the wake-ups.
    std::atomic<std::uint32_t> wakeups = 0;
    std::mutex starting;
    std::atomic<unsigned> started = 0;
    /// The highest `niceness` among the threads that started the workers.
    std::atomic<int> niceness = 0;
    /// Counts the times that the workers were replaced. Each ends when this changes.
    std::atomic<unsigned> generation = 0;
    std::atomic<unsigned> busy = 0;
    std::atomic<unsigned> running_jobs = 0;
};

WorkerPool& worker_pool() {
    return process_wide<WorkerPool>();
}

// A futex wakes any number of threads in one call. A condition variable would also make them
// queue for its mutex, which costs a 1 MiB copy a tenth of its speed.
void futex(int operation, std::uint32_t value) noexcept {
    syscall(SYS_futex, &worker_pool().wakeups, operation, value, nullptr, nullptr, 0);
}

/// The calling thread's, with its scheduling policy. A new thread inherits both, and without
/// privilege cannot raise them.
int niceness() noexcept {
    const int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
    return policy == SCHED_IDLE
               ? 100
               : 2 * getpriority(PRIO_PROCESS, 0) + (policy == SCHED_BATCH ? 1 : 0);
}

/// Each job's caller works too, and takes one of the threads.
unsigned fair_share(const Job& job) noexcept {
    const unsigned jobs = std::max(1U, worker_pool().running_jobs.load(std::memory_order_relaxed));
    return std::max(job.thread_limit / jobs, 1U) - 1;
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
    for (Job::Step step{};
         step != Job::Step::finished && backoff.waited() < Backoff::patience &&
         worker_pool().generation.load(std::memory_order_relaxed) == generation;) {
        if (unsigned helpers = job.helpers.load(std::memory_order_relaxed);
            helpers > fair_share(job) && job.helpers.compare_exchange_weak(helpers, helpers - 1)) {
            return;
        }
        step = job.step();
        if (step == Job::Step::starved) {
            backoff.pause();
        } else {
            backoff.reset();
        }
    }
    --job.helpers;
}

void run_worker(unsigned generation) {
    pthread_setname_np(pthread_self(), "ferrocu-copy");
    for (WorkerPool& pool = worker_pool();;) {
        const std::uint32_t seen = pool.wakeups;
        if (pool.generation != generation) {
            return;
        }
        if (const auto job = take_request(pool)) {
            ++pool.busy;
            work_on(*job, generation);
            --pool.busy;
        } else {
            futex(FUTEX_WAIT_PRIVATE, seen);
        }
    }
}

void add_workers(WorkerPool& pool, unsigned count, int own_niceness) {
    // Before the lock, since this takes the loader's.
    const Affinity affinity = find_affinity();
    const std::scoped_lock lock(pool.starting);
    if (own_niceness < pool.niceness) {
        // As many as there were, or the other thread would add its own again.
        count = std::max(count, pool.started.exchange(0));
        ++pool.generation;
        ++pool.wakeups;
        futex(FUTEX_WAKE_PRIVATE, std::numeric_limits<int>::max());
    }
    for (; pool.started < count; ++pool.started) {
        pool.niceness = own_niceness;
        const bool fits = pool.started + 1 < affinity.given.size();
        start_detached_thread([generation = pool.generation.load()] { run_worker(generation); },
                              fits ? affinity.given : affinity.reachable);
    }
}

} // namespace

WorkerShare::WorkerShare(std::shared_ptr<Job> job, unsigned helpers, unsigned thread_limit) noexcept
    : job_(std::move(job)), wanted_(helpers) {
    job_->thread_limit = thread_limit;
}

void WorkerShare::request() noexcept {
    if (wanted_ == 0) {
        return;
    }
    WorkerPool& pool = worker_pool();
    if (!std::exchange(is_counted_, true)) {
        ++pool.running_jobs;
    }
    const unsigned share = std::min(wanted_, fair_share(*job_));
    const unsigned present = job_->helpers.load(std::memory_order_relaxed);
    if (present < share) {
        job_->helpers += share - present;
        {
            const std::scoped_lock lock(pool.requests_lock);
            pool.requests.push_back({job_, share - present});
        }
        ++pool.wakeups;
        futex(FUTEX_WAKE_PRIVATE, share - present);
    }
}

void WorkerShare::release() noexcept {
    if (std::exchange(is_counted_, false)) {
        --worker_pool().running_jobs;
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

unsigned worker_count() noexcept {
    return worker_pool().started;
}

unsigned busy_workers() noexcept {
    return worker_pool().busy;
}

} // namespace ferrocu::detail
