#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

enum class Choice : std::uint8_t { unread, off, on };
std::atomic<Choice> choice = Choice::unread;

[[gnu::noinline]] Result<bool> read_setting() {
    const std::string text = setting("FERROCU_SYNC");
    const std::optional<bool> on = text.empty() ? false : parse_switch(text);
    if (!on) {
        return fail(ErrorKind::invalid_setting, "read FERROCU_SYNC",
                    quote(text) + R"( is not "on" or "off")");
    }
    // A choice that the program made meanwhile stands.
    Choice unread = Choice::unread;
    choice.compare_exchange_strong(unread, *on ? Choice::on : Choice::off);
    return *on;
}

/// The region whose context a call with no stream works in: the first in GPU memory, if any is.
const Region& deciding_region(std::span<const Region> regions) noexcept {
    const auto rank = [](const Region& region) {
        return std::min(region.kind, MemoryKind::device);
    };
    return *std::max_element(regions.begin(), regions.end(),
                             [&](const Region& a, const Region& b) { return rank(a) < rank(b); });
}

Result<> before_use(const StreamTarget& target, const ContextRecord& root, Block& block) {
    // The target's own context was checked on entry. The buffer's is checked too, since the driver
    // reuses a destroyed context's addresses.
    const ContextRecord* owner = block.owner->context->root;
    if (owner != &root && !owner->is_alive()) [[unlikely]] {
        return fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "use a buffer");
    }
    return target.timeline != nullptr ? order_after_earlier_buffer(*target.timeline, block)
                                      : wait_for_uses(block);
}

bool must_wait(const Operation& operation, bool has_succeeded) noexcept {
    if (operation.is_blocking) {
        return operation.uses_host_range || !operation.is_complete || !has_succeeded;
    }
    return operation.uses_host_range && operation.host_rule == HostRule::finished;
}

} // namespace

Result<> submit(const StreamTarget& target, std::span<const Region> regions,
                FunctionRef<Result<>(Operation&)> enqueue, Classifier&& classifier) {
    const bool always_waits = !target.is_blocking && FERROCU_TRY(is_synchronous());
    drain(Drain::if_due);
    FERROCU_TRY(check_alive(regions));
    ContextRef of_memory;
    if (target.context == nullptr) {
        of_memory = FERROCU_TRY(context_of(deciding_region(regions), classifier));
    }
    const auto scope = FERROCU_TRY(
        of_memory ? ContextScope::enter(*of_memory->root, CaptureMode::unchanged) : target.enter());
    Operation operation{of_memory ? *of_memory->root : *target.context->root, target.stream,
                        target.is_blocking, target.host_rule, classifier};

    for (const Region& region : regions) {
        if (region.block != nullptr) {
            FERROCU_TRY(before_use(target, operation.root, *region.block));
        }
    }
    if (target.is_blocking) {
        FERROCU_TRY(refuse_capture(target.stream, "use the default stream",
                                   "it would join a capture; pass a stream"));
    }

    Result<> result = enqueue(operation);

    // Also after a failure, which may have come with part of the work queued.
    if (target.timeline != nullptr) {
        record_use(*target.timeline, regions);
    }
    if (must_wait(operation, result.has_value()) ||
        (always_waits && result && !FERROCU_TRY(operation.is_captured()))) {
        return synchronize_after(target.stream, std::move(result));
    }
    return result;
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

Result<bool> is_synchronous() {
    const Choice now = choice.load(std::memory_order_relaxed);
    return now != Choice::unread ? Result<bool>(now == Choice::on) : read_setting();
}

} // namespace ferrocu::detail
