// ferrocu.h: allocating, pinning and exporting memory.
#include <ferrocu.h>
#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.memory.raw;
import ferrocu.memory.impl;
import ferrocu.share.detail;
import ferrocu.capi;

using namespace ferrocu;
using capi::context_for;
using capi::guarded;
using capi::require;
using capi::with_output;
using detail::api;

namespace {

template <class Allocate>
ferrocu_status with_output_buffer(const char* function, std::size_t bytes, void** pointer,
                                  const Allocate& allocate) {
    return with_output(function, pointer, "pointer", [&]() -> Result<void*> {
        if (bytes == 0) {
            return nullptr;
        }
        const auto buffer = FERROCU_TRY(allocate()).into_shared();
        return capi::keep(detail::region_of(*buffer), buffer);
    });
}

} // namespace

ferrocu_status ferrocu_allocate(CUstream stream, size_t bytes, void** pointer) {
    return with_output_buffer(__func__, bytes, pointer, [&] {
        return capi::stream_for(stream).and_then(
            [&](const Stream& home) { return DeviceBuffer<std::byte>::allocate(home, bytes); });
    });
}

ferrocu_status ferrocu_allocate_pinned(CUcontext context, size_t bytes, void** pointer) {
    return with_output_buffer(__func__, bytes, pointer, [&] {
        return context_for(context).and_then(
            [&](const Context& home) { return PinnedBuffer<std::byte>::allocate(home, bytes); });
    });
}

ferrocu_status ferrocu_allocate_rdma(CUcontext context, size_t bytes, void** pointer) {
    return with_output_buffer(__func__, bytes, pointer, [&] {
        return context_for(context).and_then(
            [&](const Context& home) { return detail::allocate_for_rdma(home, bytes); });
    });
}

ferrocu_status ferrocu_note_use(CUstream stream, const void* pointer) {
    return guarded(__func__, [&]() -> Result<> {
        FERROCU_TRY(require(pointer, "pointer"));
        return capi::record_kept_use(stream, pointer, capi::Afterwards::keep);
    });
}

ferrocu_status ferrocu_set_ordered(const void* pointer, int is_ordered) {
    return guarded(__func__, [&]() -> Result<> {
        detail::Block* block = FERROCU_TRY(capi::RegionFinder().find(pointer, 0, "pointer")).block;
        if (block == nullptr) {
            return fail(ErrorKind::invalid_argument,
                        "set the order of " + detail::format_address(capi::address_of(pointer)),
                        "ferrocu.h did not allocate it, or it has been freed");
        }
        detail::set_unordered(*block, is_ordered == 0);
        return {};
    });
}

ferrocu_status ferrocu_free(CUstream stream, void* pointer) {
    return guarded(__func__, [&] {
        return pointer == nullptr || detail::should_leak()
                   ? Result<>()
                   : capi::record_kept_use(stream, pointer, capi::Afterwards::free);
    });
}

ferrocu_status ferrocu_pool_get_usage(CUcontext context, ferrocu_pool_usage* usage) {
    return with_output(__func__, usage, "usage", [&]() -> Result<ferrocu_pool_usage> {
        const auto now =
            FERROCU_TRY(Allocator::standard(FERROCU_TRY(context_for(context)))).usage();
        return ferrocu_pool_usage{now.live, now.peak, now.cached, now.reserved};
    });
}

ferrocu_status ferrocu_pool_trim(CUcontext context) {
    return guarded(__func__, [&]() -> Result<> {
        const auto home = FERROCU_TRY(context_for(context));
        FERROCU_TRY(FERROCU_TRY(Allocator::standard(home)).trim());
        return FERROCU_TRY(Allocator::standard(home, MemoryKind::pinned)).trim();
    });
}

ferrocu_status ferrocu_register(CUcontext context, void* host_pointer, size_t bytes) {
    return guarded(__func__, [&]() -> Result<> {
        FERROCU_TRY(require(host_pointer, "host_pointer"));
        if (FERROCU_TRY(detail::size_in_bytes(bytes, 1)) == 0) {
            return {};
        }
        const auto scope = FERROCU_TRY(FERROCU_TRY(detail::identify(context))->enter());
        return detail::pin(host_pointer, bytes);
    });
}

ferrocu_status ferrocu_unregister(void* host_pointer) {
    return guarded(__func__, [&]() -> Result<> {
        capi::RegionFinder finder;
        if (FERROCU_TRY(finder.find(host_pointer, 0, "host_pointer")).block != nullptr) {
            return fail(ErrorKind::invalid_argument, "unpin memory",
                        "ferrocu.h allocated it; use ferrocu_free");
        }
        const auto address = capi::address_of(host_pointer);
        const auto found = FERROCU_TRY(finder.classifier.locate(address));
        if (found.kind != MemoryKind::pinned) {
            return fail(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
                        "unpin " + detail::format_address(address));
        }
        const auto scope = FERROCU_TRY(FERROCU_TRY(detail::identify(found.context))->enter());
        return api().mem_host_unregister(host_pointer);
    });
}

ferrocu_status ferrocu_export_dma_buf(void* pointer, size_t bytes, int* descriptor,
                                      uint64_t* offset) {
    return guarded(__func__, [&]() -> Result<> {
        FERROCU_TRY(require(descriptor, "descriptor"));
        FERROCU_TRY(require(offset, "offset"));
        capi::RegionFinder finder;
        const auto region = FERROCU_TRY(finder.find(pointer, bytes, "pointer"));
        if (region.kind != MemoryKind::device) {
            return fail(ErrorKind::invalid_argument, "export a dma-buf", "it is not device memory");
        }
        auto exported = FERROCU_TRY(
            DmaBuf::of(detail::SpanAccess::make<std::byte, MemoryKind::device>(region)));
        *offset = exported.offset();
        *descriptor = std::move(exported).into_raw();
        return {};
    });
}
