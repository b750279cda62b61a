#include <ferrocu/try.hpp>

import ferrocu.transfer.staging;
import ferrocu.transfer;

namespace ferrocu::detail {
namespace {

/// Large enough that claiming a chunk costs little beside copying it, and small enough that a short
/// transfer does not wait for one slow core.
constexpr std::size_t least_chunk_effort = 32 * kib;

/// While the caller copies a chunk it queues no run, so a chunk is a small part of a lap.
constexpr std::size_t chunks_in_a_lap = 256;

/// The shortest runs; the link idles for some microseconds after each. An upload's first run starts
/// the link early, and a download's arrives in the time that the workers take to wake.
constexpr std::size_t shortest_upload = 256 * kib;
constexpr std::size_t shortest_download = mib;

/// Past this many chunks they get larger, since the wait for the last one no longer matters.
constexpr std::size_t chunk_count = 512;

/// The chunks of one transfer. Those below the limit may be claimed, in order, by any thread.
class ChunkQueue final : public Job {
public:
    ChunkQueue(const StagedCopy& copy, const Ring& ring, std::size_t chunk_size, Stores stores)
        : size(chunk_size), count(divide_up(copy.bytes, size)), slots(ring.lap() / size),
          start(round_up(ring.progress.queued(), size)), copy_(copy), ring_(ring), stores_(stores),
          finished_(std::min(count, slots)) {}

    Step step() noexcept override {
        std::size_t chunk = next_.load(std::memory_order_relaxed);
        do {
            if (chunk >= count) {
                return Step::finished;
            }
            if (chunk >= limit_.load(std::memory_order_acquire)) {
                return Step::starved;
            }
        } while (!next_.compare_exchange_weak(chunk, chunk + 1));

        // `copy_` and `ring_` are valid only until every claimed chunk is finished.
        // Cached stores reach the shared cache when later ones evict them. On the last lap there
        // are no later ones, so those are written there directly.
        const bool is_last_lap = count - chunk <= slots;
        copy_.copy_on_host(chunk * size, window(chunk, 1),
                           stores_ == Stores::cached && is_last_lap ? Stores::shared : stores_);
        finished_[chunk % finished_.size()].store(chunk + 1, std::memory_order_release);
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

    /// How many chunks, from the first, are finished. For the calling thread.
    [[nodiscard]] std::size_t copied() noexcept {
        while (finished_[copied_ % finished_.size()].load(std::memory_order_acquire) ==
               copied_ + 1) {
            ++copied_;
        }
        return copied_;
    }

    /// Lets no more be claimed, and waits for those that were.
    void stop() noexcept {
        const std::size_t claimed = next_.exchange(count);
        for (Backoff backoff; copied() < claimed; backoff.pause()) {
        }
    }

    [[nodiscard]] std::size_t position(std::size_t chunk) const noexcept {
        return start + chunk * size;
    }

    /// How many chunks from this one lie before the ring wraps.
    [[nodiscard]] std::size_t before_wrap(std::size_t chunk) const noexcept {
        return std::min(count - chunk, slots - position(chunk) / size % slots);
    }

    [[nodiscard]] Window window(std::size_t first, std::size_t length) const noexcept {
        return ring_.window(position(first), std::min(length * size, copy_.bytes - first * size));
    }

    const std::size_t size;
    const std::size_t count;
    const std::size_t slots;
    const std::size_t start;

private:
    const StagedCopy& copy_;
    const Ring& ring_;
    const Stores stores_;
    std::vector<std::atomic<std::size_t>> finished_;
    alignas(64) std::atomic<std::size_t> next_ = 0;
    alignas(64) std::atomic<std::size_t> limit_ = 0;
    alignas(64) std::size_t copied_ = 0;
};

/// The calling thread's side of a transfer: it alone talks to the driver.
class Pipeline {
public:
    Pipeline(Operation& operation, const StagedCopy& copy, Ring& ring, Stores stores,
             unsigned helpers, unsigned threads)
        : operation_(operation), copy_(copy), progress_(ring.progress),
          chunks_(std::make_shared<ChunkQueue>(copy, ring, chunk_size(copy, ring), stores)),
          workers_(chunks_, helpers, threads),
          longest_(chunks_->slots / (chunks_->count <= chunks_->slots ? 2 : 4)),
          shortest_(std::min((is_upload() ? shortest_upload : shortest_download) / chunks_->size,
                             longest_)) {}

    Pipeline(const Pipeline&) = delete;
    Pipeline& operator=(const Pipeline&) = delete;
    ~Pipeline() { chunks_->stop(); }

    Result<bool> run() {
        ChunkQueue& chunks = *chunks_;
        Backoff backoff;
        // Waking takes longer than a download's first run does.
        workers_.request();
        if (!is_upload()) {
            FERROCU_TRY(enqueue_on_gpu(next_download()));
        }
        if (!FERROCU_TRY(copy_.can_stage())) {
            return false;
        }
        allow();
        while ((is_upload() ? enqueued_ : chunks.copied()) < chunks.count) {
            if (const std::size_t length = is_upload() ? next_upload() : next_download()) {
                FERROCU_TRY(enqueue_on_gpu(length));
                backoff.reset();
                continue;
            }
            if (enqueued_ != 0 || !chunks.has_ready()) {
                FERROCU_TRY(progress_.poll());
                allow();
            }
            if (chunks.has_ready()) {
                workers_.request();
            }
            if (chunks.step() == Job::Step::worked) {
                backoff.reset();
            } else if (backoff.pause(); backoff.waited() >= Backoff::patience) {
                workers_.release();
            }
        }
        return true;
    }

private:
    static std::size_t chunk_size(const StagedCopy& copy, const Ring& ring) noexcept {
        const std::size_t effort = std::max(
            least_chunk_effort, std::min(copy.effort / chunk_count, ring.lap() / chunks_in_a_lap));
        return std::max(least_chunk, std::bit_floor(effort / (copy.effort / copy.bytes)));
    }

    [[nodiscard]] bool is_upload() const noexcept { return copy_.direction == Direction::up; }

    /// In chunks. Earlier transfers on this stream may still have part of the ring.
    [[nodiscard]] std::size_t in_flight() const noexcept {
        return divide_up(chunks_->position(enqueued_) - progress_.landed(), chunks_->size);
    }

    void allow() noexcept {
        const std::size_t end = is_upload() ? enqueued_ + chunks_->slots : enqueued_;
        chunks_->allow(end - std::min(in_flight(), end));
    }

    /// Two runs in flight keep the link busy. While there are two, finished chunks gather into a
    /// longer one.
    std::size_t next_upload() noexcept {
        const std::size_t most = std::min(chunks_->before_wrap(enqueued_), longest_);
        const std::size_t ready = std::min(chunks_->copied() - enqueued_, most);
        return ready == most || (ready >= shortest_ && in_flight() <= last_run_) ? ready : 0;
    }

    /// Runs grow so that the workers start early, and shrink so that they finish with the link.
    std::size_t next_download() noexcept {
        const std::size_t length = std::min(
            chunks_->before_wrap(enqueued_),
            std::clamp(std::min(enqueued_, (chunks_->count - enqueued_) / 3), shortest_, longest_));
        return enqueued_ + length <= chunks_->copied() + chunks_->slots ? length : 0;
    }

    Result<> enqueue_on_gpu(std::size_t length) {
        FERROCU_TRY(
            copy_.enqueue_on_gpu(enqueued_ * chunks_->size, chunks_->window(enqueued_, length)));
        enqueued_ += length;
        last_run_ = length;
        return progress_.advance(operation_.stream, chunks_->position(enqueued_));
    }

    Operation& operation_;
    const StagedCopy& copy_;
    Progress& progress_;
    std::shared_ptr<ChunkQueue> chunks_;
    WorkerShare workers_;
    const std::size_t longest_;
    const std::size_t shortest_;
    std::size_t enqueued_ = 0;
    std::size_t last_run_ = std::numeric_limits<std::size_t>::max();
};

} // namespace

Result<bool> run_pipeline(Operation& operation, const StagedCopy& copy, Ring& ring, Stores stores,
                          unsigned helpers, unsigned threads) {
    return Pipeline(operation, copy, ring, stores, helpers, threads).run();
}

} // namespace ferrocu::detail
