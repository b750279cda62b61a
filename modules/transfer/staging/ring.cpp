#include <ferrocu/try.hpp>

#include <cuda.h>
#include <sys/mman.h>

import ferrocu.driver.detail;
import ferrocu.memory.raw;
import ferrocu.transfer.detail;
import ferrocu.transfer.copy_queue;

namespace ferrocu::detail {
namespace {

constexpr std::size_t large_count = 14;
constexpr std::size_t small_count = 32;

/// A failed attempt to pin costs milliseconds, so the next one is put off.
constexpr std::chrono::milliseconds retry_interval{500};

std::atomic<std::size_t> total_bytes = 0;

std::uint64_t address_on_gpu(const HostPages& pinned) {
    CUdeviceptr address = 0;
    return api().mem_host_get_device_pointer(&address, pinned.data(), 0)
               ? address
               : reinterpret_cast<std::uintptr_t>(pinned.data());
}

} // namespace

struct Ring::RingPool {
    std::mutex mutex;
    std::array<Ring, small_count> small;
    std::array<Ring, large_count> large;
    Clock::time_point next_attempt;

    /// The stream's own ring, which it can use as it is, since its work is in order.
    static Ring* find_own(std::span<Ring> rings, const ContextRecord& root,
                          unsigned long long stream) {
        const auto own = std::find_if(rings.begin(), rings.end(), [&](const Ring& ring) {
            return !ring.is_leased_ && ring.context_ == root.id && ring.stream_ == stream;
        });
        return own != rings.end() ? &*own : nullptr;
    }

    static Ring* find_idle(std::span<Ring> rings, const ContextRecord& root) {
        const auto idle = std::find_if(rings.begin(), rings.end(), [&](Ring& ring) {
            return !ring.is_leased_ && ring.context_ == root.id && ring.progress.is_idle();
        });
        return idle != rings.end() ? &*idle : nullptr;
    }

    /// A ring whose context has ended, or else one that was never made. Rings are never taken from
    /// a context, so one that has some must leave one for each other GPU.
    Ring* find_unpinned(std::span<Ring> rings, const ContextRecord& root) const {
        Ring* first = nullptr;
        int unpinned = 0;
        bool has_some = false;
        for (Ring& ring : rings) {
            if (!ring.is_leased_ && (ring.context_ == std::nullopt || !ring.is_pinned())) {
                first = unpinned++ == 0 ? &ring : first;
            } else {
                has_some |= ring.reserved_for_ == root.id;
            }
        }
        return Clock::now() >= next_attempt &&
                       (!has_some || unpinned >= Device::count().value_or(1))
                   ? first
                   : nullptr;
    }

    static void unpin_idle(const ContextRecord& root) noexcept {
        close_idle_queues(root);
        const RelaxedCaptureScope relaxed;
        auto& pool = process_wide<RingPool>();
        for (const std::span<Ring> rings :
             {std::span<Ring>(pool.large), std::span<Ring>(pool.small)}) {
            for (;;) {
                std::unique_lock lock(pool.mutex);
                Ring* ring = find_idle(rings, root);
                if (ring == nullptr) {
                    break;
                }
                ring->is_leased_ = true;
                lock.unlock();
                const Lease lease(ring);
                if (std::exchange(ring->counters_address_, 0) != 0) {
                    call_with_retry(api().mem_host_unregister, ring->counters_.data());
                }
                if (!api().mem_host_unregister(ring->pages_.data())) {
                    return;
                }
                ring->progress.destroy_events();
                ring->context_.reset();
            }
        }
    }

    Lease lease(std::span<Ring> rings, std::size_t capacity, ContextRecord& root,
                unsigned long long stream) {
        std::unique_lock lock(mutex);
        Ring* ring = find_own(rings, root, stream);
        ring = ring != nullptr ? ring : find_idle(rings, root);
        const bool is_ready = ring != nullptr;
        if (!is_ready) {
            ring = find_unpinned(rings, root);
        }
        if (ring == nullptr) {
            return nullptr;
        }
        ring->is_leased_ = true;
        ring->reserved_for_ = root.id;
        lock.unlock();

        Lease lease(ring);
        ring->stream_ = stream;
        if (!is_ready && !ring->prepare(root, capacity)) {
            const std::scoped_lock relock(mutex);
            next_attempt = Clock::now() + retry_interval;
            ring->is_leased_ = false;
            [[maybe_unused]] const Ring* returned = lease.release();
        }
        return lease;
    }
};

Ring::Lease Ring::lease(ContextRecord& root, unsigned long long stream, std::size_t bytes) {
    auto& pool = process_wide<RingPool>();
    Lease lease;
    if (bytes > small_ring) {
        lease = pool.lease(pool.large, longest_lap, root, stream);
    }
    return lease ? std::move(lease) : pool.lease(pool.small, small_ring, root, stream);
}

void Ring::Return::operator()(Ring* ring) const noexcept {
    const std::scoped_lock lock(process_wide<RingPool>().mutex);
    ring->is_leased_ = false;
}

Result<> Ring::prepare(ContextRecord& root, std::size_t capacity) {
    context_.reset();
    counters_address_ = 0;
    if (pages_.data() == nullptr) {
        pages_ = FERROCU_TRY(pages_to_pin(root, capacity, FERROCU_TRY(staging_threads())));
        total_bytes += capacity;
        // A fork would copy every pinned page, and a child has no use for these.
        madvise(pages_.data(), capacity, MADV_DONTFORK);
    }
    // A partition may be current, and may end before the ring does.
    const auto scope = FERROCU_TRY(ContextScope::enter(root));
    if (auto made = progress.start().and_then([&] { return pin(pages_.data(), capacity); });
        !made) {
        progress.destroy_events();
        return made;
    }
    device_address_ = address_on_gpu(pages_);
    context_ = root.id;
    root.cleanup = RingPool::unpin_idle;
    lap_ = capacity;
    return {};
}

Result<RingCounters*> Ring::counters(ContextRecord& root) {
    if (counters_.data() == nullptr) {
        counters_ = FERROCU_TRY(map_host_pages(sizeof(RingCounters)));
        total_bytes += counters_.size();
        std::construct_at(reinterpret_cast<RingCounters*>(counters_.data()));
        madvise(counters_.data(), counters_.size(), MADV_DONTFORK);
    }
    if (counters_address_ == 0) {
        const auto scope = FERROCU_TRY(ContextScope::enter(root));
        FERROCU_TRY(pin(counters_.data(), counters_.size()));
        counters_address_ = address_on_gpu(counters_);
    }
    return reinterpret_cast<RingCounters*>(counters_.data());
}

bool Ring::is_pinned() const noexcept {
    const auto found = locate(reinterpret_cast<std::uintptr_t>(pages_.data()));
    return !found || found->kind != MemoryKind::pageable;
}

void Ring::resume(std::size_t lap) noexcept {
    lap = std::min(lap, pages_.size());
    if (lap == lap_) {
        return;
    }
    const std::size_t start = round_up(progress.queued(), longest_lap) + longest_lap;
    if (progress.is_idle()) {
        lap_ = lap;
        progress.skip_to(start, 0);
    } else if (lap > lap_) {
        // What is queued lies in the old lap, so the rest of the new one is free.
        progress.skip_to(start + lap_, lap_);
        lap_ = lap;
    }
}

std::size_t ring_bytes() noexcept {
    return total_bytes;
}

} // namespace ferrocu::detail
