module;

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

module ferrocu.transfer;

import ferrocu.std;
import ferrocu.context;
import ferrocu.memory;
import :crew;

extern "C++" namespace ferrocu::detail {
namespace {

// Workers outlive `main`, so none of this has a destructor.
SpinLock board_lock;
std::atomic<std::uint32_t> bell = 0;
std::mutex hiring_mutex;
std::atomic<unsigned> hired = 0;
std::atomic<unsigned> busy = 0;
std::atomic<unsigned> active_jobs = 0;
std::atomic<unsigned> thread_limit = 1;

struct Vacancy {
    std::shared_ptr<Job> job;
    unsigned places = 0;
};

std::vector<Vacancy>& board() {
    static auto& vacancies = *new std::vector<Vacancy>;
    return vacancies;
}

// A futex wakes any number of threads in one call. A condition variable would also make them
// queue for its mutex, which costs a 1 MiB copy a tenth of its speed.
void ring_bell(unsigned sleepers) noexcept {
    ++bell;
    syscall(SYS_futex, &bell, FUTEX_WAKE_PRIVATE, sleepers, nullptr, nullptr, 0);
}

void sleep_until_rung(std::uint32_t last_heard) noexcept {
    syscall(SYS_futex, &bell, FUTEX_WAIT_PRIVATE, last_heard, nullptr, nullptr, 0);
}

/// Each job's caller copies too, and takes one of the threads.
unsigned fair_share() noexcept {
    const unsigned jobs = std::max(1U, active_jobs.load(std::memory_order_relaxed));
    return std::max(thread_limit.load(std::memory_order_relaxed) / jobs, 1U) - 1;
}

std::shared_ptr<Job> take_vacancy() {
    const std::scoped_lock lock(board_lock);
    if (board().empty()) {
        return nullptr;
    }
    std::shared_ptr<Job> job = board().front().job;
    if (--board().front().places == 0) {
        board().erase(board().begin());
    }
    return job;
}

void help(Job& job) noexcept {
    Backoff backoff;
    for (Job::Step step{}; step != Job::Step::finished && backoff.waited() < Backoff::patience;) {
        if (unsigned helpers = job.helpers.load(std::memory_order_relaxed);
            helpers > fair_share() && job.helpers.compare_exchange_weak(helpers, helpers - 1)) {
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

[[noreturn]] void work() {
    pthread_setname_np(pthread_self(), "ferrocu-copy");
    for (;;) {
        const std::uint32_t heard = bell;
        if (const auto job = take_vacancy()) {
            ++busy;
            help(*job);
            --busy;
        } else {
            sleep_until_rung(heard);
        }
    }
}

} // namespace

Shift::Shift(std::shared_ptr<Job> job, unsigned helpers, unsigned threads) noexcept
    : job_(std::move(job)), wanted_(helpers) {
    thread_limit.store(threads, std::memory_order_relaxed);
}

void Shift::staff() noexcept {
    if (wanted_ == 0) {
        return;
    }
    if (!std::exchange(is_counted_, true)) {
        ++active_jobs;
    }
    const unsigned share = std::min(wanted_, fair_share());
    const unsigned present = job_->helpers.load(std::memory_order_relaxed);
    if (present < share) {
        job_->helpers += share - present;
        {
            const std::scoped_lock lock(board_lock);
            board().push_back({job_, share - present});
        }
        ring_bell(share - present);
    }
}

void Shift::rest() noexcept {
    if (std::exchange(is_counted_, false)) {
        --active_jobs;
    }
}

unsigned hire(unsigned count) noexcept {
    if (hired < count) {
        const std::scoped_lock lock(hiring_mutex);
        for (; hired < count; ++hired) {
            std::thread worker = try_start_thread(work);
            if (!worker.joinable()) {
                break;
            }
            worker.detach();
        }
    }
    return std::min(count, hired.load());
}

unsigned worker_count() noexcept {
    return hired;
}

unsigned busy_workers() noexcept {
    return busy;
}

} // namespace ferrocu::detail
