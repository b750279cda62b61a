// Putting the workers to queued copies.
import ferrocu.transfer.copy_queue;

namespace ferrocu::detail {
namespace {

/// The chunks of all queues, so that no worker waits on one while another could progress.
struct QueuedChunks final : Job {
    Step step() noexcept override;
};

struct Dispatcher {
    /// A little over the time that a run takes on a fast link.
    Dispatcher() { chunks->patience = std::chrono::microseconds(250); }

    const std::shared_ptr<QueuedChunks> chunks = std::make_shared<QueuedChunks>();
    Signal added;
    /// Held to start it, and by it to end.
    SpinLock lock;
    bool is_running = false;
};

std::atomic<std::size_t> queued_copies = 0;

Job::Step QueuedChunks::step() noexcept {
    bool has_worked = false;
    CopyQueue::for_each([&](CopyQueue& queue) { has_worked |= queue.step(); });
    return has_worked ? Step::worked : has_queued_copies() ? Step::starved : Step::finished;
}

/// What one pass over the queues finds.
struct Survey {
    bool is_ready = false;
    bool has_short_copy = false;
    std::uint32_t progress = 0;
    /// The streams of one GPU share its link, so each way needs only the most that any asks for.
    std::array<std::uint8_t, 32> threads{};

    void add(const CopyQueue& queue) noexcept {
        is_ready |= queue.is_ready();
        progress += queue.progress();
        const CopyQueue::Demand demand = queue.demand();
        auto& most = threads[(2U * demand.gpu + (demand.is_upload ? 1 : 0)) % threads.size()];
        has_short_copy |= demand.threads != 0 && !demand.is_long;
        most = std::max(most, demand.threads);
    }

    [[nodiscard]] unsigned helpers() const noexcept {
        unsigned sum = 0;
        for (const unsigned each : threads) {
            sum += each;
        }
        return std::max(std::min(sum, worker_count()), 1U) - 1;
    }
};

bool try_to_end(Dispatcher& dispatcher) noexcept {
    const std::scoped_lock lock(dispatcher.lock);
    dispatcher.is_running = has_queued_copies();
    return !dispatcher.is_running;
}

void dispatch() noexcept {
    auto& dispatcher = process_wide<Dispatcher>();
    WorkerShare workers(dispatcher.chunks, 0, dispatcher.chunks->thread_limit);
    Backoff backoff;
    for (std::uint32_t progress = 0; has_queued_copies() || !try_to_end(dispatcher);) {
        const std::uint32_t seen = dispatcher.added.count();
        Survey survey;
        CopyQueue::for_each([&](CopyQueue& queue) {
            queue.collect();
            survey.add(queue);
        });
        if (progress != survey.progress + seen) {
            progress = survey.progress + seen;
            backoff.reset();
        }
        if (survey.is_ready) {
            workers.want(survey.helpers(), survey.has_short_copy ? WorkerShare::Need::all
                                                                 : WorkerShare::Need::fewest);
            workers.request();
        }
        if (dispatcher.chunks->step() == Job::Step::worked) {
            backoff.reset();
        } else if (const auto sleep = backoff.pause_awake(); sleep != Clock::duration()) {
            workers.release();
            dispatcher.added.wait(seen, sleep);
        }
    }
}

} // namespace

void begin_dispatch(unsigned thread_limit) {
    auto& dispatcher = process_wide<Dispatcher>();
    if (thread_limit != 0) {
        dispatcher.chunks->thread_limit = thread_limit;
    }
    const std::scoped_lock lock(dispatcher.lock);
    if (!dispatcher.is_running) {
        run_on_worker(dispatch);
        dispatcher.is_running = true;
    }
    ++queued_copies;
}

void wake_dispatcher() noexcept {
    process_wide<Dispatcher>().added.notify();
}

void end_dispatch(std::size_t copies) noexcept {
    queued_copies -= copies;
}

bool has_queued_copies() noexcept {
    return queued_copies.load(std::memory_order_acquire) != 0;
}

} // namespace ferrocu::detail
