module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.context;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.device;

extern "C++" namespace ferrocu::detail {
namespace {

thread_local bool in_callback = false;
thread_local Identity* last_identified = nullptr;

[[gnu::cold]] CudaError wrong_thread() {
    if (is_forked_child()) {
        return driver::load().error().during("use the GPU");
    }
    return {ErrorKind::not_permitted, "use the GPU", "a host callback must not call CUDA",
            CUDA_ERROR_NOT_PERMITTED};
}

Result<> check_thread() {
    if (is_forked_child() || in_callback) [[unlikely]] {
        return fail(wrong_thread());
    }
    return {};
}

/// The device's primary context, or null if it is not open. Opening one would cost memory.
Result<CUcontext> open_primary(CUdevice device) {
    unsigned flags = 0;
    int active = 0;
    CUcontext primary = nullptr;
    FERROCU_TRY(api().device_primary_ctx_get_state(device, &flags, &active));
    if (active != 0) {
        FERROCU_TRY(api().device_primary_ctx_retain(&primary, device));
        insist(api().device_primary_ctx_release, device);
    }
    return primary;
}

Result<std::unique_ptr<Identity>> discover(CUcontext handle, unsigned long long id) {
    CUdevice native = 0;
    CUgreenCtx green = nullptr;
    {
        FERROCU_TRY(api().ctx_push_current(handle));
        const auto pop = gsl::finally([] { insist(api().ctx_pop_current, nullptr); });
        FERROCU_TRY(api().ctx_get_device(&native));
        if (api().stream_get_green_ctx.is_available()) {
            FERROCU_TRY(api().stream_get_green_ctx(CU_STREAM_LEGACY, &green));
        }
    }
    const auto device = FERROCU_TRY(Device::borrow(native));
    std::unique_ptr<Identity> identity(new Identity{id, handle, device, green});
    CUcontext primary = FERROCU_TRY(open_primary(native));
    identity->is_primary = primary == handle;
    if (green != nullptr) {
        identity->root = FERROCU_TRY(identify(primary));
    }
    identity->reads_pageable_memory =
        FERROCU_TRY(device.attribute(
            CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)) != 0;
    return identity;
}

} // namespace

bool Identity::is_alive() const noexcept {
    if (has_ended.load(std::memory_order_relaxed)) [[unlikely]] {
        return false;
    }
    unsigned long long now = 0;
    const CUresult code = api().ctx_get_id.raw(handle, &now);
    // Any other failure says nothing about the context.
    if (code == CUDA_SUCCESS
            ? now == id
            : code != CUDA_ERROR_CONTEXT_IS_DESTROYED && code != CUDA_ERROR_INVALID_CONTEXT &&
                  code != CUDA_ERROR_DEINITIALIZED) [[likely]] {
        return true;
    }
    has_ended = true;
    return false;
}

Result<> Identity::destroy() {
    FERROCU_TRY(green != nullptr ? api().green_ctx_destroy(green) : api().ctx_destroy(handle));
    has_ended = true;
    return {};
}

void Identity::prepare_to_end() noexcept {
    if (const auto run = tidy.load(); run != nullptr && !was_tidied.exchange(true)) {
        if (const auto entered = Entered::enter(*this)) {
            run(*this);
        }
    }
}

void Identity::keep(const CudaError& error) noexcept {
    const std::scoped_lock lock(root->kept_mutex);
    if (!root->kept) {
        root->kept = error;
    }
}

Result<> Identity::take_kept() {
    const std::scoped_lock lock(root->kept_mutex);
    if (auto error = std::exchange(root->kept, std::nullopt)) {
        return fail(std::move(*error));
    }
    return {};
}

Result<Identity*> identify(CUcontext handle) {
    FERROCU_TRY(driver::load());
    FERROCU_TRY(check_thread());
    if (handle == nullptr) {
        return fail(ErrorKind::invalid_argument, "use a context", "it is null");
    }
    unsigned long long id = 0;
    if (const CUresult code = api().ctx_get_id.raw(handle, &id); code != CUDA_SUCCESS) {
        return fail(code, "use a context");
    }
    if (last_identified != nullptr && last_identified->id == id) {
        return last_identified;
    }
    // Recursive because a green context is identified after its primary.
    static std::recursive_mutex mutex;
    static auto& known = *new std::map<unsigned long long, std::unique_ptr<Identity>>;
    const std::scoped_lock lock(mutex);
    if (!known.contains(id)) {
        known.emplace(id, FERROCU_TRY(discover(handle, id)));
    }
    last_identified = known[id].get();
    return last_identified;
}

Result<Identity*> identify(CUstream stream) {
    FERROCU_TRY(driver::load());
    FERROCU_TRY(check_thread());
    CUcontext handle = nullptr;
    FERROCU_TRY(is_special(stream) ? api().ctx_get_current(&handle)
                                   : api().stream_get_ctx(stream, &handle));
    if (handle == nullptr) {
        return fail(ErrorKind::invalid_argument, "use the current context", "this thread has none",
                    CUDA_ERROR_INVALID_CONTEXT);
    }
    return identify(handle);
}

Result<Entered> Entered::enter(Identity& context) {
    FERROCU_TRY(check_thread());
    // One call can show both that the context is alive and that it is current, as it was last time.
    thread_local const Identity* found_current = nullptr;
    if (unsigned long long id = 0; found_current == &context &&
                                   api().ctx_get_id.raw(nullptr, &id) == CUDA_SUCCESS &&
                                   id == context.id) {
        return Entered();
    }
    // A reset keeps the handle, so the driver itself would run this in the new context.
    if (!context.is_alive()) [[unlikely]] {
        return fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, concat("use GPU ", context.device.ordinal()));
    }
    CUcontext current = nullptr;
    FERROCU_TRY(api().ctx_get_current(&current));
    found_current = current == context.handle ? &context : nullptr;
    Entered entered;
    if (current != context.handle) {
        if (context.green != nullptr) {
            entered.turn_ = std::unique_lock(context.exclusive);
        }
        FERROCU_TRY(api().ctx_push_current(context.handle));
        entered.pushed_ = true;
    }
    return entered;
}

void Entered::pop() noexcept {
    if (!is_forked_child()) {
        insist(api().ctx_pop_current, nullptr);
    }
}

Relaxed::Relaxed() noexcept
    : exchanged_(api().thread_exchange_stream_capture_mode.raw(&mode_) == CUDA_SUCCESS) {}

Relaxed::~Relaxed() {
    if (exchanged_) {
        insist(api().thread_exchange_stream_capture_mode, &mode_);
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

std::optional<std::uint64_t> capture_of(CUstream stream) noexcept {
    auto status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    insist(api().stream_get_capture_info, stream, &status, &id, nullptr, nullptr, nullptr);
    return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? std::optional(id) : std::nullopt;
}

Result<bool> is_done(CUresult code) {
    if (code != CUDA_SUCCESS && code != CUDA_ERROR_NOT_READY) {
        return fail(code, "wait for the GPU");
    }
    return code == CUDA_SUCCESS;
}

void set_in_callback(bool inside) noexcept {
    in_callback = inside;
}

bool may_call_driver() noexcept {
    CUcontext current = nullptr;
    return !in_callback && api().ctx_get_current.raw(&current) != CUDA_ERROR_NOT_PERMITTED;
}

} // namespace ferrocu::detail
