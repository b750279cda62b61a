#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking.caches;
import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

Result<bool> is_primary_active(CUdevice device) {
    unsigned flags = 0;
    int active = 0;
    FERROCU_TRY(api().device_primary_ctx_get_state(device, &flags, &active));
    return active != 0;
}

/// The device's primary context, or null if it is not open. Opening one would cost memory.
Result<CUcontext> active_primary(CUdevice device) {
    CUcontext primary = nullptr;
    if (FERROCU_TRY(is_primary_active(device))) {
        FERROCU_TRY(api().device_primary_ctx_retain(&primary, device));
        call_with_retry(api().device_primary_ctx_release, device);
    }
    return primary;
}

/// From 12.5 to 12.9 the first cuStreamGetCtx refuses a green context's stream.
Result<> get_stream_context(CUstream stream, CUcontext& context) {
    if (!api().stream_get_contexts.is_available()) {
        return api().stream_get_ctx(stream, &context);
    }
    CUgreenCtx green = nullptr;
    FERROCU_TRY(api().stream_get_contexts(stream, &context, &green));
    return green != nullptr ? api().ctx_from_green_ctx(&context, green) : Result<>();
}

} // namespace

struct ContextTable {
    /// Recursive because a green context is identified after its primary.
    std::recursive_mutex mutex;
    std::map<unsigned long long, std::shared_ptr<ContextRecord>> by_id;
    std::size_t next_prune = 0;

    Result<ContextRecord*> find_or_add(CUcontext handle, unsigned long long id) {
        const std::scoped_lock lock(mutex);
        if (const auto known = by_id.find(id); known != by_id.end()) {
            return known->second.get();
        }
        const auto added = FERROCU_TRY(discover(handle, id));
        if (by_id.size() >= next_prune) {
            prune();
            next_prune = 2 * by_id.size();
        }
        by_id[id] = added;
        return added.get();
    }

    /// Other code ends contexts without telling us, so the table is checked whenever it has
    /// doubled.
    void prune() {
        // A primary context that was reset keeps its handle, and only the record has its GPU.
        std::map<int, unsigned long long> latest_primary;
        for (const auto& [id, record] : by_id) {
            if (record->is_primary) {
                latest_primary[record->device.ordinal()] = id;
            }
        }
        std::erase_if(by_id, [&](const auto& entry) {
            ContextRecord& record = *entry.second;
            return latest_primary[record.device.ordinal()] != record.id && !record.has_kept() &&
                   !record.is_alive();
        });
    }

    static Result<std::shared_ptr<ContextRecord>> discover(CUcontext handle,
                                                           unsigned long long id) {
        CUdevice native = 0;
        CUgreenCtx green = nullptr;
        {
            FERROCU_TRY(api().ctx_push_current(handle));
            const auto pop = gsl::finally([] { call_with_retry(api().ctx_pop_current, nullptr); });
            FERROCU_TRY(api().ctx_get_device(&native));
            if (api().stream_get_green_ctx.is_available()) {
                FERROCU_TRY(api().stream_get_green_ctx(CU_STREAM_LEGACY, &green));
            }
        }
        const auto device = FERROCU_TRY(Device::borrow(native));
        auto record = std::make_shared<ContextRecord>(id, handle, device);
        CUcontext primary = FERROCU_TRY(active_primary(native));
        record->is_primary = primary == handle;
        record->sm_count = device.properties().sm_count;
        if (green != nullptr) {
            CUdevResource sms{};
            FERROCU_TRY(api().green_ctx_get_dev_resource(green, &sms, CU_DEV_RESOURCE_TYPE_SM));
            record->green = green;
            record->sm_count = sms.sm.smCount;
            record->root = FERROCU_TRY(identify(primary));
            record->parent_ = record->root->shared_from_this();
        }
        record->reads_pageable_memory =
            FERROCU_TRY(device.attribute(
                CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)) != 0;
        record->has_concurrent_managed =
            FERROCU_TRY(device.attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)) != 0;
        record->shares_pinned_addresses =
            FERROCU_TRY(
                device.attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)) != 0;
        return record;
    }
};

Result<ContextRecord*> identify(CUcontext handle) {
    FERROCU_TRY(driver::load());
    FERROCU_TRY(check_thread());
    if (handle == nullptr) {
        return fail(ErrorKind::invalid_argument, "use a context", "it is null");
    }
    unsigned long long id = 0;
    if (const CUresult code = api().ctx_get_id.raw(handle, &id); code != CUDA_SUCCESS) {
        return fail(code, "use a context");
    }
    // The driver has just shown that the context with this id lives, so its record does too.
    thread_local unsigned long long last_id = 0;
    thread_local ContextRecord* last = nullptr;
    if (last == nullptr || last_id != id) {
        last = FERROCU_TRY(process_wide<ContextTable>().find_or_add(handle, id));
        last_id = id;
    }
    return last;
}

Result<ContextRecord*> identify(CUstream stream) {
    FERROCU_TRY(driver::load());
    FERROCU_TRY(check_thread());
    CUcontext handle = nullptr;
    FERROCU_TRY(is_special(stream) ? api().ctx_get_current(&handle)
                                   : get_stream_context(stream, handle));
    if (handle == nullptr) {
        return fail(ErrorKind::invalid_argument, "use the current context", "this thread has none",
                    CUDA_ERROR_INVALID_CONTEXT);
    }
    return identify(handle);
}

Result<ContextRef> open_primary(const Device& device) {
    FERROCU_TRY(driver::load());
    const RelaxedCaptureScope relaxed;
    const bool was_active = FERROCU_TRY(is_primary_active(device.native()));
    CUcontext handle = nullptr;
    FERROCU_TRY(retry_when_full(
        [&] { return api().device_primary_ctx_retain(&handle, device.native()); }, &device));
    // The first ContextRef retains it again.
    const auto undo =
        gsl::finally([&] { call_with_retry(api().device_primary_ctx_release, device.native()); });
    ContextRef context = FERROCU_TRY(FERROCU_TRY(identify(handle))->open());
    context->is_opened_by_user = true;
    if (!was_active) {
        load_built_ins(*context);
    }
    return context;
}

std::vector<std::shared_ptr<ContextRecord>>
find_contexts(FunctionRef<bool(ContextRecord&)> matches) {
    auto& table = process_wide<ContextTable>();
    const std::scoped_lock lock(table.mutex);
    std::vector<std::shared_ptr<ContextRecord>> found;
    for (const auto& [id, record] : table.by_id) {
        if (matches(*record)) {
            found.push_back(record);
        }
    }
    return found;
}

void drop_kept_of_ended_contexts() {
    for (const auto& ended :
         find_contexts([](auto& each) { return each.has_kept() && !each.is_alive(); })) {
        ended->drop_kept();
    }
}

} // namespace ferrocu::detail
