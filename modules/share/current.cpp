module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.share;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.device;
import ferrocu.context;

extern "C++" namespace ferrocu {

using detail::api;

namespace {

struct Primaries {
    std::mutex mutex;
    std::map<int, Context> by_ordinal;

    void clear() { by_ordinal.clear(); }
};

Primaries& primaries() {
    return detail::cleared_at_exit<Primaries>();
}

Result<CUcontext> current_handle() {
    FERROCU_TRY(driver::load());
    CUcontext handle = nullptr;
    FERROCU_TRY(api().ctx_get_current(&handle));
    return handle;
}

Result<Context> context_of(const Device& device) {
    return detail::lasting_primary(device).map_error([&](const CudaError& error) {
        return error.during(detail::concat("make GPU ", device.ordinal(), " current"));
    });
}

} // namespace

Result<Context> detail::lasting_primary(const Device& device) {
    FERROCU_TRY(driver::load());
    const std::scoped_lock lock(primaries().mutex);
    auto& known = primaries().by_ordinal;
    const auto found = known.find(device.ordinal());
    if (found != known.end() && core_of(found->second)->identity().is_alive()) {
        return found->second;
    }
    return known.insert_or_assign(device.ordinal(), FERROCU_TRY(Context::primary(device)))
        .first->second;
}

Result<detail::Identity*> detail::implied_context() {
    CUcontext handle = FERROCU_TRY(current_handle());
    Result<Identity*> current = handle != nullptr ? identify(handle) : nullptr;
    const bool is_gone = !current && (current.error().code() == CUDA_ERROR_CONTEXT_IS_DESTROYED ||
                                      current.error().code() == CUDA_ERROR_INVALID_CONTEXT);
    if (handle != nullptr && !is_gone) {
        return current;
    }
    // After a reset the primary context is still current, and the runtime API opens it again.
    const auto primary = FERROCU_TRY(lasting_primary(FERROCU_TRY(current_device())));
    return handle == nullptr || handle == primary.native() ? &core_of(primary)->identity()
                                                           : current;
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
    const std::scoped_lock lock(primaries().mutex);
    for (const auto& [ordinal, context] : primaries().by_ordinal) {
        if (context.native() == handle) {
            return context.device();
        }
    }
    return fail(code, "find the current GPU");
}

Result<> set_current_device(const Device& device) {
    return api().ctx_set_current(FERROCU_TRY(context_of(device)).native());
}

Result<DeviceGuard> DeviceGuard::enter(const Device& device) {
    // Pushed even if it is current already, so that setting the device cannot reach the one below.
    FERROCU_TRY(api().ctx_push_current(FERROCU_TRY(context_of(device)).native()));
    return DeviceGuard();
}

DeviceGuard::~DeviceGuard() {
    if (pushed_ && !detail::is_forked_child()) {
        detail::insist(api().ctx_pop_current, nullptr);
    }
}

} // namespace ferrocu
