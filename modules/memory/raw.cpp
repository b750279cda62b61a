#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.memory.raw;
import ferrocu.memory;

namespace ferrocu::detail {
namespace {

/// Other threads and processes take memory too, so the room is checked again after this much.
constexpr std::size_t populated_at_a_time = 256 * mib;

/// For a smaller range of the user's, asking for the room would take as long as pinning it.
constexpr std::size_t least_checked_range = 16 * mib;

std::string pinning(const void* data, std::size_t bytes) {
    return concat("pin ", format_size(bytes), " at ",
                  format_address(reinterpret_cast<std::uintptr_t>(data)));
}

Result<> register_range(const void* data, std::size_t bytes, bool is_read_only) {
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
        } else if (found && found->kind == MemoryKind::pageable &&
                   page_access(data, bytes) != PageAccess::writable) {
            return fail(ErrorKind::invalid_argument, pinning(data, bytes),
                        "it is not all writable; a Registration of const elements takes read-only "
                        "memory",
                        code);
        }
    }
    if (code != CUDA_SUCCESS) {
        return fail(code, pinning(data, bytes));
    }
    return {};
}

Result<RawMemory> allocate_pinned(const ContextRef& context, std::size_t bytes) {
    Release job{.context = context, .stalls = Stalls::on_process, .pinned_bytes = bytes};
    // Kernels are given the host's address, which on some systems is not that of registered memory.
    if (context->shares_pinned_addresses) {
        keep_caches_out_of_fork();
        const auto pages =
            std::make_shared<HostPages>(FERROCU_TRY(pages_to_pin(*context, bytes, usable_cores())));
        job.run = [pages] { return api().mem_host_unregister(pages->data()); };
        const auto pinned = register_range(pages->data(), bytes, false);
        if (pinned) {
            return RawMemory{reinterpret_cast<std::uintptr_t>(pages->data()), std::move(job)};
        }
        if (pinned.error().kind() != ErrorKind::unsupported) {
            return fail(pinned.error());
        }
    }
    FERROCU_TRY(check_room_to_pin(bytes));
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
    return RawMemory{address,
                     {.context = context,
                      .stalls = Stalls::on_context,
                      .run = [address] { return api().mem_free(address); }},
                     true};
}

Result<HostPages> map_host_pages(std::size_t bytes) {
    auto pages = HostPages::map(bytes);
    if (!pages) {
        return fail(host_out_of_memory(bytes));
    }
    return std::move(*pages);
}

Result<> check_room_to_pin(std::size_t bytes) {
    // The page tables and the driver's records of the pages take under 1/128 more.
    if (const std::size_t available = available_host_memory(); bytes + bytes / 128 > available) {
        return fail(ErrorKind::out_of_memory, concat("pin ", format_size(bytes)),
                    concat("out of memory (", format_size(available), " available on the host)"));
    }
    return {};
}

Result<HostPages> pages_to_pin(const ContextRecord& context, std::size_t bytes, unsigned threads) {
    HostPages pages = FERROCU_TRY(map_host_pages(bytes));
    const std::size_t part = std::max(populated_at_a_time, std::min(threads, 16U) * pages.step());
    for (std::size_t done = 0; done < pages.size(); done += part) {
        FERROCU_TRY(check_room_to_pin(pages.size() - done));
        pages.populate(context.device.properties().numa_node, threads, done, part);
    }
    return pages;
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
    // With CU_MEMHOSTREGISTER_READ_ONLY, cuMemHostRegister never returns from such pages.
    if (is_read_only && page_access(data, bytes) == PageAccess::private_read_only_file) {
        return fail(
            ErrorKind::invalid_argument, pinning(data, bytes),
            "the driver cannot pin a private read-only mapping of a file, which a program's "
            "constants also are; map the file with MAP_SHARED, or copy without pinning");
    }
    if (const std::size_t missing =
            bytes >= least_checked_range ? bytes_not_resident(data, bytes) : 0;
        missing != 0) {
        FERROCU_TRY(check_room_to_pin(missing).map_error(
            [&](const CudaError& error) { return error.during(pinning(data, bytes)); }));
    }
    return register_range(data, bytes, is_read_only);
}

} // namespace ferrocu::detail
