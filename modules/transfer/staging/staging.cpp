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

/// Leaving lines in the cores' own caches makes the cores a tenth faster, but the link loses 0.6 ms
/// before those caches are full and spill. At the link's speed, that is won back over this.
constexpr std::size_t least_spilled = 320 * mib;

/// An upload's first lap is slow, since it brings the ring into the cache, so it is kept to an
/// eighth of the whole. In the shortest lap, runs are still long beside the gaps between them.
constexpr std::size_t shortest_lap = 8 * mib;

/// Waking each worker costs the caller 2 us, which is worth it if the worker gets this much to do.
constexpr std::size_t effort_per_thread = 128 * kib;

/// Enough to keep ahead of a 64 GB/s link, at 4 GB/s a core for cached stores and 8 for streaming.
/// More would only compete with the GPU for the host's memory bandwidth.
constexpr std::size_t most_helpers = 15;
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
    FERROCU_TRY(ring.progress.advance(operation.stream, round_up(start + copy.bytes, least_chunk)));
    return true;
}

unsigned helpers_for(const StagedCopy& copy, unsigned threads) noexcept {
    // Scattered bytes wait on memory and not on the link, so every core helps.
    const bool is_link_bound = copy.direction == Direction::down && copy.effort < 2 * copy.bytes;
    return static_cast<unsigned>(
        std::min({std::size_t{threads} - 1, copy.effort / effort_per_thread - 1,
                  is_link_bound ? most_download_helpers : most_helpers}));
}

Stores stores_for(const StagedCopy& copy, unsigned helpers) noexcept {
    if (copy.direction == Direction::down || copy.bytes < least_cached ||
        helpers < fewest_caching_helpers) {
        return Stores::streaming;
    }
    return copy.bytes < least_spilled ? Stores::shared : Stores::cached;
}

Result<bool> move_in_runs(Operation& operation, const StagedCopy& copy, Ring& ring,
                          unsigned helpers, unsigned threads) {
    const bool is_upload = copy.direction == Direction::up;
    const LibraryRange range(is_upload ? "upload" : "download");
    const Stores stores = stores_for(copy, helpers);
    if (is_upload) {
        ring.resume(stores == Stores::cached ? longest_lap
                                             : std::clamp(std::bit_floor(copy.bytes / 8),
                                                          shortest_lap, longest_lap / 2));
    } else {
        ring.restart(longest_lap);
    }
    return run_pipeline(operation, copy, ring, stores, helpers, threads);
}

} // namespace

Result<> StagedCopy::enqueue_memcpy(CUstream stream, const Window& window,
                                    std::uint64_t device) const {
    return direction == Direction::up
               ? api().memcpy_htod_async(device, window.host, window.bytes, stream)
               : api().memcpy_dtoh_async(window.host, device, window.bytes, stream);
}

Result<bool> stage(Operation& operation, const StagedCopy& copy) {
    const unsigned threads = FERROCU_TRY(staging_threads());
    if (threads == 0) {
        return false;
    }
    const bool is_short = copy.effort < least_shared_effort;
    const unsigned wanted = is_short ? 0 : helpers_for(copy, threads);
    const unsigned helpers = wanted != 0 ? start_workers(wanted) : 0;
    if (wanted != 0 && helpers == 0) {
        return false;
    }
    unsigned long long stream = 0;
    FERROCU_TRY(api().stream_get_id(operation.stream, &stream));
    const RelaxedCaptureScope relaxed;
    const Ring::Lease ring = Ring::lease(operation.root, stream, copy.bytes);
    if (!ring) {
        return false;
    }
    if (is_short && copy.direction == Direction::down) {
        return download_at_once(operation, copy, *ring);
    }
    const auto room = is_short ? find_room(*ring, copy.bytes) : std::nullopt;
    return room ? upload_at_once(operation, copy, *ring, *room)
                : move_in_runs(operation, copy, *ring, helpers, threads);
}

} // namespace ferrocu::detail
