#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking.caches;
import ferrocu.context.detail;

namespace ferrocu {

using namespace detail;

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
    return
        [&](const CudaError& error) { return error.during(concat("open GPU ", device.ordinal())); };
}

} // namespace

Result<Context> detail::ContextAccess::keep_open(ContextRecord& record) {
    auto kept = record.kept(Kept::context);
    if (!kept) {
        kept = record.keep(Kept::context, FERROCU_TRY(record.open_with_slots()));
    }
    return Context(std::static_pointer_cast<ContextRecord>(kept));
}

Result<Context> Context::primary(const Device& device) {
    FERROCU_TRY(driver::load());
    const auto retained = FERROCU_TRY(open_primary(device).map_error(opening(device)));
    return Context(FERROCU_TRY(retained->open_with_slots()));
}

Result<Context> Context::create(const Device& device, ContextOptions options) {
    FERROCU_TRY(driver::load());
    const RelaxedCaptureScope relaxed;
    CUcontext handle = nullptr;
    const auto open = [&] {
        return api().ctx_create(&handle, nullptr, 0,
                                flags_for(options.scheduling) | CU_CTX_MAP_HOST, device.native());
    };
    FERROCU_TRY(retry_when_full(open, &device).map_error(opening(device)));
    // The driver made it current.
    call_with_retry(api().ctx_pop_current, nullptr);
    auto context = borrow(handle);
    if (context) {
        context->record_->is_owned = true;
        load_built_ins(*context->record_);
    } else {
        call_with_retry(api().ctx_destroy, handle);
    }
    return context.map_error(opening(device));
}

Result<Context> Context::borrow(CUcontext handle) {
    return Context(FERROCU_TRY(FERROCU_TRY(identify(handle))->open_with_slots()));
}

Result<Context> Context::adopt(CUcontext handle) {
    auto context = FERROCU_TRY(borrow(handle));
    ContextRecord& record = *context.record_;
    if (record.is_primary || record.green != nullptr) {
        return fail(ErrorKind::invalid_argument, "adopt a context",
                    "it is a primary or a green one; use Context::borrow");
    }
    if (record.handover_order != 0 || record.is_owned.exchange(true)) {
        return fail(ErrorKind::invalid_argument, "adopt a context", "it is ferrocu's already");
    }
    return context;
}

Result<CUcontext> Context::release() {
    const auto caches = LiveObjects<MemoryCache>::find(
        [&](const MemoryCache& each) { return &*each.context == record_.get(); });
    if (record_->green != nullptr || !record_->is_owned.exchange(false)) {
        return fail(ErrorKind::invalid_argument, "release a context",
                    "it is borrowed, a primary context or a partition");
    }
    for (const auto& cache : caches) {
        cache->is_in_borrowed_context = true;
    }
    return native();
}

Result<Context> Context::current() {
    return borrow(FERROCU_TRY(identify(CU_STREAM_LEGACY))->handle);
}

Device Context::device() const noexcept {
    return record_->device;
}

CUcontext Context::native() const noexcept {
    return record_->handle;
}

CUgreenCtx Context::native_partition() const noexcept {
    return record_->green;
}

unsigned Context::sm_count() const noexcept {
    return record_->sm_count;
}

Result<PriorityRange> Context::priority_range() const {
    const auto scope = FERROCU_TRY(record_->enter());
    PriorityRange range;
    FERROCU_TRY(api().ctx_get_stream_priority_range(&range.least_urgent, &range.most_urgent));
    return range;
}

Result<ContextGuard> Context::enter() const {
    auto scope = FERROCU_TRY(ContextScope::enter(*record_, CaptureMode::unchanged));
    return ContextGuard(
        std::make_shared<std::pair<ContextRef, ContextScope>>(record_->ref(), std::move(scope)));
}

Result<> Context::synchronize() const {
    FERROCU_TRY(Timeline::synchronize_all(*record_));
    drain(Drain::on_request);
    return record_->root->failures.take([](const FailureOrigin&) { return true; });
}

} // namespace ferrocu
