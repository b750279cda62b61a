#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.stream.detail;
import ferrocu.memory.raw;
import ferrocu.transfer.copy_queue;
import ferrocu.transfer.routes;

namespace ferrocu::detail {
namespace {

constexpr auto no_deadline = Clock::time_point::max();

/// Those of each stream that has a download, by its name in failures.
class FailuresByStream {
public:
    std::shared_ptr<DownloadFailures> find(std::uint64_t origin) {
        const std::scoped_lock lock(mutex_);
        if (all_.size() >= next_prune_) {
            std::erase_if(all_, [](const auto& entry) { return entry.second.expired(); });
            next_prune_ = 2 * all_.size() + 8;
        }
        auto& known = all_[origin];
        auto failures = known.lock();
        if (!failures) {
            known = failures = std::make_shared<DownloadFailures>();
        }
        return failures;
    }

private:
    std::mutex mutex_;
    std::map<std::uint64_t, std::weak_ptr<DownloadFailures>> all_;
    std::size_t next_prune_ = 0;
};

/// Whether the driver's own call would make the caller wait for the copy.
Result<bool> needs_staging(Operation& operation, const QueuedCopy& copy) {
    const auto [host, gpu] = std::minmax(copy.from.kind, copy.to.kind);
    if (host != MemoryKind::pageable || gpu <= MemoryKind::pinned) {
        return false;
    }
    const Location found = FERROCU_TRY(operation.classifier.locate(copy.host().address));
    if (found.kind == MemoryKind::device) {
        return fail(device_as_host());
    }
    if (found.kind != MemoryKind::pageable && found.room >= copy.to.bytes) {
        return false;
    }
    // The driver refuses a bad range before it moves a byte; run by run it would not.
    const Region& other = copy.is_upload() ? copy.to : copy.from;
    return other.block != nullptr ||
           FERROCU_TRY(operation.classifier.locate(other.address)).room >= other.bytes;
}

Result<> enqueue_queued(Operation& operation, const std::shared_ptr<QueuedCopy>& shared) {
    QueuedCopy& copy = *shared;
    if (FERROCU_TRY(operation.is_captured())) {
        return fail(ErrorKind::capture, "copy",
                    "a queued copy runs once, and a graph may run many times; use a pinned buffer");
    }
    const unsigned threads = FERROCU_TRY(staging_threads());
    const bool is_staged = FERROCU_TRY(needs_staging(operation, copy));
    FERROCU_TRY(api().stream_get_id(operation.stream, &copy.stream));
    copy.root = operation.root.shared_from_this();
    copy.origin = operation.timeline->progress()->origin;
    if (copy.to.kind <= MemoryKind::pinned) {
        copy.failures = process_wide<FailuresByStream>().find(copy.origin);
        const std::scoped_lock lock(copy.failures->mutex);
        copy.earlier_failures = copy.failures->count;
    }
    // An earlier callback may be writing a shared source.
    if (copy.is_upload() && operation.timeline->history().has_unfinished_calls()) {
        copy.options.is_exclusive = false;
    }
    if (is_staged) {
        FERROCU_TRY(
            wait_for_queued(copy.is_upload() ? copy.from.as_source() : copy.to,
                            copy.options.is_exclusive ? std::nullopt : std::optional(copy.stream)));
    } else {
        operation.uses_host_range = true;
        FERROCU_TRY(route(operation, copy.from, copy.to));
    }

    const RelaxedCaptureScope relaxed;
    QueuedCopies one{shared};
    CopyQueue::Lock lock;
    CopyQueue* queue = nullptr;
    if (threads != 0 && start_completion_thread() && start_free_workers(1, threads) != 0) {
        queue = FERROCU_TRY(CopyQueue::lock_for(operation, copy.stream, copy.is_upload(),
                                                is_staged ? copy.to.bytes : 0, lock));
    }
    if (queue != nullptr) {
        return queue->add(operation, one, is_staged ? threads : 0);
    }
    // The driver may read pageable memory ahead of the stream's earlier work.
    if (is_staged && copy.is_upload() && !copy.options.is_exclusive) {
        FERROCU_TRY(synchronize_after(operation.stream, {}));
    }
    if (is_staged) {
        operation.uses_host_range = true;
        FERROCU_TRY(route(operation, copy.from, copy.to));
    }
    return synchronize_after(operation.stream, {});
}

Result<> take_outcome(const QueuedCopy& copy) {
    if (copy.failure != CUDA_SUCCESS) {
        return fail(copy.failure, "copy");
    }
    if (!copy.failures) {
        return {};
    }
    auto& [mutex, count, latest] = *copy.failures;
    const std::scoped_lock lock(mutex);
    Result<> found = copy.root->failures.take([&](const FailureOrigin& origin) {
        return origin.output &&
               (origin.serial == copy.origin || overlap(copy.from, *origin.output));
    });
    if (!found) {
        latest = std::move(found);
        ++count;
    }
    return count != copy.earlier_failures ? latest : Result<>();
}

} // namespace

Result<std::shared_ptr<QueuedCopy>> submit_queued(const Stream& stream, const Region& from,
                                                  const Region& to, QueueOptions options,
                                                  std::function<void(QueuedCopy&)> on_done,
                                                  Classifier&& classifier) {
    std::shared_ptr<QueuedCopy> copy;
    QueuedCopies one;
    bool is_queued = false;
    const auto enqueue = [&](Operation& operation) {
        Result<> queued = catch_as_error("copy", [&] { return enqueue_queued(operation, copy); });
        is_queued = queued.has_value();
        // The caller gets its memory back.
        return !is_queued && operation.uses_host_range
                   ? synchronize_after(operation.stream, std::move(queued))
                   : queued;
    };
    const Result<> submitted = catch_as_error("copy", [&]() -> Result<> {
        FERROCU_TRY(check_thread());
        if (on_done && !start_completion_thread()) {
            return fail(ErrorKind::out_of_memory, "copy", "no thread can be started for callbacks");
        }
        copy = one.emplace_back(std::make_shared<QueuedCopy>());
        copy->from = from;
        copy->to = to;
        copy->options = options;
        copy->on_done = std::move(on_done);
        StreamTarget target = target_of(stream);
        target.host_rule = HostRule::driver;
        return to.bytes == 0 ? Result<>()
                             : submit(target, std::array{from.as_source(), to}, enqueue,
                                      std::move(classifier));
    });
    if (!submitted && is_queued && copy->queue != nullptr) [[unlikely]] {
        // What follows the queuing has failed, such as the wait of FERROCU_SYNC.
        for (Backoff backoff; !wait_until_over(*copy, no_deadline); backoff.pause()) {
        }
        if (copy->on_done) {
            // The callback has run or will, so the call must succeed.
            copy->root->failures.add(submitted.error(), {copy->origin});
            return copy;
        }
    }
    if (!submitted) {
        return fail(describe_copy(submitted.error(), from, to));
    }
    if (copy->queue == nullptr) {
        complete(one);
    }
    return copy;
}

Result<std::shared_ptr<QueuedCopy>> queue_bytes(const Stream& stream, const Region& from,
                                                const Region& to, std::size_t element_size,
                                                QueueOptions options) {
    if (const auto checked = check_pair(from, to, element_size); !checked) {
        return fail(describe_copy(checked.error(), from, to));
    }
    return submit_queued(stream, from, to, options);
}

Result<> outcome_of(QueuedCopy& copy) {
    const std::scoped_lock lock(copy.outcome_mutex);
    if (!copy.outcome) {
        copy.outcome = take_outcome(copy).map_error([&](const CudaError& error) {
            return copy.failure != CUDA_SUCCESS ? describe_copy(error, copy.from, copy.to) : error;
        });
    }
    return *copy.outcome;
}

Result<bool> wait_for_copy(QueuedCopy* copy, std::optional<Seconds> limit) {
    if (copy == nullptr) {
        return fail(ErrorKind::expired, "wait for a copy",
                    "this PendingCopy is empty, was moved from, or has given its memory back");
    }
    if (is_forked_child()) {
        FERROCU_TRY(check_thread());
    }
    auto deadline = no_deadline;
    if (limit) {
        deadline = FERROCU_TRY(deadline_after(*limit));
    }
    if (!FERROCU_TRY(wait_until_over(*copy, deadline)) ||
        !wait_until_called_back(*copy, deadline)) {
        return false;
    }
    return outcome_of(*copy).map([] { return true; });
}

bool is_over(const QueuedCopy* copy) noexcept {
    return copy != nullptr && copy->is_over.load(std::memory_order_acquire);
}

void abandon(QueuedCopy* copy, std::unique_ptr<HostOwner> owner) noexcept {
    // A forked child has no workers, and its memory is its own.
    if (copy != nullptr && !is_over(copy) && !is_forked_child()) {
        copy->owner = std::move(owner);
    }
}

Result<> wait_for_queued(const Region& host, std::optional<unsigned long long> ordered_on) {
    const auto conflicts = [&](const QueuedCopy& copy) {
        return (host.access == Access::write || !copy.is_upload()) && overlap(host, copy.host()) &&
               (copy.options.is_exclusive || ordered_on != copy.stream);
    };
    while (host.kind == MemoryKind::pageable && has_queued_copies()) {
        std::shared_ptr<QueuedCopy> found;
        CopyQueue::for_each(
            [&](CopyQueue& queue) { found = found ? found : queue.find(conflicts); });
        if (!found) {
            break;
        }
        FERROCU_TRY(wait_until_over(*found, no_deadline));
    }
    return {};
}

} // namespace ferrocu::detail
