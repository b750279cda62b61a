// Device, managed, pinned and registered memory.
#include "call.hpp"

#include "core/capture.hpp"
#include "core/context.hpp"
#include "core/device.hpp"
#include "core/device_memory.hpp"
#include "core/host_mappings.hpp"
#include "core/pool.hpp"
#include "core/region.hpp"
#include "core/scheduler.hpp"

#include <unistd.h>

using namespace ferrocu::sim;

namespace {

ContextPtr allocating_context() {
    ContextPtr context = owner(current_context());
    refuse_if_unsafe_in_capture();
    return context;
}

CUdeviceptr allocate_device(std::size_t size) {
    const auto context = allocating_context();
    require(size > 0);
    require(size <= device_at(context->device).memory, CUDA_ERROR_OUT_OF_MEMORY);
    auto charge = std::make_unique<Charge>(
        context->device, round_up(size, size > large_page / 2 ? large_page : 512));
    const auto region = add_device_region(Kind::device, context->device, size);
    region->context = context;
    region->charge = std::move(charge);
    return region->base;
}

std::size_t host_memory() {
    return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * page_size();
}

Region& allocate_host(Kind kind, const ContextPtr& context, std::size_t size) {
    const std::size_t overflow = kind == Kind::managed ? device_at(context->device).memory : 0;
    require(size <= host_memory() + overflow, CUDA_ERROR_OUT_OF_MEMORY);
    Region& region = *allocate_host_region(kind, context, size);
    poison(region.data, size);
    return region;
}

void allocate_pinned(void** pointer, std::size_t size, unsigned flags) {
    const auto context = allocating_context();
    require(flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED);
    required(pointer) = nullptr;
    if (size > 0) {
        Region& region = allocate_host(Kind::pinned, context, size);
        region.flags = flags;
        *pointer = region.data;
    }
}

void check_pinnable(CUdeviceptr address, std::size_t size, unsigned flags, const Model& model) {
    const auto mappings = host_mappings_over(address, size);
    require(!mappings.empty());
    const bool reads_only = (flags & CU_MEMHOSTREGISTER_READ_ONLY) != 0;
    for (const HostMapping& mapping : mappings) {
        // No memory here belongs to another device.
        require(mapping.readable && (flags & CU_MEMHOSTREGISTER_IOMEMORY) == 0);
        if (model.coherent) { // it locks no pages
            continue;
        }
        require(mapping.writable || reads_only);
        require(!mapping.writable || !mapping.shared || !mapping.is_of_stored_file());
        if (!mapping.writable && !mapping.shared && !mapping.path.empty()) {
            // A program could recover from an error, and then pass here and hang on a GPU.
            print_diagnostic("cuMemHostRegister never returns on a GPU for this private read-only "
                             "mapping of " +
                             mapping.path + "; map it with MAP_SHARED, or copy it");
            std::abort();
        }
    }
    require(is_readable(address + size - 1)); // a mapping can go past the end of its file
}

void release_when_idle(const RegionPtr& region) {
    refuse_if_unsafe_in_capture();
    synchronize(work_of(region->context));
    require(region_from(region->base) == region); // another thread may have freed it meanwhile
    free_region(region->base);
}

const Region& pinned_region(const void* pointer) {
    current_context();
    const Region* region = region_at(address_of(pointer));
    require(region != nullptr && region->on_host());
    return *region;
}

} // namespace

CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t size) {
    return call(__func__, [&] {
        require(address != nullptr);
        *address = allocate_device(size);
    });
}

CUresult cuMemAllocPitch_v2(CUdeviceptr* address, size_t* pitch, size_t width, size_t height,
                            unsigned element) {
    return call(__func__, [&] {
        require(address != nullptr && (element == 4 || element == 8 || element == 16));
        require(width <= INT32_MAX && height <= UINT32_MAX, CUDA_ERROR_OUT_OF_MEMORY);
        required(pitch) = round_up(width, 512);
        *address = allocate_device(*pitch * height);
    });
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned flags) {
    return call(__func__, [&] {
        const auto context = allocating_context();
        require(address != nullptr && size > 0);
        require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
        *address = allocate_host(Kind::managed, context, size).base;
    });
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    return call(__func__, [&] {
        if (address == 0) {
            return;
        }
        const auto region = region_from(address);
        if (region->kind == Kind::pooled) {
            refuse_if_unsafe_in_capture();
            free_pooled(region, nullptr);
        } else {
            require(region->kind == Kind::device || region->kind == Kind::managed);
            release_when_idle(region);
        }
    });
}

CUresult cuMemGetInfo_v2(size_t* available, size_t* total) {
    return call(__func__, [&] {
        const Device& device = device_at(current_context()->device);
        store_if_wanted(available, device.memory - device.used);
        store_if_wanted(total, device.memory);
    });
}

CUresult cuMemAllocHost_v2(void** pointer, size_t size) {
    return call(__func__, [&] { allocate_pinned(pointer, size, 0); });
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned flags) {
    return call(__func__, [&] { allocate_pinned(pointer, size, flags); });
}

CUresult cuMemFreeHost(void* pointer) {
    return call(__func__, [&] {
        if (pointer != nullptr) {
            const auto region = region_from(address_of(pointer));
            require(region->kind == Kind::pinned);
            release_when_idle(region);
        }
    });
}

CUresult cuMemHostRegister_v2(void* pointer, size_t size, unsigned flags) {
    return call(__func__, [&] {
        const auto context = allocating_context();
        const CUdeviceptr address = address_of(pointer);
        require(address != 0 && size > 0 && size <= ~address);
        require(flags < 2 * CU_MEMHOSTREGISTER_READ_ONLY);
        const Region* existing = region_at(address);
        require(existing == nullptr || existing->kind == Kind::registered);
        require(!overlaps_region(address, size), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
        check_pinnable(address, size, flags, *device_at(context->device).model);
        add_host_region(Kind::registered, context, static_cast<std::byte*>(pointer), size)->flags =
            flags;
    });
}

CUresult cuMemHostUnregister(void* pointer) {
    return call(__func__, [&] {
        require(pointer != nullptr);
        require(region_at(address_of(pointer)) != nullptr, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
        const auto region = region_from(address_of(pointer));
        require(region->kind == Kind::registered);
        release_when_idle(region);
    });
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr* address, void* pointer, unsigned flags) {
    return call(__func__, [&] {
        pinned_region(pointer);
        require(flags == 0);
        required(address) = address_of(pointer);
    });
}

CUresult cuMemHostGetFlags(unsigned* flags, void* pointer) {
    return call(__func__, [&] {
        required(flags) = pinned_region(pointer).flags | CU_MEMHOSTALLOC_DEVICEMAP;
    });
}
