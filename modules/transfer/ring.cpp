module;

#include <ferrocu/try.hpp>

#include <cuda.h>
#include <sys/mman.h>

module ferrocu.transfer;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.device;
import ferrocu.context;
import ferrocu.memory;
import :progress;
import :ring;

extern "C++" namespace ferrocu::detail {
namespace {

constexpr std::size_t large_count = 14;

/// One huge page, so that a program which only makes small copies pins little and starts fast.
constexpr std::size_t small_capacity = huge_page;
constexpr std::size_t small_count = 32;

/// A failed attempt to pin costs milliseconds, so the next one is put off.
constexpr std::chrono::milliseconds retry_interval{500};

std::atomic<std::size_t> total_bytes = 0;

} // namespace

struct Ring::Rack {
    std::mutex mutex;
    std::array<Ring, small_count> small;
    std::array<Ring, large_count> large;
    Clock::time_point next_attempt;

    static Rack& get() {
        static auto& rack = *new Rack;
        return rack;
    }

    /// The stream's own ring, which it can use as it is, since its work is in order.
    static Ring* find_own(std::span<Ring> rings, const Identity& root, unsigned long long stream) {
        const auto own = std::find_if(rings.begin(), rings.end(), [&](const Ring& ring) {
            return !ring.is_leased_ && ring.context_ == &root && ring.stream_ == stream;
        });
        return own != rings.end() ? &*own : nullptr;
    }

    static Ring* find_idle(std::span<Ring> rings, const Identity& root) {
        const auto idle = std::find_if(rings.begin(), rings.end(), [&](Ring& ring) {
            return !ring.is_leased_ && ring.context_ == &root && ring.progress.is_idle();
        });
        return idle != rings.end() ? &*idle : nullptr;
    }

    /// A ring whose context has ended, or else one that was never made. A context keeps its rings,
    /// so one that has some leaves one for each other GPU.
    Ring* find_vacant(std::span<Ring> rings, const Identity& root) const {
        Ring* first = nullptr;
        int vacant = 0;
        bool has_some = false;
        for (Ring& ring : rings) {
            if (!ring.is_leased_ && (ring.context_ == nullptr || !ring.is_pinned())) {
                first = vacant++ == 0 ? &ring : first;
            } else {
                has_some |= ring.tenant_ == &root;
            }
        }
        return Clock::now() >= next_attempt && (!has_some || vacant >= Device::count().value_or(1))
                   ? first
                   : nullptr;
    }

    static void unpin_idle(const Identity& root) noexcept {
        const Relaxed relaxed;
        Rack& rack = get();
        for (const std::span<Ring> rings :
             {std::span<Ring>(rack.large), std::span<Ring>(rack.small)}) {
            for (;;) {
                std::unique_lock lock(rack.mutex);
                Ring* ring = find_idle(rings, root);
                if (ring == nullptr) {
                    break;
                }
                ring->is_leased_ = true;
                lock.unlock();
                const Lease lease(ring);
                if (!api().mem_host_unregister(ring->pages_.data())) {
                    return;
                }
                ring->progress.destroy_events();
                ring->context_ = nullptr;
            }
        }
    }

    Lease lease(std::span<Ring> rings, std::size_t capacity, Identity& root,
                unsigned long long stream) {
        std::unique_lock lock(mutex);
        Ring* ring = find_own(rings, root, stream);
        ring = ring != nullptr ? ring : find_idle(rings, root);
        const bool is_ready = ring != nullptr;
        if (!is_ready) {
            ring = find_vacant(rings, root);
        }
        if (ring == nullptr) {
            return nullptr;
        }
        ring->is_leased_ = true;
        ring->tenant_ = &root;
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

Ring::Lease Ring::lease(Identity& root, unsigned long long stream, std::size_t bytes) {
    Rack& rack = Rack::get();
    Lease lease;
    if (bytes > small_capacity) {
        lease = rack.lease(rack.large, longest_lap, root, stream);
    }
    return lease ? std::move(lease) : rack.lease(rack.small, small_capacity, root, stream);
}

void Ring::Return::operator()(Ring* ring) const noexcept {
    const std::scoped_lock lock(Rack::get().mutex);
    ring->is_leased_ = false;
}

Result<> Ring::prepare(Identity& root, std::size_t capacity) {
    context_ = nullptr;
    if (pages_.data() == nullptr) {
        pages_ = FERROCU_TRY(HostPages::map(capacity));
        total_bytes += capacity;
        // Copy-on-write in a child could part our pages from the ones that the GPU sees.
        madvise(pages_.data(), capacity, MADV_DONTFORK);
        pages_.populate(root.device.properties().numa_node);
    }
    // A partition may be current, and may end before the ring does.
    const auto entered = FERROCU_TRY(Entered::enter(root));
    if (auto made = progress.start().and_then([&] { return pin(pages_.data(), capacity); });
        !made) {
        progress.destroy_events();
        return made;
    }
    device_address_ = reinterpret_cast<std::uintptr_t>(pages_.data());
    if (CUdeviceptr address = 0; api().mem_host_get_device_pointer(&address, pages_.data(), 0)) {
        device_address_ = address;
    }
    context_ = &root;
    root.tidy = Rack::unpin_idle;
    lap_ = capacity;
    return {};
}

bool Ring::is_pinned() const noexcept {
    const auto found = locate(reinterpret_cast<std::uintptr_t>(pages_.data()));
    return !found || found->kind != MemoryKind::pageable;
}

void Ring::restart(std::size_t lap) noexcept {
    lap_ = std::min(lap, pages_.size());
    // A whole lap on, so that none of it looks free while earlier work is queued.
    progress.skip_to(round_up(progress.queued(), longest_lap) + longest_lap);
}

void Ring::resume(std::size_t lap) noexcept {
    if (lap_ != std::min(lap, pages_.size())) {
        restart(lap);
    }
}

std::size_t ring_bytes() noexcept {
    return total_bytes;
}

} // namespace ferrocu::detail
