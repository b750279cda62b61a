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
import :ring;
import :staging;

namespace ferrocu::detail {
namespace {

/// The least is long beside claiming it, and keeps a short transfer from waiting on one slow core.
/// The most lets a core's prefetching run unbroken.
constexpr std::size_t least_piece_effort = 32 * kib;
constexpr std::size_t most_piece_effort = 256 * kib;

/// The link idles for some microseconds between runs. The shortest gets it going, and the longest
/// is a quarter of a ring.
constexpr std::size_t shortest_run = 512 * kib;

/// A GPU reads a ring faster from the cache, but a core writes it there at half the speed, so it
/// takes this many helpers to keep up with the link.
constexpr std::size_t fewest_caching_helpers = 11;

/// A shorter upload is over before the link is what it waits for.
constexpr std::size_t least_cached = 8 * mib;

/// A worker takes 30 to 50 us to wake, in which the caller has copied most of this by itself.
constexpr std::size_t least_shared_effort = 768 * kib;

/// Enough to keep ahead of a 64 GB/s link, at 4 GB/s a core for cached stores and 8 for streaming.
constexpr std::size_t most_upload_helpers = 15;
constexpr std::size_t most_download_helpers = 8;

/// Pieces grow once there are this many, when waiting for the last one has stopped mattering.
constexpr std::size_t piece_count = 512;

/// The pieces of one transfer. Those below the limit may be claimed, in order, by any thread.
class Parcels final : public Job {
public:
    Parcels(const Cargo& cargo, const Ring& ring, std::size_t piece_size, Stores stores)
        : size(piece_size), count(divide_up(cargo.bytes, size)), slots(ring.capacity() / size),
          // An idle ring is not restarted: its oldest lines are the least likely to be cached.
          start(static_cast<Ring::Position>(round_up(ring.queued(), size / Ring::unit))),
          cargo_(cargo), ring_(ring), stores_(stores), finished_(std::min(count, slots)) {}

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

    [[nodiscard]] Ring::Position position(std::size_t piece) const noexcept {
        return start + static_cast<Ring::Position>(piece * (size / Ring::unit));
    }

    /// How many pieces from this one lie before the ring wraps.
    [[nodiscard]] std::size_t unbroken(std::size_t piece) const noexcept {
        return std::min(count - piece, (ring_.capacity() - offset(piece)) / size);
    }

    [[nodiscard]] Window window(std::size_t first, std::size_t length) const noexcept {
        return {ring_.data() + offset(first), ring_.device_address() + offset(first),
                std::min(length * size, cargo_.bytes - first * size)};
    }

    const std::size_t size;
    const std::size_t count;
    const std::size_t slots;
    const Ring::Position start;

private:
    [[nodiscard]] std::size_t offset(std::size_t piece) const noexcept {
        return position(piece) * Ring::unit % ring_.capacity();
    }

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
    Conveyor(CUstream stream, const Cargo& cargo, Ring& ring, unsigned helpers, unsigned threads)
        : stream_(stream), cargo_(cargo), ring_(ring),
          pieces_(std::make_shared<Parcels>(cargo, ring, piece_size(cargo, ring),
                                            stores_for(cargo, helpers))),
          shift_(pieces_, helpers, threads), longest_(pieces_->slots / 4),
          shortest_(std::min(shortest_run / pieces_->size, longest_)) {}

    Conveyor(const Conveyor&) = delete;
    Conveyor& operator=(const Conveyor&) = delete;
    ~Conveyor() { pieces_->stop(); }

    Result<> run() {
        const bool is_upload = cargo_.direction == Direction::up;
        Parcels& pieces = *pieces_;
        Backoff backoff;
        // Waking takes longer than a download's first run does.
        shift_.staff();
        while ((is_upload ? shipped_ : pieces.handled()) < pieces.count) {
            // Earlier transfers on this stream may still have part of the ring.
            const std::size_t in_flight =
                divide_up(Ring::Position(pieces.position(shipped_) - ring_.landed()),
                          pieces.size / Ring::unit);
            const std::size_t room = pieces.slots - std::min(in_flight, pieces.slots);
            pieces.allow(is_upload ? shipped_ + room : shipped_ - std::min(in_flight, shipped_));

            const std::size_t length = is_upload ? next_upload(in_flight) : next_download();
            if (length != 0) {
                FERROCU_TRY(ship(length));
            }
            if (pieces.has_ready()) {
                shift_.staff();
            }
            if (length != 0 || pieces.step() == Job::Step::worked) {
                backoff.reset();
            } else {
                FERROCU_TRY(idle(backoff));
            }
        }
        return {};
    }

private:
    static Stores stores_for(const Cargo& cargo, unsigned helpers) noexcept {
        return cargo.direction == Direction::up && cargo.bytes >= least_cached &&
                       helpers >= fewest_caching_helpers
                   ? Stores::cached
                   : Stores::streaming;
    }

    static std::size_t piece_size(const Cargo& cargo, const Ring& ring) noexcept {
        const std::size_t effort =
            std::clamp(std::min(cargo.effort / piece_count, ring.capacity() / 64),
                       least_piece_effort, most_piece_effort);
        return std::max(Ring::unit, std::bit_floor(effort / (cargo.effort / cargo.bytes)));
    }

    /// Two runs in flight keep the link busy. Until it needs another, the next one grows.
    std::size_t next_upload(std::size_t in_flight) noexcept {
        const std::size_t most = std::min(pieces_->unbroken(shipped_), longest_);
        const std::size_t ready = std::min(pieces_->handled() - shipped_, most);
        return ready == most || (ready >= shortest_ && in_flight <= last_run_) ? ready : 0;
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
        return ring_.advance(stream_, pieces_->position(shipped_));
    }

    Result<> idle(Backoff& backoff) {
        backoff.pause();
        if (backoff.waited() >= Backoff::patience) {
            shift_.rest();
        }
        // After a fault the counter never moves. A healthy run is over before we ask.
        if (backoff.waited() >= Backoff::patience / 2) {
            FERROCU_TRY(is_done(api().stream_query.raw(stream_)));
        }
        return {};
    }

    CUstream stream_;
    const Cargo& cargo_;
    Ring& ring_;
    std::shared_ptr<Parcels> pieces_;
    Shift shift_;
    const std::size_t longest_;
    const std::size_t shortest_;
    std::size_t shipped_ = 0;
    std::size_t last_run_ = 0;
};

/// A short download has nothing to overlap, and the driver's own wait is the quickest.
Result<bool> download_at_once(const Lane& lane, const Cargo& cargo) {
    const Ring::Lease ring = Ring::lease(lane.root, Ring::no_stream, cargo.bytes);
    if (!ring) {
        return false;
    }
    const Window window{ring->data(), ring->device_address(), cargo.bytes};
    auto shipped = cargo.ship(0, window);
    cargo.warm();
    FERROCU_TRY(finish(lane.stream, std::move(shipped)));
    cargo.handle(0, window, cargo.bytes < least_streamed ? Stores::cached : Stores::streaming);
    return true;
}

unsigned helpers_for(const Cargo& cargo, unsigned threads) noexcept {
    if (cargo.effort < least_shared_effort) {
        return 0;
    }
    // Scattered bytes wait on memory and not on the link, so every core helps.
    const bool is_link_bound = cargo.direction == Direction::down && cargo.effort < 2 * cargo.bytes;
    return static_cast<unsigned>(
        std::min({std::size_t{threads} - 1, cargo.effort / (2 * least_piece_effort) - 1,
                  is_link_bound ? most_download_helpers : most_upload_helpers}));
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
    const unsigned wanted = helpers_for(cargo, threads);
    const unsigned helpers = hire(wanted);
    if (wanted != 0 && helpers == 0) {
        return false;
    }
    if (cargo.direction == Direction::down && helpers == 0 && cargo.bytes <= least_shared_effort &&
        FERROCU_TRY(download_at_once(lane, cargo))) {
        return true;
    }
    // C callers may pass a stream of another context than the one they name.
    Identity* root =
        is_special(lane.stream) ? &lane.root : FERROCU_TRY(identify(lane.stream))->root;
    std::optional<Entered> entered;
    if (root != &lane.root) {
        entered.emplace(FERROCU_TRY(Entered::enter(*root)));
    }
    unsigned long long stream = 0;
    FERROCU_TRY(api().stream_get_id(lane.stream, &stream));
    const Ring::Lease ring = Ring::lease(*root, stream, cargo.bytes);
    if (!ring) {
        return false;
    }
    const TraceRange range(cargo.direction == Direction::up ? "ferrocu: upload"
                                                            : "ferrocu: download");
    const Relaxed relaxed;
    FERROCU_TRY(Conveyor(lane.stream, cargo, *ring, helpers, threads).run());
    return true;
}

} // namespace ferrocu::detail
