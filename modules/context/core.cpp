module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.context;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.device;

extern "C++" namespace ferrocu::detail {

Result<std::shared_ptr<Core>> Core::open(Identity& identity, Hold hold) {
    std::shared_ptr<Core> parent;
    if (identity.green != nullptr) {
        parent = FERROCU_TRY(open(*identity.root, Hold::borrowed));
    }
    static std::mutex mutex;
    static auto& holds = *new std::map<const Identity*, std::weak_ptr<Core>>;
    const std::scoped_lock lock(mutex);
    std::weak_ptr<Core>& known = holds[&identity];
    if (auto core = known.lock()) {
        return core;
    }
    if (identity.is_primary) {
        CUcontext handle = nullptr;
        FERROCU_TRY(api().device_primary_ctx_retain(&handle, identity.device.native()));
        hold = Hold::retained;
    }
    auto core = std::make_shared<Core>(identity, hold, std::move(parent));
    known = core;
    return core;
}

Core::Core(Identity& identity, Hold hold, std::shared_ptr<Core> parent) noexcept
    : identity_(identity), hold_(hold), parent_(std::move(parent)) {}

Core::~Core() {
    if (hold_ == Hold::borrowed) {
        return;
    }
    if ((hold_ == Hold::created || is_claimed_) && identity_.tidy != nullptr) {
        release({.stalls = Stalls::on_process, .run = [&identity = identity_] {
                     identity.prepare_to_end();
                     return Result<>();
                 }});
    }
    // The driver waits for every context's streams before it destroys one.
    const bool stalls = hold_ == Hold::created && identity_.green == nullptr;
    // A green context is destroyed before its primary is let go, so the release holds the parent.
    release({.stalls = stalls ? Stalls::on_process : Stalls::never,
             .run = [&identity = identity_, hold = hold_, parent = parent_]() -> Result<> {
                 if (hold == Hold::retained) {
                     // Even after a reset, which leaves our reference in place.
                     return api().device_primary_ctx_release(identity.device.native());
                 }
                 return identity.is_alive() ? identity.destroy() : Result<>();
             }});
}

} // namespace ferrocu::detail
