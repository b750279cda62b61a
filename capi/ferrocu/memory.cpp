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

/// All of the buffer that `pointer` is in. The region is usable for as long as `found` lives.
Result<detail::Region> required_buffer(const void* pointer, const char* operation,
                                       detail::FoundRegions& found) {
    FERROCU_TRY(require(pointer, "pointer"));
    FERROCU_TRY(driver::load());
    const std::uint64_t address = capi::address_of(pointer);
    const detail::Region whole = capi::any_buffer_at(address, found);
    if (whole.block == nullptr) {
        return fail(ErrorKind::invalid_argument, operation + detail::format_address(address),
                    "ferrocu did not allocate it, or it has been freed");
    }
    return whole;
}

} // namespace

ferrocu_status ferrocu_allocate(CUstream stream, size_t bytes, void** pointer) {
    return with_output_buffer(__func__, bytes, pointer, [&] {
        return capi::home_stream_for(stream).and_then(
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

ferrocu_status ferrocu_allocate_rdma_pinned(CUcontext context, size_t bytes, void** pointer) {
    return with_output_buffer(__func__, bytes, pointer, [&] {
        return context_for(context).and_then(
            [&](const Context& home) { return detail::allocate_pinned_for_rdma(home, bytes); });
    });
}

ferrocu_status ferrocu_note_use(CUstream stream, const void* pointer) {
    return guarded(__func__, [&]() -> Result<> {
        detail::FoundRegions found;
        const auto buffer = FERROCU_TRY(required_buffer(pointer, "note a use of ", found));
        const auto user = FERROCU_TRY(capi::existing_stream_for(stream));
        return user ? detail::submit_use(*user, {&buffer, 1}) : Result<>();
    });
}

ferrocu_status ferrocu_note_use_of_range(CUstream stream, const void* pointer, size_t bytes,
                                         int is_written) {
    return guarded(__func__, [&]() -> Result<> {
        if (bytes == 0) {
            return {};
        }
        detail::FoundRegions found;
        auto range = FERROCU_TRY(required_buffer(pointer, "note a use of ", found));
        const std::size_t room = range.address + range.bytes - capi::address_of(pointer);
        if (bytes > room) {
            return fail(ErrorKind::invalid_argument,
                        detail::concat("note a use of ", bytes, " bytes"),
                        detail::concat("their buffer ends after ", room));
        }
        range.address = capi::address_of(pointer);
        range.bytes = bytes;
        range = is_written != 0 ? range : range.as_source();
        const auto user = FERROCU_TRY(capi::existing_stream_for(stream));
        return user ? detail::submit_use(*user, {&range, 1}) : Result<>();
    });
}

ferrocu_status ferrocu_set_ordered(const void* pointer, int is_ordered) {
    return guarded(__func__, [&]() -> Result<> {
        detail::FoundRegions found;
        const auto buffer = FERROCU_TRY(required_buffer(pointer, "set the order of ", found));
        detail::set_unordered(*buffer.block, is_ordered == 0);
        return {};
    });
}

ferrocu_status ferrocu_free(CUstream stream, void* pointer) {
    return guarded(__func__, [&] {
        return pointer == nullptr || detail::should_leak() ? Result<>()
                                                           : capi::free_kept(stream, pointer);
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
        FERROCU_TRY(require(host_pointer, "host_pointer"));
        FERROCU_TRY(driver::load());
        const auto address = capi::address_of(host_pointer);
        if (detail::FoundRegions held; capi::any_buffer_at(address, held).block != nullptr) {
            return fail(ErrorKind::invalid_argument, "unpin memory",
                        "it is ferrocu's; use ferrocu_free, or drop its C++ owner");
        }
        const auto found = FERROCU_TRY(detail::locate(address));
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
        if (region.kind != MemoryKind::device && region.kind != MemoryKind::pinned) {
            return fail(ErrorKind::invalid_argument, "export a dma-buf",
                        "it is not device memory or pinned memory");
        }
        using detail::SpanAccess;
        auto exported =
            FERROCU_TRY(region.kind == MemoryKind::device
                            ? DmaBuf::of(SpanAccess::make<std::byte, MemoryKind::device>(region))
                            : DmaBuf::of(SpanAccess::make<std::byte, MemoryKind::pinned>(region)));
        *offset = exported.offset();
        *descriptor = std::move(exported).into_raw();
        return {};
    });
}
