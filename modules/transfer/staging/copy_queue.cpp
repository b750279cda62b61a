// Opening and closing the queues of copies.
#include <ferrocu/try.hpp>

import ferrocu.transfer.copy_queue;

namespace ferrocu::detail {
namespace {

/// A longer copy gets a large ring, so that a burst of them can run ahead of the host.
constexpr std::size_t most_in_small_queue = 256 * kib;

/// A bit for each queue.
std::atomic<std::uint64_t> open_queues = 0;
std::atomic<std::uint64_t> download_queues = 0;

std::array<CopyQueue, CopyQueue::count>& all_queues() {
    return process_wide<std::array<CopyQueue, CopyQueue::count>>();
}

} // namespace

std::uint64_t CopyQueue::bit() const noexcept {
    return std::uint64_t{1} << static_cast<std::size_t>(this - all_queues().data());
}

bool CopyQueue::has_long_downloads() noexcept {
    return download_queues.load(std::memory_order_relaxed) != 0;
}

void CopyQueue::for_each(FunctionRef<void(CopyQueue&)> visit) {
    for (std::uint64_t left = open_queues.load(std::memory_order_acquire); left != 0;
         left &= left - 1) {
        visit(all_queues()[static_cast<std::size_t>(std::countr_zero(left))]);
    }
}

Result<CopyQueue*> CopyQueue::lock_for(Operation& operation, unsigned long long stream,
                                       bool is_upload, std::size_t bytes, Lock& lock) {
    const bool is_large = bytes > most_in_small_queue;
    const unsigned long long way = 2 * stream + (is_upload ? 1 : 0);
    CopyQueue* found = nullptr;
    for_each([&](CopyQueue& queue) {
        const auto suits = [&] {
            const unsigned long long key = queue.key_;
            return key / 2 == way && (key % 2 == 1 || !is_large);
        };
        if (found == nullptr && suits()) {
            Lock held(queue.mutex_);
            if (queue.ring_ && suits() && queue.root_.get() == &operation.root) {
                found = &queue;
                lock = std::move(held);
            }
        }
    });
    if (found != nullptr) {
        return found;
    }
    // The completion thread may be held up in a callback.
    for_each([](CopyQueue& queue) {
        queue.collect();
        queue.close_if_empty();
    });
    // Two threads may each open one for the same stream, which does no harm.
    for (CopyQueue& queue : all_queues()) {
        if (Lock held(queue.mutex_, std::try_to_lock); held && !queue.ring_) {
            if (!FERROCU_TRY(queue.open(operation, stream, is_large))) {
                break;
            }
            queue.key_ = 2 * way + (is_large ? 1 : 0);
            download_queues |= !is_upload && is_large ? queue.bit() : 0;
            lock = std::move(held);
            return &queue;
        }
    }
    return nullptr;
}

Result<bool> CopyQueue::open(Operation& operation, unsigned long long stream, bool is_large) {
    Ring::Lease ring = Ring::lease(operation.root, stream, is_large ? longest_lap : small_ring);
    RingCounters* words = ring ? ring->counters(operation.root).value_or(nullptr) : nullptr;
    if (words == nullptr) {
        return false;
    }
    ring->resume(longest_lap);
    const bool is_idle = ring->progress.is_idle();
    const std::size_t start = round_up(ring->progress.queued(), least_chunk);
    {
        const std::scoped_lock lock(host_lock_);
        awaited_ = next_ = start;
        gpu_position_ = is_idle ? start : ring->progress.landed();
        claims_.fill(no_claim);
        words->by_gpu = count_of(gpu_position_);
        words->by_host = count_of(start);
        counters_ = words;
        ring_ = std::move(ring);
    }
    // This frees what earlier copies have of the ring, and shows whether the driver can do it.
    auto sent = report_arrival(operation.stream, start);
    if (!sent) {
        ring_.reset();
        return sent.error().kind() == ErrorKind::unsupported ? Result<bool>(false)
                                                             : fail(std::move(sent.error()));
    }
    root_ = operation.root.shared_from_this();
    context_ = operation.root.id;
    open_queues |= bit();
    watch_queues();
    return true;
}

void CopyQueue::close() noexcept {
    open_queues &= ~bit();
    download_queues &= ~bit();
    ring_.reset();
    root_.reset();
}

Result<> CopyQueue::check() {
    const Lock lock(mutex_, std::try_to_lock);
    if (!lock || !ring_) {
        return {};
    }
    Result<> asked =
        root_->enter().and_then([&](const ContextScope&) { return ring_->progress.poll(); });
    if (asked || (!asked.error().is_sticky() && asked.error().kind() != ErrorKind::expired)) {
        return asked;
    }
    abort(asked.error().code());
    return {};
}

void CopyQueue::close_if_empty() noexcept {
    if (oldest_copy_wait_ != 0) {
        return;
    }
    if (const Lock lock(mutex_, std::try_to_lock); lock && ring_ && oldest_copy_wait_ == 0) {
        close();
    }
}

void CopyQueue::close_if_idle(const ContextRecord& root) noexcept {
    // Another context's lock may be held for as long as its stream is busy.
    if (context_ != root.id) {
        return;
    }
    const Lock lock(mutex_);
    if (ring_ && context_ == root.id) {
        finish_host_work();
        if (oldest_copy_wait_ == 0) {
            close();
        }
    }
}

void close_idle_queues(const ContextRecord& root) noexcept {
    CopyQueue::for_each([&](CopyQueue& queue) { queue.close_if_idle(root); });
}

} // namespace ferrocu::detail
