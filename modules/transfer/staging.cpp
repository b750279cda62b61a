module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.transfer;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.trace;
import ferrocu.context;
import ferrocu.memory;
import :cargo;
import :conveyor;
import :crew;
import :progress;
import :ring;
import :staging;

extern "C++" namespace ferrocu::detail {
namespace {

/// A GPU reads a ring faster from the cache, but a core writes it there at half the speed, so it
/// takes this many helpers to keep up with the link.
constexpr std::size_t fewest_caching_helpers = 11;

/// A shorter upload is over before the link is what it waits for.
constexpr std::size_t least_cached = 8 * mib;

/// Leaving lines in the cores' own caches makes the cores a tenth faster, but the link loses 0.6 ms
/// before those caches are full and spill. At the link's speed, that is won back over this.
constexpr std::size_t least_spilled = 320 * mib;

/// An upload's first lap is slow, since it brings the ring into the cache, so it is kept to an
/// eighth of the whole. The shortest still has runs beside which the gaps between them are small.
constexpr std::size_t shortest_lap = 8 * mib;

/// Waking each worker costs the caller 2 us, which this much work for it repays.
constexpr std::size_t effort_per_thread = 128 * kib;

/// Enough to keep ahead of a 64 GB/s link, at 4 GB/s a core for cached stores and 8 for streaming.
/// More would only crowd the GPU out of the host's memory.
constexpr std::size_t most_helpers = 15;
constexpr std::size_t most_download_helpers = 7;

/// A short download has nothing to overlap, and the driver's own wait is the quickest.
Result<bool> download_at_once(const Lane& lane, const Cargo& cargo, Ring& ring) {
    const Window window = ring.window(0, cargo.bytes);
    FERROCU_TRY(cargo.ship(0, window));
    auto landed = cargo.is_fit();
    if (landed.value_or(false)) {
        cargo.warm();
        landed = finish(lane.stream, {}).map([] { return true; });
    }
    if (!landed.value_or(false)) [[unlikely]] {
        // The stream has yet to write the ring.
        FERROCU_TRY(ring.progress.advance(lane.stream, ring.progress.queued() + ring.lap()));
        return landed;
    }
    const std::size_t warmed = std::min(cargo.bytes, most_warmed);
    cargo.handle(0, ring.window(0, warmed), Stores::cached);
    if (cargo.bytes > warmed) {
        cargo.handle(warmed, ring.window(warmed, cargo.bytes - warmed), Stores::streaming);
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

Result<bool> upload_at_once(const Lane& lane, const Cargo& cargo, Ring& ring, std::size_t start) {
    if (!FERROCU_TRY(cargo.is_fit())) {
        return false;
    }
    const Window window = ring.window(start, cargo.bytes);
    cargo.handle(0, window, Stores::streaming);
    FERROCU_TRY(cargo.ship(0, window));
    FERROCU_TRY(ring.progress.advance(lane.stream, round_up(start + cargo.bytes, least_piece)));
    return true;
}

unsigned helpers_for(const Cargo& cargo, unsigned threads) noexcept {
    // Scattered bytes wait on memory and not on the link, so every core helps.
    const bool is_link_bound = cargo.direction == Direction::down && cargo.effort < 2 * cargo.bytes;
    return static_cast<unsigned>(
        std::min({std::size_t{threads} - 1, cargo.effort / effort_per_thread - 1,
                  is_link_bound ? most_download_helpers : most_helpers}));
}

Stores stores_for(const Cargo& cargo, unsigned helpers) noexcept {
    if (cargo.direction == Direction::down || cargo.bytes < least_cached ||
        helpers < fewest_caching_helpers) {
        return Stores::streaming;
    }
    return cargo.bytes < least_spilled ? Stores::shared : Stores::cached;
}

Result<bool> move_in_runs(const Lane& lane, const Cargo& cargo, Ring& ring, unsigned helpers,
                          unsigned threads) {
    const bool is_upload = cargo.direction == Direction::up;
    const TraceRange range(is_upload ? "ferrocu: upload" : "ferrocu: download");
    const Stores stores = stores_for(cargo, helpers);
    if (is_upload) {
        ring.resume(stores == Stores::cached ? longest_lap
                                             : std::clamp(std::bit_floor(cargo.bytes / 8),
                                                          shortest_lap, longest_lap / 2));
    } else {
        ring.restart(longest_lap);
    }
    return convey(lane, cargo, ring, stores, helpers, threads);
}

} // namespace

Result<> Cargo::ship_across(CUstream stream, const Window& window, std::uint64_t device) const {
    return direction == Direction::up
               ? api().memcpy_htod_async(device, window.host, window.bytes, stream)
               : api().memcpy_dtoh_async(window.host, device, window.bytes, stream);
}

Result<bool> stage(const Lane& lane, const Cargo& cargo) {
    const unsigned threads = FERROCU_TRY(staging_threads());
    if (threads == 0) {
        return false;
    }
    const bool is_short = cargo.effort < least_shared_effort;
    const unsigned wanted = is_short ? 0 : helpers_for(cargo, threads);
    const unsigned helpers = wanted != 0 ? hire(wanted) : 0;
    if (wanted != 0 && helpers == 0) {
        return false;
    }
    unsigned long long stream = 0;
    FERROCU_TRY(api().stream_get_id(lane.stream, &stream));
    const Relaxed relaxed;
    const Ring::Lease ring = Ring::lease(lane.root, stream, cargo.bytes);
    if (!ring) {
        return false;
    }
    if (is_short && cargo.direction == Direction::down) {
        return download_at_once(lane, cargo, *ring);
    }
    const auto room = is_short ? find_room(*ring, cargo.bytes) : std::nullopt;
    return room ? upload_at_once(lane, cargo, *ring, *room)
                : move_in_runs(lane, cargo, *ring, helpers, threads);
}

} // namespace ferrocu::detail
