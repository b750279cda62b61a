#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

/// Together, since each thread-local variable of a shared library costs a call to find.
struct ThreadState {
    bool in_callback = false;
    const ContextRecord* found_current = nullptr;
};
thread_local ThreadState this_thread_state;

[[gnu::cold]] CudaError wrong_thread() {
    if (is_forked_child()) {
        return driver::load().error().during("use the GPU");
    }
    return {ErrorKind::not_permitted, "use the GPU", "a host callback must not call CUDA",
            CUDA_ERROR_NOT_PERMITTED};
}

} // namespace

Result<> check_thread() {
    if (is_forked_child() || this_thread_state.in_callback) [[unlikely]] {
        return fail(wrong_thread());
    }
    return {};
}

bool is_still_current(const ContextRecord& context) noexcept {
    const ThreadState& state = this_thread_state;
    unsigned long long id = 0;
    // One call shows both that it is current and that it is alive.
    return state.found_current == &context && !state.in_callback && !is_forked_child() &&
           api().ctx_get_id.raw(nullptr, &id) == CUDA_SUCCESS && id == context.id;
}

Result<ContextScope> ContextScope::enter(ContextRecord& context, CaptureMode mode) {
    FERROCU_TRY(check_thread());
    ContextScope scope;
    FERROCU_TRY(scope.make_current(context));
    if (mode == CaptureMode::relaxed) {
        scope.relaxed_.emplace();
    }
    return scope;
}

Result<> ContextScope::make_current(ContextRecord& context) {
    if (is_still_current(context)) {
        return {};
    }
    // A reset keeps the handle, so the driver itself would run this in the new context.
    if (!context.is_alive()) [[unlikely]] {
        return fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, concat("use GPU ", context.device.ordinal()));
    }
    CUcontext current = nullptr;
    FERROCU_TRY(api().ctx_get_current(&current));
    this_thread_state.found_current = current == context.handle ? &context : nullptr;
    if (current != context.handle) {
        if (context.green != nullptr) {
            green_lock_ = std::unique_lock(context.current_mutex);
        }
        FERROCU_TRY(api().ctx_push_current(context.handle));
        pushed_ = true;
    }
    return {};
}

void ContextScope::pop() noexcept {
    if (!is_forked_child()) {
        call_with_retry(api().ctx_pop_current, nullptr);
    }
}

RelaxedCaptureScope::RelaxedCaptureScope() noexcept
    : exchanged_(api().thread_exchange_stream_capture_mode.raw(&mode_) == CUDA_SUCCESS) {}

RelaxedCaptureScope::~RelaxedCaptureScope() {
    if (exchanged_) {
        call_with_retry(api().thread_exchange_stream_capture_mode, &mode_);
    }
}

Result<bool> is_capturing(CUstream stream) {
    auto status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUresult code = api().stream_is_capturing.raw(stream, &status);
    if (code != CUDA_SUCCESS && code != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) [[unlikely]] {
        return fail(code, "use a stream");
    }
    return code != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

Result<> refuse_capture(CUstream stream, const char* operation, const char* cause) {
    if (FERROCU_TRY(is_capturing(stream))) [[unlikely]] {
        return fail(ErrorKind::capture, operation, cause);
    }
    return {};
}

std::optional<std::uint64_t> capture_of(CUstream stream) noexcept {
    auto status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    call_with_retry(api().stream_get_capture_info, stream, &status, &id, nullptr, nullptr, nullptr);
    return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? std::optional(id) : std::nullopt;
}

Result<bool> is_done(CUresult code) {
    if (code != CUDA_SUCCESS && code != CUDA_ERROR_NOT_READY) {
        return fail(code, "wait for the GPU");
    }
    return code == CUDA_SUCCESS;
}

void set_in_callback(bool inside) noexcept {
    this_thread_state.in_callback = inside;
}

bool may_call_driver() noexcept {
    CUcontext current = nullptr;
    return !this_thread_state.in_callback &&
           api().ctx_get_current.raw(&current) != CUDA_ERROR_NOT_PERMITTED;
}

} // namespace ferrocu::detail
