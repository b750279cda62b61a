#include <ferrocu/try.hpp>

import ferrocu.transfer.chunks;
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
constexpr std::size_t shortest_in_burst = 4 * mib;

/// Past this many chunks they get larger, since the wait for the last one no longer matters.
constexpr std::size_t chunk_count = 512;

/// The calling thread's side of a transfer: it alone talks to the driver.
class Pipeline {
public:
    Pipeline(Operation& operation, const StagedCopy& copy, Ring& ring, const StagingPlan& plan)
        : operation_(operation), copy_(copy), plan_(plan), progress_(ring.progress),
          lease_(copy.host_side == HostSide::serial_file),
          workers_(lease_.queue, plan.helpers, plan.threads) {
        chunks_->begin(copy, ring, chunk_size(ring), plan);
        longest_ = chunks_->slots / (chunks_->count <= chunks_->slots ? 2 : 4);
        shortest_ = std::clamp<std::size_t>(shortest_run() / chunks_->size, 1, longest_);
    }

    Result<bool> run() {
        ChunkQueue& chunks = *chunks_;
        Backoff backoff;
        // Waking takes longer than a download's first run does, but in a burst nobody sleeps.
        if (is_upload() || !plan_.is_in_burst) {
            request_workers();
        }
        if (!is_upload()) {
            FERROCU_TRY(enqueue_on_gpu(next_download()));
            request_workers();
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
            // Asking takes a tenth of a short upload's time, so that waits until the ring is full.
            if (enqueued_ != 0 || (!chunks.has_ready() && chunks.has_unclaimed())) {
                FERROCU_TRY(progress_.poll());
            }
            allow();
            if (chunks.has_ready()) {
                request_workers();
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
    [[nodiscard]] bool is_upload() const noexcept { return copy_.direction == Direction::up; }

    [[nodiscard]] std::size_t chunk_size(const Ring& ring) const noexcept {
        if (copy_.host_side == HostSide::file) {
            return file_chunk;
        }
        // A disk is fastest with much in flight, so the threads' calls take up to half of the ring.
        if (copy_.host_side != HostSide::memory) {
            return ring.lap() / std::bit_ceil(std::max(2 * (plan_.helpers + 1), 8U));
        }
        // A short download's chunks all arrive at once, and eight do not divide among five threads.
        const bool is_uneven = !is_upload() && copy_.effort / least_chunk_effort / 8 == 1;
        const std::size_t least = least_chunk_effort / (is_uneven ? 2 : 1);
        const std::size_t effort =
            std::max(least, std::min(copy_.effort / chunk_count, ring.lap() / chunks_in_a_lap));
        return std::max(least_chunk, std::bit_floor(effort / (copy_.effort / copy_.bytes)));
    }

    [[nodiscard]] std::size_t shortest_run() const noexcept {
        if (!plan_.is_in_burst) {
            return is_upload() ? shortest_upload : shortest_download;
        }
        // The link is busy with the last upload, and a download's workers are awake.
        return is_upload() ? shortest_in_burst
                           : std::clamp(copy_.bytes / 2, shortest_upload, shortest_download);
    }

    void request_workers() noexcept {
        // All help at the end, since a download's backlog there would add to its time.
        const bool is_long = copy_.bytes >= least_adapted &&
                             (is_upload() || chunks_->count - enqueued_ > chunks_->slots);
        workers_.want(plan_.helpers, is_long ? WorkerShare::Need::fewest : WorkerShare::Need::all);
        workers_.request();
    }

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
        // Nobody waits for the end of an upload, so short ones can share a mark.
        const bool is_last_upload = is_upload() && enqueued_ == chunks_->count;
        return progress_.advance(operation_.stream, chunks_->position(enqueued_),
                                 is_last_upload ? chunks_->slots * chunks_->size / 8 : 0);
    }

    Operation& operation_;
    const StagedCopy& copy_;
    const StagingPlan& plan_;
    Progress& progress_;
    ChunkQueue::Lease lease_;
    ChunkQueue* const chunks_ = lease_.queue.get();
    WorkerShare workers_;
    std::size_t longest_ = 0;
    std::size_t shortest_ = 0;
    std::size_t enqueued_ = 0;
    std::size_t last_run_ = std::numeric_limits<std::size_t>::max();
};

} // namespace

Result<bool> run_pipeline(Operation& operation, const StagedCopy& copy, Ring& ring,
                          const StagingPlan& plan) {
    return Pipeline(operation, copy, ring, plan).run();
}

} // namespace ferrocu::detail
