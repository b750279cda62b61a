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
import :crew;
import :progress;
import :ring;
import :staging;

namespace ferrocu::detail {
namespace {

/// The least is long beside claiming it, and keeps a short transfer from waiting on one slow core.
/// The most lets a core's prefetching run unbroken.
constexpr std::size_t least_piece_effort = 32 * kib;
constexpr std::size_t most_piece_effort = 256 * kib;

/// A piece of scattered bytes is smaller, down to this.
constexpr std::size_t least_piece = 4 * kib;

/// The link idles for some microseconds between runs. An upload's shortest gets it going, and a
/// download's lands in the time that the workers take to wake.
constexpr std::size_t shortest_upload = 256 * kib;
constexpr std::size_t shortest_download = mib;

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

/// A worker takes 30 to 50 us to wake, in which the caller has copied most of this by itself.
constexpr std::size_t least_shared_effort = 768 * kib;

/// Waking each worker costs the caller 2 us, which this much work for it repays.
constexpr std::size_t effort_per_thread = 128 * kib;

/// Enough to keep ahead of a 64 GB/s link, at 4 GB/s a core for cached stores and 8 for streaming.
/// More would only crowd the GPU out of the host's memory.
constexpr std::size_t most_helpers = 15;
constexpr std::size_t most_download_helpers = 7;

/// Pieces grow once there are this many, when waiting for the last one has stopped mattering.
constexpr std::size_t piece_count = 512;

/// The pieces of one transfer. Those below the limit may be claimed, in order, by any thread.
class Parcels final : public Job {
public:
    Parcels(const Cargo& cargo, const Ring& ring, std::size_t piece_size, Stores stores)
        : size(piece_size), count(divide_up(cargo.bytes, size)), slots(ring.lap() / size),
          start(round_up(ring.progress.queued(), size)), cargo_(cargo), ring_(ring),
          stores_(stores), finished_(std::min(count, slots)) {}

    Step step() noexcept override {
        std::size_t piece = next_.load(std::memory_order_relaxed);
        do {
            if (piece >= count) {
                return Step::finished;
            }
            if (piece >= limit_.load(std::memory_order_acquire)) {
                return Step::starved;
            }
        } while (!next_.compare_exchange_weak(piece, piece + 1));

        // The cargo and the ring are there until every claimed piece is finished, and no longer.
        // Lines reach the shared cache when later ones push them out, which on the last lap none
        // do.
        const bool is_last_lap = count - piece <= slots;
        cargo_.handle(piece * size, window(piece, 1),
                      stores_ == Stores::cached && is_last_lap ? Stores::shared : stores_);
        finished_[piece % finished_.size()].store(piece + 1, std::memory_order_release);
        return Step::worked;
    }

    void allow(std::size_t limit) noexcept {
        if (limit != limit_.load(std::memory_order_relaxed)) {
            limit_.store(limit, std::memory_order_release);
        }
    }

    [[nodiscard]] bool has_ready() const noexcept {
        return next_.load(std::memory_order_relaxed) <
               std::min(count, limit_.load(std::memory_order_relaxed));
    }

    /// How many pieces, from the first, are finished. For the calling thread.
    [[nodiscard]] std::size_t handled() noexcept {
        while (finished_[handled_ % finished_.size()].load(std::memory_order_acquire) ==
               handled_ + 1) {
            ++handled_;
        }
        return handled_;
    }

    /// Lets no more be claimed, and waits for those that were.
    void stop() noexcept {
        const std::size_t claimed = next_.exchange(count);
        for (Backoff backoff; handled() < claimed; backoff.pause()) {
        }
    }

    [[nodiscard]] std::size_t position(std::size_t piece) const noexcept {
        return start + piece * size;
    }

    /// How many pieces from this one lie before the ring wraps.
    [[nodiscard]] std::size_t unbroken(std::size_t piece) const noexcept {
        return std::min(count - piece, slots - position(piece) / size % slots);
    }

    [[nodiscard]] Window window(std::size_t first, std::size_t length) const noexcept {
        return ring_.window(position(first), std::min(length * size, cargo_.bytes - first * size));
    }

    const std::size_t size;
    const std::size_t count;
    const std::size_t slots;
    const std::size_t start;

private:
    const Cargo& cargo_;
    const Ring& ring_;
    const Stores stores_;
    std::vector<std::atomic<std::size_t>> finished_;
    alignas(64) std::atomic<std::size_t> next_ = 0;
    alignas(64) std::atomic<std::size_t> limit_ = 0;
    alignas(64) std::size_t handled_ = 0;
};

/// The calling thread's side of a transfer: it alone talks to the driver.
class Conveyor {
public:
    Conveyor(const Lane& lane, const Cargo& cargo, Ring& ring, Stores stores, unsigned helpers,
             unsigned threads)
        : lane_(lane), cargo_(cargo), progress_(ring.progress),
          pieces_(std::make_shared<Parcels>(cargo, ring, piece_size(cargo, ring), stores)),
          shift_(pieces_, helpers, threads),
          longest_(pieces_->slots / (pieces_->count <= pieces_->slots ? 2 : 4)),
          shortest_(std::min((is_upload() ? shortest_upload : shortest_download) / pieces_->size,
                             longest_)) {}

    Conveyor(const Conveyor&) = delete;
    Conveyor& operator=(const Conveyor&) = delete;
    ~Conveyor() { pieces_->stop(); }

    Result<> run() {
        Parcels& pieces = *pieces_;
        Backoff backoff;
        allow();
        // Waking takes longer than a download's first run does.
        shift_.staff();
        while ((is_upload() ? shipped_ : pieces.handled()) < pieces.count) {
            if (const std::size_t length = is_upload() ? next_upload() : next_download()) {
                FERROCU_TRY(ship(length));
                backoff.reset();
                continue;
            }
            if (shipped_ != 0 || !pieces.has_ready()) {
                FERROCU_TRY(progress_.poll());
                allow();
            }
            if (pieces.has_ready()) {
                shift_.staff();
            }
            if (pieces.step() == Job::Step::worked) {
                backoff.reset();
            } else if (backoff.pause(); backoff.waited() >= Backoff::patience) {
                shift_.rest();
            }
        }
        return {};
    }

private:
    static std::size_t piece_size(const Cargo& cargo, const Ring& ring) noexcept {
        const std::size_t effort =
            std::clamp(std::min(cargo.effort / piece_count, ring.lap() / 128), least_piece_effort,
                       most_piece_effort);
        return std::max(least_piece, std::bit_floor(effort / (cargo.effort / cargo.bytes)));
    }

    [[nodiscard]] bool is_upload() const noexcept { return cargo_.direction == Direction::up; }

    /// In pieces. Earlier transfers on this stream may still have part of the ring.
    [[nodiscard]] std::size_t in_flight() const noexcept {
        return divide_up(pieces_->position(shipped_) - progress_.landed(), pieces_->size);
    }

    void allow() noexcept {
        const std::size_t end = is_upload() ? shipped_ + pieces_->slots : shipped_;
        pieces_->allow(end - std::min(in_flight(), end));
    }

    /// Two runs in flight keep the link busy. Until it needs another, the next one grows.
    std::size_t next_upload() noexcept {
        const std::size_t most = std::min(pieces_->unbroken(shipped_), longest_);
        const std::size_t ready = std::min(pieces_->handled() - shipped_, most);
        return ready == most || (ready >= shortest_ && in_flight() <= last_run_) ? ready : 0;
    }

    /// Runs grow so that the workers start early, and shrink so that they finish with the link.
    std::size_t next_download() noexcept {
        const std::size_t length = std::min(
            pieces_->unbroken(shipped_),
            std::clamp(std::min(shipped_, (pieces_->count - shipped_) / 3), shortest_, longest_));
        return shipped_ + length <= pieces_->handled() + pieces_->slots ? length : 0;
    }

    Result<> ship(std::size_t length) {
        FERROCU_TRY(cargo_.ship(shipped_ * pieces_->size, pieces_->window(shipped_, length)));
        shipped_ += length;
        last_run_ = length;
        return progress_.advance(lane_.stream, pieces_->position(shipped_));
    }

    const Lane& lane_;
    const Cargo& cargo_;
    Progress& progress_;
    std::shared_ptr<Parcels> pieces_;
    Shift shift_;
    const std::size_t longest_;
    const std::size_t shortest_;
    std::size_t shipped_ = 0;
    std::size_t last_run_ = std::numeric_limits<std::size_t>::max();
};

/// A short download has nothing to overlap, and the driver's own wait is the quickest.
Result<> download_at_once(const Lane& lane, const Cargo& cargo, const Ring& ring) {
    const Window window = ring.window(0, cargo.bytes);
    auto shipped = cargo.ship(0, window).and_then([&] { return cargo.check(); });
    cargo.warm();
    FERROCU_TRY(finish(lane.stream, std::move(shipped)));
    cargo.handle(0, window, cargo.bytes < least_streamed ? Stores::cached : Stores::streaming);
    return {};
}

/// Nor has a short upload. False means that the stream has yet to free the ring for it.
Result<bool> upload_at_once(const Lane& lane, const Cargo& cargo, Ring& ring) {
    Progress& progress = ring.progress;
    const std::size_t length = round_up(cargo.bytes, least_piece);
    const std::size_t start =
        std::max(progress.queued(), (progress.queued() + length - 1) / ring.lap() * ring.lap());
    if (start + length > progress.landed() + ring.lap() && !progress.is_idle()) {
        return false;
    }
    const Window window = ring.window(start, cargo.bytes);
    cargo.handle(0, window, Stores::streaming);
    FERROCU_TRY(cargo.ship(0, window));
    FERROCU_TRY(progress.advance(lane.stream, start + length));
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

Result<> convey(const Lane& lane, const Cargo& cargo, Ring& ring, unsigned helpers,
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
    return Conveyor(lane, cargo, ring, stores, helpers, threads).run();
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
        FERROCU_TRY(download_at_once(lane, cargo, *ring));
    } else if (!is_short || !FERROCU_TRY(upload_at_once(lane, cargo, *ring))) {
        FERROCU_TRY(convey(lane, cargo, *ring, helpers, threads));
    }
    return true;
}

} // namespace ferrocu::detail
