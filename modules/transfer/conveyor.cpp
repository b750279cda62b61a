module;

#include <ferrocu/try.hpp>

module ferrocu.transfer;

import ferrocu.std;
import ferrocu.error;
import ferrocu.context;
import ferrocu.memory;
import :cargo;
import :conveyor;
import :crew;
import :progress;
import :ring;

extern "C++" namespace ferrocu::detail {
namespace {

/// Long beside claiming a piece, and yet a short transfer does not wait on one slow core.
constexpr std::size_t least_piece_effort = 32 * kib;

/// While the caller copies a piece it queues no run, so a piece is a small part of a lap.
constexpr std::size_t pieces_in_a_lap = 256;

/// The link idles for some microseconds between runs. An upload's shortest gets it going, and a
/// download's lands in the time that the workers take to wake.
constexpr std::size_t shortest_upload = 256 * kib;
constexpr std::size_t shortest_download = mib;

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

    Result<bool> run() {
        Parcels& pieces = *pieces_;
        Backoff backoff;
        // Waking takes longer than a download's first run does.
        shift_.staff();
        if (!is_upload()) {
            FERROCU_TRY(ship(next_download()));
        }
        if (!FERROCU_TRY(cargo_.is_fit())) {
            return false;
        }
        allow();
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
        return true;
    }

private:
    static std::size_t piece_size(const Cargo& cargo, const Ring& ring) noexcept {
        const std::size_t effort = std::max(
            least_piece_effort, std::min(cargo.effort / piece_count, ring.lap() / pieces_in_a_lap));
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

} // namespace

Result<bool> convey(const Lane& lane, const Cargo& cargo, Ring& ring, Stores stores,
                    unsigned helpers, unsigned threads) {
    return Conveyor(lane, cargo, ring, stores, helpers, threads).run();
}

} // namespace ferrocu::detail
