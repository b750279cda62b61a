// Work and memory on the driver's own terms, for callers that also use it directly.
module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.capi;

import ferrocu.std;
import ferrocu;
import ferrocu.driver;

extern "C++" namespace ferrocu::capi {

using detail::api;

Result<Place> enter(const Queue& queue) {
    CUstream stream = queue.stream != nullptr ? *queue.stream : CU_STREAM_LEGACY;
    const bool is_default = detail::is_special(stream);
    detail::Identity* context =
        queue.context ? FERROCU_TRY(detail::identify(*queue.context)) : nullptr;
    // The driver accepts a stream of any context, but our events and kernels must be in its own.
    if (!is_default || context == nullptr) {
        context = FERROCU_TRY(is_default ? detail::implied_context() : detail::identify(stream));
    }
    // A green context may be current on another thread, and only its default stream needs it.
    return Place{context, stream,
                 FERROCU_TRY(detail::Entered::enter(is_default ? *context : *context->root))};
}

Result<> run(const Queue& queue, const std::function<Result<>(const detail::Lane&)>& work,
             detail::Ending ending) {
    const Place place = FERROCU_TRY(enter(queue));
    return queue.stream != nullptr ? work({*place.context->root, place.stream})
                                   : detail::blocking(*place.context->root, work, ending);
}

Result<> transfer(const Queue& queue, const void* from, MemoryKind from_kind, void* to,
                  MemoryKind to_kind, std::uint64_t bytes) {
    if (bytes == 0) {
        return {};
    }
    FERROCU_TRY(require(from, "the source"));
    FERROCU_TRY(require(to, "the destination"));
    FERROCU_TRY(detail::size_in_bytes(bytes, 1));
    // The driver takes so short an upload at once, and all else that we do is to explain a refusal.
    if (CUcontext current = nullptr;
        from_kind == MemoryKind::pageable && bytes <= detail::largest_inline_upload &&
        queue.stream != nullptr && queue.context && driver::load() && detail::staging_threads() &&
        api().ctx_get_current.raw(&current) == CUDA_SUCCESS && current == *queue.context &&
        api().memcpy_htod_async.raw(address_of(to), from, bytes, *queue.stream) == CUDA_SUCCESS) {
        return {};
    }
    const detail::Region source{address_of(from), bytes, nullptr, 0, from_kind};
    const detail::Region target{address_of(to), bytes, nullptr, 0, to_kind};
    const auto work = [&](const detail::Lane& lane) {
        return detail::route(lane, source, target, detail::HostRule::driver)
            .map_error([&](const CudaError& error) {
                return detail::describe_copy(error, source, target);
            });
    };
    return run(queue, work, detail::ending_of(target));
}

Result<void*> allocate_plain(const Context& context, MemoryKind kind, std::size_t bytes) {
    auto& source =
        detail::source_in(context, kind == MemoryKind::device ? detail::Slot::plain_memory
                                                              : detail::standard_slot(kind));
    void* pointer = nullptr;
    FERROCU_TRY(detail::with_room(source, bytes, [&]() -> Result<> {
        if (kind != MemoryKind::pinned) {
            pointer = reinterpret_cast<void*>(
                FERROCU_TRY(detail::allocate_raw(source.core, kind, bytes)).address);
            return {};
        }
        // The library's quicker way registers pages of its own, which cuMemFreeHost would refuse.
        const auto entered = FERROCU_TRY(source.core->enter());
        const detail::Relaxed relaxed;
        return api().mem_host_alloc(&pointer, bytes,
                                    CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    }));
    return pointer;
}

Result<> free_plain(void* pointer, MemoryKind kind) {
    // A global's destructor may come after the driver has gone, and taken the memory with it.
    if (pointer == nullptr || (detail::should_leak() && !detail::is_forked_child())) {
        return {};
    }
    const auto core = FERROCU_TRY(detail::core_of({.address = address_of(pointer), .kind = kind}));
    const auto entered = FERROCU_TRY(core->enter());
    const detail::Relaxed relaxed;
    const CUresult code = kind == MemoryKind::pinned ? api().mem_free_host.raw(pointer)
                                                     : api().mem_free.raw(address_of(pointer));
    if (code != CUDA_SUCCESS) {
        return fail(code, detail::concat("free ", detail::name_of(kind), " memory at ",
                                         detail::format_address(address_of(pointer))));
    }
    return {};
}

} // namespace ferrocu::capi
