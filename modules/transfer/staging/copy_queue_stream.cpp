// The stream's side of a queued copy, all of which its caller queues at once.
#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.transfer.copy_queue;

namespace ferrocu::detail {
namespace {

/// The caller copies this much itself in less time than a worker takes to wake.
constexpr std::size_t most_by_caller = 128 * kib;

/// The link idles for 5 us after each run, and queuing one takes the caller as long. With fewer
/// than three in a lap, the stream and the workers would take turns.
constexpr std::size_t shortest_queued_run = 512 * kib;
constexpr std::size_t runs_in_a_lap = 3;

/// Claiming a chunk takes a lock, so they are larger than the pipeline's.
constexpr std::size_t smallest_queued_chunk = 64 * kib;
constexpr std::size_t largest_queued_chunk = 256 * kib;

/// One core of 16 is left to the caller, who goes on meanwhile.
constexpr std::size_t most_queued_threads = 15;
constexpr std::size_t most_queued_download_threads = 7;

/// Sets how the host does a copy, which is part of `total` bytes that can go on without a pause.
void plan_host_work(QueuedCopy& copy, std::size_t total, std::size_t run, unsigned thread_limit) {
    const bool is_link_bound = !copy.is_upload() && !copy.options.is_untouched;
    const std::size_t wanted =
        std::min({divide_up(total, 2 * smallest_queued_chunk), std::size_t{thread_limit},
                  is_link_bound ? most_queued_download_threads : most_queued_threads});
    copy.threads = std::max(1U, start_free_workers(static_cast<unsigned>(wanted), thread_limit));
    // In runs this long, the GPU would find too much of a lap in the cores' own caches.
    copy.stores = copy.is_upload() ? upload_stores(std::min(total, longest_lap), copy.threads - 1)
                                   : Stores::streaming;
    // Threads that faulted on the same huge page would each clear one.
    copy.chunk = copy.options.is_untouched
                     ? huge_page
                     : std::clamp(std::bit_floor(std::min(run, copy.to.bytes) / 8),
                                  smallest_queued_chunk, largest_queued_chunk);
}

} // namespace

/// The writes and waits between two runs, which go to the driver in one call.
class CopyQueue::Commands {
public:
    Commands(CopyQueue& queue, CUstream stream) noexcept : queue_(queue), stream_(stream) {}

    void report(std::size_t position) noexcept {
        auto& write = commands_[size_++].writeValue;
        write = {};
        write.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
        write.address = queue_.ring_->address_of(&queue_.counters().by_gpu);
        write.value = count_of(position);
    }

    /// Waits for the host to reach `needed`. If it must, it waits for `position`, which is no less.
    void await(std::size_t needed, std::size_t position) noexcept {
        const auto& by_host = queue_.counters().by_host;
        if (needed <= queue_.awaited_ || has_reached(by_host, count_of(needed))) {
            return;
        }
        auto& wait = commands_[size_++].waitValue;
        wait = {};
        wait.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32;
        wait.address = queue_.ring_->address_of(&by_host);
        wait.value = count_of(position);
        wait.flags = CU_STREAM_WAIT_VALUE_GEQ;
        queue_.awaited_ = position;
    }

    [[nodiscard]] Result<> send() {
        const unsigned size = std::exchange(size_, 0);
        return size != 0 ? api().stream_batch_mem_op(stream_, size, commands_.data(), 0)
                         : Result<>();
    }

private:
    CopyQueue& queue_;
    CUstream stream_;
    std::array<CUstreamBatchMemOpParams, 2> commands_{};
    unsigned size_ = 0;
};

Result<> CopyQueue::add(Operation& operation, QueuedCopies& one, unsigned threads) {
    QueuedCopy& copy = *one.front();
    const std::size_t bytes = threads != 0 ? copy.to.bytes : 0;
    // A gap, so that reaching this copy can be told from finishing the last.
    copy.start = round_up(ring_->progress.queued(), least_chunk) + least_chunk;
    copy.end = copy.start + round_up(bytes, least_chunk);

    // Behind a backlog, it need not start quickly, and is part of a longer transfer.
    const std::size_t backlog =
        std::size_t{count_of(copy.start) - counters().by_gpu.load(std::memory_order_relaxed)} *
        least_chunk;
    const std::size_t total = bytes + (copy.options.is_exclusive ? backlog : 0);
    const std::size_t run = std::clamp(std::bit_floor(total / 8), shortest_queued_run,
                                       round_up(ring_->lap() / runs_in_a_lap, least_chunk));
    if (threads != 0) {
        plan_host_work(copy, total, run, threads);
    }
    begin_dispatch(threads);
    copy.queue = this;
    append(one);
    wake_dispatcher();
    while (bytes + backlog <= most_by_caller && step()) {
    }

    const auto give_up = [&](CUresult code) {
        // The stream may be waiting for chunks, and must not be given other data in their place.
        call_with_retry(api().stream_synchronize, operation.stream);
        ring_->progress.skip_to(copy.end, copy.end - ring_->progress.landed());
        copy.on_done = nullptr;
        abort(code);
    };
    Result<> queued;
    try {
        queued = enqueue(operation.stream, copy, run);
    } catch (const std::bad_alloc&) {
        give_up(CUDA_ERROR_OUT_OF_MEMORY);
        throw;
    }
    CUresult unmarked = CUDA_ERROR_OUT_OF_MEMORY;
    unless_heap_is_full([&] {
        const Result<> marked = ring_->progress.advance(operation.stream, copy.end);
        unmarked = marked ? CUDA_SUCCESS : marked.error().code();
        return true;
    });
    if (!queued) [[unlikely]] {
        give_up(queued.error().code());
    } else if (unmarked != CUDA_SUCCESS) [[unlikely]] {
        // It may be over already, so this failure goes where a later one would.
        abort(unmarked);
    }
    return queued;
}

Result<> CopyQueue::report_arrival(CUstream stream, std::size_t position) {
    Commands commands(*this, stream);
    commands.report(position);
    FERROCU_TRY(commands.send());
    return ring_->progress.advance(stream, position);
}

Result<> CopyQueue::enqueue(CUstream stream, const QueuedCopy& copy, std::size_t run) {
    const std::size_t lap = ring_->lap();
    const bool is_upload = copy.is_upload();
    const std::uint64_t device = (is_upload ? copy.to : copy.from).address;
    Commands commands(*this, stream);
    if (copy.start == copy.end || (is_upload && !copy.options.is_exclusive)) {
        commands.report(copy.start);
    }
    for (std::size_t at = copy.start, end = 0; at < copy.end; at = end) {
        end = std::min({at + run, round_up(at + 1, lap), copy.end});
        if (is_upload) {
            commands.await(end, end);
        } else if (end > lap) {
            // Further than it must, so that the next short runs need no wait.
            commands.await(end - lap, round_up(end - lap, run <= lap / 8 ? lap / 4 : 1));
        }
        FERROCU_TRY(commands.send());
        const std::size_t offset = at - copy.start;
        const Window window = ring_->window(at, std::min(end - at, copy.to.bytes - offset));
        FERROCU_TRY(enqueue_memcpy(is_upload ? Direction::up : Direction::down, stream, window,
                                   device + offset));
        commands.report(end);
    }
    if (copy.start != copy.end && !is_upload && !copy.options.is_exclusive) {
        commands.await(copy.end, copy.end);
    }
    return commands.send();
}

} // namespace ferrocu::detail
