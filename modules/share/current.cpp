#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.context.detail;
import ferrocu.share;
import ferrocu.share.detail;

namespace ferrocu {

using namespace detail;

namespace {

Result<CUcontext> current_handle() {
    FERROCU_TRY(driver::load());
    CUcontext handle = nullptr;
    FERROCU_TRY(api().ctx_get_current(&handle));
    return handle;
}

Result<Context> primary_of(const Device& device) {
    return kept_primary(device).map_error([&](const CudaError& error) {
        return error.during(concat("make GPU ", device.ordinal(), " current"));
    });
}

} // namespace

Result<Context> detail::kept_primary(const Device& device) {
    FERROCU_TRY(driver::load());
    // Retaining it again would cost several times as much as finding it.
    const auto kept = find_contexts([&](ContextRecord& each) {
        return each.is_primary && each.device == device && each.kept(Kept::context) &&
               each.is_alive();
    });
    if (!kept.empty()) {
        return ContextAccess::keep_open(*kept.front());
    }
    const auto opened = FERROCU_TRY(Context::primary(device));
    return ContextAccess::keep_open(record_of(opened));
}

Result<bool> detail::is_primary_open(const Device& device) {
    unsigned flags = 0;
    int is_active = 0;
    FERROCU_TRY(api().device_primary_ctx_get_state(device.native(), &flags, &is_active));
    return is_active != 0;
}

Result<ContextRecord*> detail::implied_context() {
    CUcontext handle = FERROCU_TRY(current_handle());
    Result<ContextRecord*> current = handle != nullptr ? identify(handle) : nullptr;
    const bool is_gone = !current && (current.error().code() == CUDA_ERROR_CONTEXT_IS_DESTROYED ||
                                      current.error().code() == CUDA_ERROR_INVALID_CONTEXT);
    if (handle != nullptr && !is_gone) {
        return current;
    }
    // After a reset the primary context is still current, and the runtime API opens it again.
    const auto primary = FERROCU_TRY(kept_primary(FERROCU_TRY(current_device())));
    return handle == nullptr || handle == primary.native() ? &record_of(primary) : current;
}

Result<Device> current_device() {
    CUcontext handle = FERROCU_TRY(current_handle());
    if (handle == nullptr) {
        return Device::at(0);
    }
    CUdevice native = 0;
    const CUresult code = api().ctx_get_device.raw(&native);
    if (code == CUDA_SUCCESS) {
        return Device::borrow(native);
    }
    // A primary context that was reset cannot answer, but keeps its handle.
    const auto reset =
        find_contexts([&](auto& each) { return each.is_primary && each.handle == handle; });
    return reset.empty() ? Result<Device>(fail(code, "find the current GPU"))
                         : reset.front()->device;
}

Result<> set_current_device(const Device& device) {
    return api().ctx_set_current(FERROCU_TRY(primary_of(device)).native());
}

Result<DeviceGuard> DeviceGuard::enter(const Device& device) {
    // Pushed even if it is current already, so that setting the device cannot reach the one below.
    FERROCU_TRY(api().ctx_push_current(FERROCU_TRY(primary_of(device)).native()));
    return DeviceGuard();
}

DeviceGuard::~DeviceGuard() {
    if (pushed_ && !is_forked_child()) {
        call_with_retry(api().ctx_pop_current, nullptr);
    }
}

} // namespace ferrocu
