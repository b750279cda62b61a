module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.transfer;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.context;
import ferrocu.memory;
import :progress;

extern "C++" namespace ferrocu::detail {

Result<> Progress::start() {
    *this = {};
    for (Mark& each : marks_) {
        FERROCU_TRY(api().event_create(&each.event, CU_EVENT_DISABLE_TIMING));
    }
    return {};
}

void Progress::settle() noexcept {
    landed_ = queued_;
    oldest_ = pending_ = 0;
}

Result<> Progress::poll() {
    while (pending_ != 0 && FERROCU_TRY(is_done(api().event_query.raw(mark(0).event)))) {
        landed_ = mark(0).position;
        ++oldest_;
        if (--pending_ == 0) {
            settle();
        }
    }
    return {};
}

bool Progress::is_idle() noexcept {
    if (pending_ != 0) {
        const auto ask = [&] { return api().event_query.raw(mark(pending_ - 1).event); };
        CUresult code = ask();
        // One refusal should not cost another ring.
        code = code == CUDA_SUCCESS || code == CUDA_ERROR_NOT_READY ? code : ask();
        // A partition takes its streams' work with it when it ends.
        if (code == CUDA_SUCCESS || code == CUDA_ERROR_CONTEXT_IS_DESTROYED) {
            settle();
        }
    }
    return pending_ == 0;
}

Result<> Progress::advance(CUstream stream, std::size_t position) {
    queued_ = position;
    const std::size_t index = std::min(pending_, marks_.size() - 1);
    if (api().event_record.raw(mark(index).event, stream) == CUDA_SUCCESS) [[likely]] {
        mark(index).position = position;
        pending_ = index + 1;
        return {};
    }
    // With no mark to ask later, the only safe course is to wait now.
    auto finished = finish(stream, {});
    settle();
    return finished;
}

void Progress::skip_to(std::size_t position) noexcept {
    queued_ = position;
    if (pending_ == 0) {
        settle();
        return;
    }
    oldest_ += std::exchange(pending_, 1) - 1;
    mark(0).position = position;
}

void Progress::destroy_events() noexcept {
    for (Mark& each : marks_) {
        if (each.event != nullptr) {
            insist(api().event_destroy, std::exchange(each.event, nullptr));
        }
    }
}

} // namespace ferrocu::detail
