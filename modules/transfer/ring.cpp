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
import :ring;

namespace ferrocu::detail {
namespace {

/// Larger than the workers' private caches together: a GPU writes at half speed to lines that are
/// still in one.
constexpr std::size_t large_capacity = 32 * mib;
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
    std::array<Ring, large_count> large;
    std::array<Ring, small_count> small;
    Clock::time_point next_attempt;

    static Rack& get() {
        static auto& rack = *new Rack;
        return rack;
    }

    /// A ring that is ready as it is. The stream's own comes first, since its work is in order.
    static Ring* find_ready(std::span<Ring> rings, const Identity& root,
                            unsigned long long stream) {
        Ring* idle = nullptr;
        for (Ring& ring : rings) {
            if (!ring.is_leased_ && ring.context_ == &root) {
                if (ring.stream_ == stream) {
                    return &ring;
                }
                idle = idle == nullptr && ring.landed() == ring.queued_ ? &ring : idle;
            }
        }
        return idle;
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
        Rack& rack = get();
        for (const std::span<Ring> rings :
             {std::span<Ring>(rack.large), std::span<Ring>(rack.small)}) {
            for (;;) {
                std::unique_lock lock(rack.mutex);
                Ring* ring = find_ready(rings, root, no_stream);
                if (ring == nullptr) {
                    break;
                }
                ring->is_leased_ = true;
                lock.unlock();
                const Lease lease(ring);
                if (!api().mem_host_unregister(ring->data())) {
                    return;
                }
                ring->context_ = nullptr;
            }
        }
    }

    Lease lease(std::span<Ring> rings, std::size_t capacity, Identity& root,
                unsigned long long stream) {
        std::unique_lock lock(mutex);
        Ring* ring = find_ready(rings, root, stream);
        const bool is_ready = ring != nullptr;
        if (!is_ready && stream != no_stream) {
            ring = find_vacant(rings, root);
        }
        if (ring == nullptr) {
            return nullptr;
        }
        ring->is_leased_ = true;
        ring->tenant_ = &root;
        lock.unlock();

        Lease lease(ring);
        ring->capacity_ = capacity;
        ring->stream_ = stream;
        if (!is_ready && !ring->prepare(root)) {
            const std::scoped_lock relock(mutex);
            next_attempt = Clock::now() + retry_interval;
            ring->is_leased_ = false;
            [[maybe_unused]] const Ring* returned = lease.release();
        } else if (ring->landed() == ring->queued_) {
            // Every size of piece divides this, so an idle ring never looks partly busy.
            ring->counter() = ring->queued_ =
                static_cast<Position>(round_up(ring->queued_, 256 * kib / unit));
        }
        return lease;
    }
};

Ring::Lease Ring::lease(Identity& root, unsigned long long stream, std::size_t bytes) {
    Rack& rack = Rack::get();
    Lease lease;
    if (bytes > small_capacity) {
        lease = rack.lease(rack.large, large_capacity, root, stream);
    }
    return lease ? std::move(lease) : rack.lease(rack.small, small_capacity, root, stream);
}

void Ring::Return::operator()(Ring* ring) const noexcept {
    const std::scoped_lock lock(Rack::get().mutex);
    ring->is_leased_ = false;
}

Result<> Ring::prepare(Identity& root) {
    const std::size_t size = capacity_ + unit;
    context_ = nullptr;
    if (data() == nullptr) {
        pages_ = FERROCU_TRY(HostPages::map(size));
        total_bytes += size;
        // Copy-on-write in a child could part our pages from the ones that the GPU sees.
        madvise(data(), size, MADV_DONTFORK);
        pages_.populate(root.device.properties().numa_node);
    }
    FERROCU_TRY(pin(data(), size));
    device_address_ = reinterpret_cast<std::uintptr_t>(data());
    if (CUdeviceptr address = 0; api().mem_host_get_device_pointer(&address, data(), 0)) {
        device_address_ = address;
    }
    context_ = &root;
    root.tidy = Rack::unpin_idle;
    counter() = queued_ = 0;
    return {};
}

Ring::Position& Ring::counter() const noexcept {
    return *reinterpret_cast<Position*>(data() + capacity_);
}

Ring::Position Ring::landed() const noexcept {
    return std::atomic_ref(counter()).load(std::memory_order_acquire);
}

bool Ring::is_pinned() const noexcept {
    const auto found = locate(reinterpret_cast<std::uintptr_t>(data()));
    return !found || found->kind != MemoryKind::pageable;
}

Result<> Ring::advance(CUstream stream, Position position) {
    queued_ = position;
    if (api().stream_write_value32.raw(stream, device_address_ + capacity_, position,
                                       CU_STREAM_WRITE_VALUE_DEFAULT) != CUDA_SUCCESS) {
        // Slower, but right on a system that has no stream memory operations.
        FERROCU_TRY(finish(stream, {}));
        std::atomic_ref(counter()).store(position, std::memory_order_release);
    }
    return {};
}

std::size_t ring_bytes() noexcept {
    return total_bytes;
}

} // namespace ferrocu::detail
