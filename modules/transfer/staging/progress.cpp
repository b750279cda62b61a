#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking;
import ferrocu.transfer.progress;
import ferrocu.transfer;

namespace ferrocu::detail {

Result<> Progress::start() {
    *this = {};
    for (Mark& each : marks_) {
        FERROCU_TRY(api().event_create(&each.event, CU_EVENT_DISABLE_TIMING));
    }
    return {};
}

void Progress::set_all_finished() noexcept {
    landed_ = queued_;
    oldest_ = pending_ = 0;
}

Result<> Progress::poll() {
    while (pending_ != 0 && FERROCU_TRY(is_done(api().event_query.raw(mark(0).event)))) {
        landed_ = mark(0).position;
        ++oldest_;
        if (--pending_ == 0) {
            set_all_finished();
        }
    }
    return {};
}

bool Progress::is_idle() noexcept {
    if (pending_ != 0) {
        const auto ask = [&] { return api().event_query.raw(mark(pending_ - 1).event); };
        CUresult code = ask();
        // A query that fails gets a second try, since a busy ring makes the caller pin another.
        code = code == CUDA_SUCCESS || code == CUDA_ERROR_NOT_READY ? code : ask();
        // When a green context is destroyed, its streams have no work left.
        if (code == CUDA_SUCCESS || code == CUDA_ERROR_CONTEXT_IS_DESTROYED) {
            set_all_finished();
        }
    }
    return pending_ == 0;
}

Result<> Progress::advance(CUstream stream, std::size_t position, std::size_t spacing) {
    queued_ = position;
    const bool moves_newest =
        pending_ == marks_.size() ||
        (pending_ >= 2 && mark(pending_ - 1).position - mark(pending_ - 2).position < spacing);
    const std::size_t index = pending_ - (moves_newest ? 1 : 0);
    if (api().event_record.raw(mark(index).event, stream) == CUDA_SUCCESS) [[likely]] {
        mark(index).position = position;
        pending_ = index + 1;
        return {};
    }
    // With no mark to ask later, the only safe course is to wait now.
    auto finished = synchronize_after(stream, {});
    set_all_finished();
    return finished;
}

void Progress::skip_to(std::size_t position, std::size_t in_use) noexcept {
    queued_ = position;
    landed_ = position - in_use;
    if (pending_ == 0) {
        set_all_finished();
        return;
    }
    oldest_ += std::exchange(pending_, 1) - 1;
    mark(0).position = position;
}

void Progress::destroy_events() noexcept {
    for (Mark& each : marks_) {
        if (each.event != nullptr) {
            call_with_retry(api().event_destroy, std::exchange(each.event, nullptr));
        }
    }
}

} // namespace ferrocu::detail
