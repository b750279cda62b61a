module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.context;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.device;

extern "C++" namespace ferrocu {

using detail::api;
using detail::ContextAccess;
using detail::Core;

namespace {

unsigned flags_for(Scheduling scheduling) {
    switch (scheduling) {
    case Scheduling::spin: return CU_CTX_SCHED_SPIN;
    case Scheduling::yield: return CU_CTX_SCHED_YIELD;
    case Scheduling::sleep: return CU_CTX_SCHED_BLOCKING_SYNC;
    case Scheduling::automatic: break;
    }
    return CU_CTX_SCHED_AUTO;
}

auto opening(const Device& device) {
    return [&](const CudaError& error) {
        return error.during(detail::concat("open GPU ", device.ordinal()));
    };
}

} // namespace

Result<Context> ContextAccess::open(CUcontext handle, Core::Hold hold) {
    Identity& identity = *FERROCU_TRY(identify(handle));
    static std::recursive_mutex mutex;
    static auto& states = *new std::map<const Identity*, std::weak_ptr<ContextState>>;
    const std::scoped_lock lock(mutex);
    std::weak_ptr<ContextState>& known = states[&identity];
    if (auto state = known.lock()) {
        return Context(std::move(state));
    }
    auto state = std::make_shared<ContextState>();
    state->sm_count = identity.device.properties().sm_count;
    if (identity.green != nullptr) {
        CUdevResource sms{};
        FERROCU_TRY(
            api().green_ctx_get_dev_resource(identity.green, &sms, CU_DEV_RESOURCE_TYPE_SM));
        state->sm_count = sms.sm.smCount;
        state->parent = FERROCU_TRY(open(identity.root->handle, Core::Hold::borrowed)).state_;
    }
    // Last, because from here on dropping the state would destroy the context.
    state->core = FERROCU_TRY(Core::open(identity, hold));
    known = state;
    return Context(std::move(state));
}

Result<Context> Context::primary(const Device& device) {
    FERROCU_TRY(driver::load());
    const detail::Relaxed relaxed;
    CUcontext handle = nullptr;
    FERROCU_TRY(
        api().device_primary_ctx_retain(&handle, device.native()).map_error(opening(device)));
    // The hold takes a reference of its own.
    const auto let_go =
        gsl::finally([&] { detail::insist(api().device_primary_ctx_release, device.native()); });
    auto context = FERROCU_TRY(borrow(handle).map_error(opening(device)));
    detail::core_of(context)->claim();
    return context;
}

Result<Context> Context::create(const Device& device, ContextOptions options) {
    FERROCU_TRY(driver::load());
    const detail::Relaxed relaxed;
    CUcontext handle = nullptr;
    FERROCU_TRY(api()
                    .ctx_create(&handle, nullptr, 0,
                                flags_for(options.scheduling) | CU_CTX_MAP_HOST, device.native())
                    .map_error(opening(device)));
    // The driver made it current.
    detail::insist(api().ctx_pop_current, nullptr);
    auto context = ContextAccess::open(handle, Core::Hold::created);
    if (!context) {
        detail::insist(api().ctx_destroy, handle);
    }
    return context.map_error(opening(device));
}

Result<Context> Context::borrow(CUcontext handle) {
    return ContextAccess::open(handle, Core::Hold::borrowed);
}

Result<Context> Context::current() {
    return borrow(FERROCU_TRY(detail::identify(CU_STREAM_LEGACY))->handle);
}

Device Context::device() const noexcept {
    return state_->core->identity().device;
}

CUcontext Context::native() const noexcept {
    return state_->core->identity().handle;
}

CUgreenCtx Context::native_partition() const noexcept {
    return state_->core->identity().green;
}

Result<PriorityRange> Context::priority_range() const {
    const auto entered = FERROCU_TRY(state_->core->enter());
    PriorityRange range;
    FERROCU_TRY(api().ctx_get_stream_priority_range(&range.least_urgent, &range.most_urgent));
    return range;
}

Result<ContextGuard> Context::enter() const {
    return ContextGuard(state_->core,
                        FERROCU_TRY(detail::Entered::enter(state_->core->identity())));
}

Result<> Context::synchronize() const {
    detail::Identity& identity = state_->core->identity();
    const auto operation = [&] { return detail::concat("wait for GPU ", device().ordinal()); };
    {
        const auto root = FERROCU_TRY(state_->core->enter());
        // The driver would refuse too, but it would ruin the capture as it did.
        if (detail::Timeline::any_capturing(identity.root)) {
            return fail(ErrorKind::capture, operation(), "one of its streams is being captured");
        }
        const auto entered = FERROCU_TRY(detail::Entered::enter(identity));
        const detail::Relaxed relaxed;
        if (const CUresult code = api().ctx_synchronize.raw(); code != CUDA_SUCCESS) {
            return fail(code, operation());
        }
    }
    detail::drain(detail::Drain::now);
    return identity.take_kept();
}

} // namespace ferrocu
