#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.memory.raw;
import ferrocu.memory.impl;
import ferrocu.transfer.detail;
import ferrocu.share.detail;
import ferrocu.capi;

namespace ferrocu::capi {

using detail::api;

Result<detail::StreamTarget> untracked_target(const CUstream* stream,
                                              std::optional<CUcontext> context) {
    detail::StreamTarget target{.stream = stream != nullptr ? *stream : CU_STREAM_LEGACY,
                                .is_blocking = stream == nullptr,
                                .host_rule = detail::HostRule::driver};
    if (context) {
        target.context = FERROCU_TRY(detail::identify(*context));
    }
    if (!detail::is_special(target.stream)) {
        // The driver accepts a stream of any context, but our events and kernels must be in its
        // own.
        target.context = FERROCU_TRY(detail::identify(target.stream))->root;
    } else if (!context) {
        target.context = FERROCU_TRY(detail::implied_context());
    }
    if (!context) {
        FERROCU_TRY(leave_current(*target.context));
    }
    return target;
}

Result<> transfer(const CUstream* stream, Pointer from, Pointer to, std::uint64_t bytes,
                  std::optional<CUcontext> context) {
    if (bytes == 0) {
        return {};
    }
    FERROCU_TRY(require(from.value, "the source"));
    FERROCU_TRY(require(to.value, "the destination"));
    FERROCU_TRY(detail::size_in_bytes(bytes, 1));
    return detail::submit_copy(FERROCU_TRY(untracked_target(stream, context)),
                               {address_of(from.value), bytes, nullptr, 0, from.kind},
                               {address_of(to.value), bytes, nullptr, 0, to.kind});
}

Result<void*> allocate_plain(const Context& context, MemoryKind kind, std::size_t bytes) {
    if (kind == MemoryKind::pinned) {
        return detail::allocate_driver_pinned(context, bytes);
    }
    auto& allocator = detail::impl_in(context, detail::slot_for(kind, false));
    void* pointer = nullptr;
    FERROCU_TRY(detail::retry_when_full(allocator, bytes, [&]() -> Result<> {
        pointer = reinterpret_cast<void*>(
            FERROCU_TRY(detail::allocate_raw(allocator.context, kind, bytes)).address);
        return {};
    }));
    return pointer;
}

Result<> free_plain(void* pointer, MemoryKind kind) {
    // A global's destructor may come after the driver has gone, and taken the memory with it.
    if (pointer == nullptr || (detail::should_leak() && !detail::is_forked_child())) {
        return {};
    }
    const auto owner =
        FERROCU_TRY(detail::context_of({.address = address_of(pointer), .kind = kind}));
    const auto scope = FERROCU_TRY(owner->enter());
    const CUresult code = kind == MemoryKind::pinned ? api().mem_free_host.raw(pointer)
                                                     : api().mem_free.raw(address_of(pointer));
    if (code != CUDA_SUCCESS) {
        return fail(code, detail::concat("free ", detail::name_of(kind), " memory at ",
                                         detail::format_address(address_of(pointer))));
    }
    return {};
}

} // namespace ferrocu::capi
