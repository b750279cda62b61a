#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.trace;
import ferrocu.transfer.detail;
import ferrocu.transfer.staging;

namespace ferrocu::detail {
namespace {

/// A GPU reads a ring faster from the cache, but a core writes it there at half the speed, so it
/// takes this many helpers to keep up with the link.
constexpr std::size_t fewest_caching_helpers = 11;

/// A shorter upload is limited by the cores and not by the link, so it streams past the cache.
constexpr std::size_t least_cached = 8 * mib;
constexpr std::size_t least_cached_in_burst = 2 * mib;

/// A burst of this much has paid for pinning a large ring.
constexpr std::size_t least_for_large_ring = 16 * mib;

/// Leaving lines in the cores' own caches makes the cores a tenth faster, but the link loses 0.6 ms
/// before those caches are full and spill. At the link's speed, that is won back over this.
constexpr std::size_t least_spilled = 320 * mib;

/// An upload's first lap is slow, since it brings the ring into the cache, so it is kept to a
/// quarter of the whole. In the shortest lap, runs are still long beside the gaps between them.
constexpr std::size_t shortest_lap = 8 * mib;

/// Waking each worker costs the caller 2 us, which is worth it if the worker gets this much to do.
constexpr std::size_t effort_per_thread = 128 * kib;
/// One that is awake already is worth this.
constexpr std::size_t effort_in_burst = 32 * kib;

/// In a burst of short uploads, each further one adds a percent to the rate and seven to the CPU.
constexpr std::size_t most_streaming_helpers = 14;
/// Enough to keep ahead of a 64 GB/s link, at 8 GB/s a core for streaming stores.
constexpr std::size_t most_download_helpers = 7;

/// A short download has nothing to overlap, and the driver's own wait is the quickest.
Result<bool> download_at_once(Operation& operation, const StagedCopy& copy, Ring& ring) {
    const Window window = ring.window(0, copy.bytes);
    FERROCU_TRY(copy.enqueue_on_gpu(0, window));
    auto landed = copy.can_stage();
    if (landed.value_or(false)) {
        copy.prefetch();
        landed = synchronize_after(operation.stream, {}).map([] { return true; });
    }
    if (!landed.value_or(false)) [[unlikely]] {
        // The queued copy will still write the ring, so the whole lap counts as in use.
        FERROCU_TRY(ring.progress.advance(operation.stream, ring.progress.queued() + ring.lap()));
        return landed;
    }
    const std::size_t prefetched = std::min(copy.bytes, most_prefetched);
    copy.copy_on_host(0, ring.window(0, prefetched), Stores::cached);
    if (copy.bytes > prefetched) {
        copy.copy_on_host(prefetched, ring.window(prefetched, copy.bytes - prefetched),
                          Stores::streaming);
    }
    return true;
}

/// Where in the ring a short upload can go, unless the stream has yet to free that.
std::optional<std::size_t> find_room(Ring& ring, std::size_t bytes) noexcept {
    Progress& progress = ring.progress;
    const std::size_t start =
        std::max(progress.queued(), (progress.queued() + bytes - 1) / ring.lap() * ring.lap());
    return start + bytes <= progress.landed() + ring.lap() || progress.is_idle()
               ? std::optional(start)
               : std::nullopt;
}

Result<bool> upload_at_once(Operation& operation, const StagedCopy& copy, Ring& ring,
                            std::size_t start) {
    if (!FERROCU_TRY(copy.can_stage())) {
        return false;
    }
    const Window window = ring.window(start, copy.bytes);
    copy.copy_on_host(0, window, Stores::streaming);
    FERROCU_TRY(copy.enqueue_on_gpu(0, window));
    FERROCU_TRY(ring.progress.advance(operation.stream, round_up(start + copy.bytes, least_chunk),
                                      ring.lap() / 8));
    return true;
}

unsigned helpers_for(const StagedCopy& copy, const StagingPlan& plan) noexcept {
    if (copy.effort < (plan.is_in_burst ? least_shared_in_burst : least_shared_effort) ||
        copy.host_side == HostSide::serial_file) {
        return 0;
    }
    const std::size_t share = copy.host_side != HostSide::memory ? file_chunk
                              : plan.is_in_burst                 ? effort_in_burst
                                                                 : effort_per_thread;
    std::size_t helpers = copy.effort / share - 1;
    // Scattered bytes wait on memory and not on the link, so every core helps.
    if (copy.direction == Direction::down && copy.effort == copy.bytes) {
        // Workers wait for most of a short download, so each doubling earns only one more.
        helpers =
            std::min({helpers, most_download_helpers,
                      static_cast<std::size_t>(std::bit_width(copy.bytes / effort_in_burst))});
    } else if (plan.is_in_burst && copy.effort < least_cached_in_burst) {
        helpers = std::min(helpers, most_streaming_helpers);
    }
    return static_cast<unsigned>(std::min({helpers, most_helpers, std::size_t{plan.threads} - 1}));
}

Result<bool> move_in_runs(Operation& operation, const StagedCopy& copy, Ring& ring,
                          StagingPlan& plan) {
    const bool is_upload = copy.direction == Direction::up;
    const LibraryRange range(is_upload ? "upload" : "download");
    // Each copy goes on from the last, and so finds lines that have left the cores' own caches.
    std::size_t lap = longest_lap;
    if (is_upload && copy.host_side == HostSide::memory) {
        const bool is_link_bound = plan.is_in_burst && copy.bytes >= least_cached_in_burst;
        plan.stores =
            upload_stores(std::max(copy.bytes, is_link_bound ? least_cached : 0), plan.helpers);
        if (plan.stores != Stores::cached) {
            lap = plan.is_in_burst
                      ? longest_lap / 2
                      : std::clamp(std::bit_floor(copy.bytes / 4), shortest_lap, longest_lap / 2);
        }
    }
    ring.resume(lap);
    return run_pipeline(operation, copy, ring, plan);
}

Result<bool> plan_and_move(Operation& operation, const StagedCopy& copy) {
    StagingPlan plan;
    plan.threads = FERROCU_TRY(staging_threads());
    if (plan.threads == 0) {
        return false;
    }
    const BurstMember burst(copy.host_side == HostSide::memory ? copy.effort : 0);
    plan.is_in_burst = burst.earlier >= least_shared_effort;
    plan.linger = burst.longest_gap;
    const unsigned wanted = helpers_for(copy, plan);
    const bool is_short = wanted == 0 && copy.effort < least_shared_effort;
    plan.helpers = start_free_workers(wanted, plan.threads - 1);
    if (wanted != 0 && plan.helpers == 0) {
        return false;
    }
    unsigned long long stream = 0;
    FERROCU_TRY(api().stream_get_id(operation.stream, &stream));
    const RelaxedCaptureScope relaxed;
    const Ring::Lease ring = Ring::lease(
        operation.root, stream, burst.earlier >= least_for_large_ring ? longest_lap : copy.bytes);
    if (!ring) {
        return false;
    }
    if (is_short && copy.direction == Direction::down) {
        return download_at_once(operation, copy, *ring);
    }
    const auto room = is_short ? find_room(*ring, copy.bytes) : std::nullopt;
    return room ? upload_at_once(operation, copy, *ring, *room)
                : move_in_runs(operation, copy, *ring, plan);
}

thread_local std::uint64_t staged_bytes = 0;

} // namespace

Burst& BurstMember::of_this_thread() noexcept {
    thread_local Burst burst;
    return burst;
}

bool is_in_burst() noexcept {
    return BurstMember::of_this_thread().before(Clock::now()) >= least_shared_effort;
}

Stores upload_stores(std::size_t bytes, unsigned helpers) noexcept {
    if (bytes < least_cached || helpers < fewest_caching_helpers) {
        return Stores::streaming;
    }
    return bytes < least_spilled ? Stores::shared : Stores::cached;
}

Result<> enqueue_memcpy(Direction direction, CUstream stream, const Window& window,
                        std::uint64_t device) {
    return direction == Direction::up
               ? api().memcpy_htod_async(device, window.host, window.bytes, stream)
               : api().memcpy_dtoh_async(window.host, device, window.bytes, stream);
}

Result<bool> stage(Operation& operation, const StagedCopy& copy) {
    const bool is_staged = FERROCU_TRY(plan_and_move(operation, copy));
    staged_bytes += is_staged ? copy.bytes : 0;
    return is_staged;
}

std::uint64_t staged_by_this_thread() noexcept {
    return staged_bytes;
}

} // namespace ferrocu::detail
