#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.memory.raw;
import ferrocu.memory;

namespace ferrocu::detail {
namespace {

/// A host that runs out of memory kills the process, so dropped pinned memory gets a cap.
constexpr std::size_t most_deferred_pinned = gib;

Result<RawMemory> allocate_pinned(const ContextRef& context, std::size_t bytes) {
    if (deferred_pinned_bytes() > most_deferred_pinned) {
        drain(Drain::waiting);
    }
    Release job{.context = context, .stalls = Stalls::on_process, .pinned_bytes = bytes};
    // Kernels are given the host's address, which on some systems is not that of registered memory.
    if (context->shares_pinned_addresses) {
        const auto pages = std::make_shared<HostPages>(FERROCU_TRY(map_host_pages(bytes)));
        pages->populate(context->device.properties().numa_node, usable_cores());
        const auto pinned = pin(pages->data(), bytes);
        if (pinned) {
            job.run = [pages] { return api().mem_host_unregister(pages->data()); };
            return RawMemory{reinterpret_cast<std::uintptr_t>(pages->data()), std::move(job)};
        }
        if (pinned.error().kind() != ErrorKind::unsupported) {
            return fail(pinned.error());
        }
    }
    void* data = nullptr;
    FERROCU_TRY(
        api().mem_host_alloc(&data, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    job.run = [data] { return api().mem_free_host(data); };
    return RawMemory{reinterpret_cast<std::uintptr_t>(data), std::move(job)};
}

} // namespace

Result<RawMemory> allocate_raw(const ContextRef& context, MemoryKind kind, std::size_t bytes) {
    const auto scope = FERROCU_TRY(context->enter());
    if (kind == MemoryKind::pinned) {
        return allocate_pinned(context, bytes);
    }
    CUdeviceptr address = 0;
    FERROCU_TRY(kind == MemoryKind::managed
                    ? api().mem_alloc_managed(&address, bytes, CU_MEM_ATTACH_GLOBAL)
                    : api().mem_alloc(&address, bytes));
    return RawMemory{address, {.context = context, .stalls = Stalls::on_context, .run = [address] {
                                   return api().mem_free(address);
                               }}};
}

Result<HostPages> map_host_pages(std::size_t bytes) {
    auto pages = HostPages::map(bytes);
    if (!pages) {
        return fail(host_out_of_memory(bytes));
    }
    return std::move(*pages);
}

CudaError host_out_of_memory(std::size_t bytes) {
    return {ErrorKind::out_of_memory, concat("allocate ", format_size(bytes), " on the host"),
            "out of memory"};
}

Result<> catch_as_error(std::string_view operation, FunctionRef<Result<>()> work) {
    try {
        return work();
    } catch (const std::bad_alloc&) {
        return fail(ErrorKind::out_of_memory, operation, "out of memory on the host");
    } catch (const std::length_error&) {
        return fail(ErrorKind::out_of_memory, operation, "the container cannot hold that much");
    } catch (const std::exception& thrown) {
        return fail(ErrorKind::other, operation, thrown.what());
    }
}

Result<> pin(const void* data, std::size_t bytes, bool is_read_only) {
    const RelaxedCaptureScope relaxed;
    constexpr unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    void* start = const_cast<void*>(data);
    CUresult code = api().mem_host_register.raw(start, bytes, flags);
    if (code == CUDA_ERROR_INVALID_VALUE) {
        // The driver's own pinned memory is refused with this code, as are read-only pages.
        const auto found = locate(reinterpret_cast<std::uintptr_t>(data));
        if (found && found->kind == MemoryKind::pinned) {
            code = CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
        } else if (is_read_only) {
            code = api().mem_host_register.raw(start, bytes, flags | CU_MEMHOSTREGISTER_READ_ONLY);
        }
    }
    if (code != CUDA_SUCCESS) {
        return fail(code, concat("pin ", format_size(bytes), " at ",
                                 format_address(reinterpret_cast<std::uintptr_t>(data))));
    }
    return {};
}

} // namespace ferrocu::detail
