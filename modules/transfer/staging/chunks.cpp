import ferrocu.transfer.chunks;

namespace ferrocu::detail {
namespace {

struct FreeChunkQueues {
    SpinLock lock;
    std::shared_ptr<ChunkQueue> latest;
};

} // namespace

ChunkQueue::Lease::Lease(bool is_private) : is_private_(is_private) {
    auto& [lock, latest] = process_wide<FreeChunkQueues>();
    if (const std::scoped_lock held(lock); latest && !is_private) {
        queue = std::move(latest);
        latest = std::move(queue->next_free_);
        return;
    }
    queue = std::make_shared<ChunkQueue>();
}

ChunkQueue::Lease::~Lease() {
    if (is_private_) {
        return;
    }
    const std::size_t end = queue->first_ + queue->count;
    const std::size_t claimed = queue->has_unclaimed() ? queue->next_.exchange(end) : end;
    for (Backoff backoff; queue->first_ + queue->copied() < claimed; backoff.pause()) {
    }
    auto& [lock, latest] = process_wide<FreeChunkQueues>();
    const std::scoped_lock held(lock);
    queue->next_free_ = std::move(latest);
    latest = std::move(queue);
}

void ChunkQueue::begin(const StagedCopy& copy, const Ring& ring, std::size_t chunk_size,
                       const StagingPlan& plan) noexcept {
    first_ += count;
    size = chunk_size;
    count = divide_up(copy.bytes, size);
    slots = ring.lap() / size;
    copy_ = &copy;
    lap_ = ring.window(0, ring.lap());
    bytes_ = copy.bytes;
    start_ = round_up(ring.progress.queued(), size);
    stores_ = plan.stores;
    copied_ = 0;
    const bool lingers = plan.is_in_burst && plan.helpers != 0;
    store_if_changed(last_, lingers ? std::numeric_limits<std::size_t>::max() : first_ + count);
    // In steps, so that it seldom changes.
    constexpr std::chrono::microseconds step{20};
    store_if_changed<Clock::duration>(patience,
                                      lingers ? plan.linger / step * step : Backoff::patience);
}

Job::Step ChunkQueue::step() noexcept {
    std::size_t ticket = next_.load(std::memory_order_relaxed);
    do {
        if (ticket >= limit_.load(std::memory_order_acquire)) {
            return ticket >= last_.load(std::memory_order_relaxed) ? Step::finished : Step::starved;
        }
    } while (!next_.compare_exchange_weak(ticket, ticket + 1));

    // Cached stores reach the shared cache when later ones evict them. On the last lap there are no
    // later ones, so those are written there directly.
    const std::size_t chunk = ticket - first_;
    const bool is_last_lap = count - chunk <= slots;
    copy_->copy_on_host(chunk * size, window(chunk, 1),
                        stores_ == Stores::cached && is_last_lap ? Stores::shared : stores_);
    finished_[ticket % finished_.size()].ticket.store(ticket + 1, std::memory_order_release);
    return Step::worked;
}

void ChunkQueue::allow(std::size_t limit) noexcept {
    limit = first_ + std::min({limit, count, copied_ + finished_.size()});
    if (limit > limit_.load(std::memory_order_relaxed)) {
        limit_.store(limit, std::memory_order_release);
    }
}

std::size_t ChunkQueue::copied() noexcept {
    for (std::size_t ticket = first_ + copied_;
         copied_ < count &&
         finished_[ticket % finished_.size()].ticket.load(std::memory_order_acquire) == ticket + 1;
         ++ticket) {
        ++copied_;
    }
    return copied_;
}

} // namespace ferrocu::detail
