#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

enum class Choice : std::uint8_t { unread, off, on };
std::atomic<Choice> choice = Choice::unread;

[[gnu::noinline]] Result<bool> read_setting() {
    const bool on = FERROCU_TRY(switch_setting("FERROCU_SYNC"));
    // A choice that the program made meanwhile stands.
    Choice unread = Choice::unread;
    choice.compare_exchange_strong(unread, on ? Choice::on : Choice::off);
    return on;
}

/// The region whose context a call with no stream works in: the first in GPU memory, if any is.
const Region& deciding_region(std::span<const Region> regions) noexcept {
    const auto rank = [](const Region& region) {
        return std::min(region.kind, MemoryKind::device);
    };
    return *std::max_element(regions.begin(), regions.end(),
                             [&](const Region& a, const Region& b) { return rank(a) < rank(b); });
}

/// Reports what kernels found wrong in the stream's work, or in memory that the host has just read.
Result<> take_kernel_failure(ContextRecord& root, const Timeline* timeline,
                             std::span<const Region> regions) {
    return root.failures.take([&](const FailureOrigin& origin) {
        return origin.output &&
               ((timeline != nullptr && (timeline->is_origin(origin.serial) ||
                                         timeline->history().has_origin(origin.serial))) ||
                std::any_of(regions.begin(), regions.end(), [&](const Region& region) {
                    return region.access != Access::write && overlap(region, *origin.output);
                }));
    });
}

bool must_wait(const Operation& operation, bool has_succeeded) noexcept {
    if (operation.is_blocking) {
        return operation.uses_host_range || !operation.is_complete || !has_succeeded;
    }
    return operation.uses_host_range && operation.host_rule == HostRule::finished;
}

/// Waits for the stream if the operation needs that, and then reports what kernels have found.
[[gnu::noinline]] Result<> finish(Operation& operation, std::span<const Region> regions,
                                  bool always_waits, bool has_read, Result<> result) {
    Timeline* timeline = operation.timeline;
    if (must_wait(operation, result.has_value()) ||
        (always_waits && result && !FERROCU_TRY(operation.is_captured()))) {
        const Checkpoint reached = timeline != nullptr ? timeline->checkpoint() : Checkpoint();
        result = synchronize_after(operation.stream, std::move(result));
        if (result && timeline != nullptr) {
            reached.pass();
        }
    }
    return result && (has_read || always_waits)
               ? take_kernel_failure(operation.root, timeline, regions)
               : std::move(result);
}

/// Data that has reached the host shows that the stream's earlier work is done.
[[gnu::noinline]] Result<> submit_download(Operation& operation, std::span<const Region> regions,
                                           FunctionRef<Result<>(Operation&)> enqueue,
                                           Point recorded, bool always_waits) {
    const Checkpoint before = operation.timeline->checkpoint();
    Result<> result = enqueue(operation);
    if (result && operation.is_complete && !operation.uses_host_range) {
        before.pass();
    } else {
        record_queued(operation, regions, recorded);
    }
    return finish(operation, regions, always_waits, true, std::move(result));
}

} // namespace

Result<> submit(const StreamTarget& target, std::span<const Region> regions,
                FunctionRef<Result<>(Operation&)> enqueue, Classifier&& classifier,
                FoundRegions&& found) {
    const bool always_waits = !target.is_blocking &&
                              choice.load(std::memory_order_relaxed) != Choice::off &&
                              FERROCU_TRY(is_synchronous());
    drain(Drain::if_due);
    FERROCU_TRY(check_alive(regions));
    ContextRef of_memory;
    if (target.context == nullptr) {
        of_memory = FERROCU_TRY(context_of(deciding_region(regions), classifier));
    }
    ContextRecord& entered = of_memory ? *of_memory->root : *target.context;
    // Nearly always it is current already, and then there is no scope to make and to drop.
    std::optional<ContextScope> scope;
    if (target.stream_id || !is_still_current(entered)) {
        scope.emplace(FERROCU_TRY(of_memory ? ContextScope::enter(entered, CaptureMode::unchanged)
                                            : target.enter()));
    }
    Timeline* timeline = target.timeline;
    Operation operation{*entered.root,    target.stream, target.is_blocking,
                        target.host_rule, classifier,    timeline};

    // The legacy calls keep to the driver's rules, which order nothing between streams.
    if (timeline != nullptr || target.host_rule == HostRule::finished) {
        for (const Region& region : regions) {
            if (region.block == nullptr && region.bytes != 0) {
                found.add_overlaps(region);
            }
        }
        regions = found.with(regions);
    }

    if (target.is_blocking) {
        operation.known_captured = false;
        FERROCU_TRY(order_blocking(operation, regions));
    }
    if (timeline == nullptr) {
        return finish(operation, regions, always_waits, target.is_blocking, enqueue(operation));
    }
    const bool is_captured =
        timeline->may_be_captured() && FERROCU_TRY(is_capturing(target.stream));
    operation.known_captured = is_captured;
    if (is_captured) [[unlikely]] {
        return submit_captured(target, operation, regions, enqueue);
    }
    const Point recorded = timeline->is_lazy() ? timeline->now() : 0;
    if (recorded == 0 || !is_repeated(*timeline, regions, recorded)) {
        FERROCU_TRY(order_queued(target, operation, regions, recorded));
    }
    if (target.host_rule == HostRule::finished && touches_host_range(regions, Access::write)) {
        return submit_download(operation, regions, enqueue, recorded, always_waits);
    }
    Result<> result = enqueue(operation);
    // Also after a failure, which may have come with part of the work queued.
    record_queued(operation, regions, recorded);
    if (always_waits || operation.uses_host_range) {
        result = finish(operation, regions, always_waits, false, std::move(result));
    }
    return result;
}

Result<> take_failure(const Timeline& timeline) {
    return timeline.context()->failures.take(
        [&](const FailureOrigin& origin) { return timeline.is_origin(origin.serial); });
}

Result<ContextScope> StreamTarget::enter(CaptureMode mode) const {
    auto scope = ContextScope::enter(*context, mode);
    if (scope && stream_id &&
        FERROCU_TRY(read_stream_id(stream)).value_or(*stream_id) != *stream_id) {
        return fail(ErrorKind::expired, "use a borrowed stream",
                    "its handle now means another stream");
    }
    return scope;
}

Result<std::optional<unsigned long long>> read_stream_id(CUstream stream) {
    if (FERROCU_TRY(is_capturing(stream))) {
        return std::nullopt;
    }
    unsigned long long id = 0;
    FERROCU_TRY(api().stream_get_id(stream, &id));
    return id;
}

Result<> synchronize_after(CUstream stream, Result<> work) {
    const RelaxedCaptureScope relaxed;
    const CUresult code = api().stream_synchronize.raw(stream);
    if (code != CUDA_SUCCESS) [[unlikely]] {
        // The caller is about to reuse its host memory, so the wait is tried again.
        call_with_retry(api().stream_synchronize, stream);
        return work ? fail(code, "wait for the GPU") : std::move(work);
    }
    return work;
}

void choose_synchronous(std::optional<bool> on) noexcept {
    choice = !on ? Choice::unread : *on ? Choice::on : Choice::off;
}

Result<bool> switch_setting(const char* name) {
    const std::string text = setting(name);
    if (const std::optional<bool> on = text.empty() ? false : parse_switch(text)) {
        return *on;
    }
    return fail(ErrorKind::invalid_setting, concat("read ", name),
                quote(text) + R"( is not "on" or "off")");
}

Result<bool> is_synchronous() {
    const Choice now = choice.load(std::memory_order_relaxed);
    return now != Choice::unread ? Result<bool>(now == Choice::on) : read_setting();
}

} // namespace ferrocu::detail
