#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.transfer.copy_queue;
import ferrocu.transfer.routes;

namespace ferrocu::detail {
namespace {

/// The driver sends uploads up to this size inside its commands, which lands them soonest.
constexpr std::size_t largest_inline_upload = 64 * kib;

/// But it spends longer on the larger of them than staging does, which is what counts in a burst.
bool goes_inline(const Operation& operation, std::size_t bytes) noexcept {
    return bytes < BurstMember::least_size ||
           (bytes <= largest_inline_upload && (operation.is_blocking || !is_in_burst()));
}

/// Contiguous bytes on the host, and on the GPU.
class ContiguousCopy final : public StagedCopy {
public:
    ContiguousCopy(Operation& operation, Direction way, std::uint64_t host,
                   const Region& device) noexcept
        : StagedCopy(way, device.bytes), operation_(operation),
          host_(reinterpret_cast<std::byte*>(host)), device_(device.address),
          is_tracked_(device.block != nullptr) {}

    void copy_on_host(std::size_t offset, const Window& window,
                      Stores stores) const noexcept override {
        copy_bytes_on_host(host_ + offset, window.host, window.bytes, stores);
    }

    Result<> enqueue_on_gpu(std::size_t offset, const Window& window) const override {
        return enqueue_memcpy(direction, operation_.stream, window, device_ + offset);
    }

    void prefetch() const noexcept override {
        for (std::size_t at = 0; at < std::min(bytes, most_prefetched); at += 64) {
            __builtin_prefetch(host_ + at, 1);
        }
    }

    Result<bool> can_stage() const override {
        Classifier& classifier = operation_.classifier;
        if (FERROCU_TRY(classifier.locate(reinterpret_cast<std::uintptr_t>(host_))).kind !=
            MemoryKind::pageable) {
            return false;
        }
        // The driver refuses a bad range before it moves a byte; run by run it would not.
        const bool is_one_run = direction == Direction::down && bytes < least_shared_in_burst;
        return is_tracked_ || is_one_run || FERROCU_TRY(classifier.locate(device_)).room >= bytes;
    }

    /// Leaves the whole copy to the driver.
    [[nodiscard]] Result<> enqueue_unstaged() const {
        // The driver's blocking upload reads its source only after the stream's earlier work.
        return direction == Direction::up && operation_.is_blocking
                   ? api().memcpy_htod(device_, host_, bytes)
                   : enqueue_on_gpu(0, {host_, 0, bytes});
    }

private:
    Operation& operation_;
    std::byte* host_;
    std::uint64_t device_;
    bool is_tracked_;
};

/// A pageable cuMemcpyAsync that waits for its stream blocks pageable copies on all other streams.
/// So whatever might wait is staged, even where one thread is no faster.
Result<bool> try_staging(Operation& operation, const ContiguousCopy& copy) {
    const bool is_upload = copy.direction == Direction::up;
    if (FERROCU_TRY(staging_threads()) == 0 || operation.root.reads_pageable_memory ||
        (is_upload && goes_inline(operation, copy.bytes)) ||
        (operation.host_rule == HostRule::driver && FERROCU_TRY(operation.is_captured()))) {
        return false;
    }
    // Like cuMemcpyHtoD, a blocking upload reads its source only after the stream's earlier work.
    if (is_upload && operation.is_blocking) {
        FERROCU_TRY(synchronize_after(operation.stream, {}));
    }
    return stage(operation, copy);
}

/// False means that the driver will not take the range whole.
Result<bool> upload_inline(Operation& operation, const Region& host, const Region& device) {
    // A bad setting is reported whatever the size.
    FERROCU_TRY(staging_threads());
    const BurstMember burst(host.bytes);
    const bool is_checked = operation.host_rule == HostRule::finished;
    if (is_checked) {
        FERROCU_TRY(refuse_device_memory(operation, host));
    }
    std::optional<RelaxedCaptureScope> relaxed;
    if (is_checked || operation.is_blocking) {
        relaxed.emplace();
    }
    const ContiguousCopy copy(operation, Direction::up, host.address, device);
    return after_short_upload(operation, host, copy.enqueue_unstaged());
}

Result<> copy_host_range(Operation& operation, Direction direction, const Region& host,
                         const Region& device) {
    if (direction == Direction::up && goes_inline(operation, host.bytes) &&
        FERROCU_TRY(upload_inline(operation, host, device))) {
        return {};
    }
    // If the range is probably pageable, staging starts now, and checks once it is under way.
    const bool is_tried = operation.classifier.expects_pageable(host.address);
    if (is_tried &&
        FERROCU_TRY(try_staging(operation, {operation, direction, host.address, device}))) {
        return {};
    }
    // cuMemcpy classifies a range by its first byte, and refuses one that outruns a registration.
    for (std::size_t done = 0, length = 0; done < host.bytes; done += length) {
        const Location found = FERROCU_TRY(operation.classifier.locate(host.address + done));
        if (found.kind == MemoryKind::device && operation.host_rule == HostRule::finished) {
            return fail(device_as_host());
        }
        length = found.room != 0 ? std::min(found.room, host.bytes - done) : host.bytes - done;
        const ContiguousCopy part(operation, direction, host.address + done,
                                  device.part(done, length));
        if (found.kind != MemoryKind::pageable) {
            operation.uses_host_range = true;
            FERROCU_TRY(part.enqueue_on_gpu(
                0, {reinterpret_cast<std::byte*>(host.address + done), 0, length}));
        } else if ((is_tried && done == 0) || !FERROCU_TRY(try_staging(operation, part))) {
            operation.uses_host_range |=
                direction == Direction::down || operation.root.reads_pageable_memory;
            const RelaxedCaptureScope relaxed;
            FERROCU_TRY(part.enqueue_unstaged());
            FERROCU_TRY(finish_with_pageable(operation));
        }
    }
    return {};
}

/// The ordinal of the GPU that a region's memory is on, or -1.
Result<int> gpu_of(Operation& operation, const Region& region) {
    if (region.block != nullptr) {
        return region.block->owner->context->device.ordinal();
    }
    const Location found = FERROCU_TRY(operation.classifier.locate(region.address));
    return found.kind == MemoryKind::device ? found.ordinal : -1;
}

/// Null if none is known to be open. Opening one would take longer than the copy.
Result<CUcontext> context_on_gpu_of(Operation& operation, const Region& region) {
    if (region.block != nullptr) {
        return region.block->owner->context->root->handle;
    }
    const Location found = FERROCU_TRY(operation.classifier.locate(region.address));
    if (found.context != nullptr || found.ordinal == operation.root.device.ordinal()) {
        return found.context != nullptr ? found.context : operation.root.handle;
    }
    const auto open = find_contexts([&](ContextRecord& each) {
        return each.root == &each && each.device.ordinal() == found.ordinal && each.is_alive();
    });
    return open.empty() ? nullptr : open.front()->handle;
}

Result<> copy_on_devices(Operation& operation, const Region& from, const Region& to) {
    // Pool memory belongs to no context, so cuMemcpyDtoDAsync cannot tell how to reach a peer's.
    if (FERROCU_TRY(is_between_gpus(operation, from, to)) &&
        !FERROCU_TRY(is_capturing(operation.stream))) {
        CUcontext source = FERROCU_TRY(context_on_gpu_of(operation, from));
        CUcontext target = FERROCU_TRY(context_on_gpu_of(operation, to));
        if (source != nullptr && target != nullptr) {
            return api().memcpy_peer_async(to.address, target, from.address, source, to.bytes,
                                           operation.stream);
        }
    }
    return api().memcpy_dtod_async(to.address, from.address, to.bytes, operation.stream);
}

} // namespace

Result<bool> check_host_rule(const Operation& operation) {
    const bool is_captured = FERROCU_TRY(operation.is_captured());
    if (is_captured && operation.host_rule == HostRule::finished) [[unlikely]] {
        return fail(ErrorKind::capture, "copy",
                    "a graph would use a host range after the call returns; use a pinned buffer");
    }
    return is_captured;
}

Result<> refuse_device_memory(Operation& operation, const Region& host) {
    return FERROCU_TRY(operation.classifier.is_device(host.address)) ? fail(device_as_host())
                                                                     : Result<>();
}

Result<bool> after_short_upload(Operation& operation, const Region& host, Result<> sent) {
    if (!sent) {
        return sent.error().code() == CUDA_ERROR_INVALID_VALUE ? Result<bool>(false)
                                                               : fail(std::move(sent.error()));
    }
    if (operation.host_rule == HostRule::finished) {
        // Asking only now costs nothing, since the GPU is at work meanwhile.
        const auto found = operation.classifier.locate(host.address);
        operation.uses_host_range |=
            !found || found->kind != MemoryKind::pageable || operation.root.reads_pageable_memory;
        if (found && found->kind == MemoryKind::device) {
            return fail(device_as_host());
        }
    } else if (operation.root.reads_pageable_memory) {
        const auto found = operation.classifier.locate(host.address);
        if (!found || found->kind == MemoryKind::pageable) {
            FERROCU_TRY(finish_with_pageable(operation));
        }
    }
    return true;
}

Result<bool> is_between_gpus(Operation& operation, const Region& from, const Region& to) {
    // With one GPU the driver need not be asked about untracked memory.
    static const bool has_one_gpu = Device::count().value_or(0) == 1;
    if (has_one_gpu || from.kind != MemoryKind::device || to.kind != MemoryKind::device) {
        return false;
    }
    const int source = FERROCU_TRY(gpu_of(operation, from));
    const int target = FERROCU_TRY(gpu_of(operation, to));
    return source != target && std::min(source, target) >= 0;
}

Result<bool> prepare_host_copy(Operation& operation, const Region& from, const Region& to) {
    // Not `refuse_device_memory`, whose guess is safe only where the driver touches the range.
    const Region& host = from.kind == MemoryKind::pageable ? from : to;
    if (FERROCU_TRY(operation.classifier.locate(host.address)).kind == MemoryKind::device) {
        return fail(device_as_host());
    }
    if (is_closed_to_host(operation, host.address)) {
        operation.uses_host_range = true;
        return false;
    }
    FERROCU_TRY(synchronize_after(operation.stream, {}));
    return true;
}

Result<> finish_with_pageable(Operation& operation) {
    if (operation.host_rule == HostRule::driver && operation.root.reads_pageable_memory &&
        !FERROCU_TRY(operation.is_captured())) {
        return synchronize_after(operation.stream, {});
    }
    return {};
}

CudaError device_as_host() {
    return {ErrorKind::invalid_argument, "copy",
            "the host range is device memory; use DeviceSpan::untracked"};
}

Result<> route(Operation& operation, const Region& from, const Region& to) {
    const auto pointer = [](const Region& region) {
        return reinterpret_cast<void*>(region.address);
    };
    FERROCU_TRY(wait_for_queued(from, to));
    if (is_left_to_driver(operation, from, to)) {
        if (from.kind == MemoryKind::device && to.kind == MemoryKind::device) {
            return copy_on_devices(operation, from, to);
        }
        return api().memcpy_async(to.address, from.address, to.bytes, operation.stream);
    }
    if (operation.host_rule == HostRule::finished) {
        FERROCU_TRY(check_host_rule(operation));
    }
    if (from.kind == MemoryKind::pinned || to.kind == MemoryKind::pinned) {
        if (!FERROCU_TRY(prepare_host_copy(operation, from, to))) {
            return api().memcpy_async(to.address, from.address, to.bytes, operation.stream);
        }
        std::memcpy(pointer(to), pointer(from), to.bytes);
        return {};
    }
    return from.kind == MemoryKind::pageable
               ? copy_host_range(operation, Direction::up, from, to)
               : copy_host_range(operation, Direction::down, to, from);
}

} // namespace ferrocu::detail
