// Virtual memory management.
#include "call.hpp"

#include "core/device.hpp"
#include "core/device_memory.hpp"
#include "core/region.hpp"

#include <algorithm>
#include <span>
#include <sys/mman.h>
#include <unistd.h>

using namespace ferrocu::sim;

namespace {

/// What the file behind an exported descriptor holds.
struct ExportedPhysical {
    FileName file;
    std::size_t offset;
    std::size_t size;
    std::array<unsigned char, 16> gpu;
};

/// One for each exporter, which stays open as this process's own file does.
int descriptor_for(const FileName& file) {
    static auto& opened = *new std::map<std::uint64_t, int>;
    const auto known = opened.find(file.inode);
    return known != opened.end() ? known->second : opened[file.inode] = open_file(file);
}

CUdevice device_for(const CUmemAllocationProp& properties) {
    require(properties.type == CU_MEM_ALLOCATION_TYPE_PINNED);
    return device_of(properties.location);
}

std::shared_ptr<Reservation> reservation_over(CUdeviceptr address, std::size_t size) {
    auto reservation = reservation_at(address);
    require(reservation && size <= reservation->base() + reservation->size - address);
    return reservation;
}

/// The mappings that make up exactly this range.
std::vector<Region*> whole_mappings(CUdeviceptr address, std::size_t size) {
    auto regions = regions_over(address, size);
    require(!regions.empty() && regions.front()->kind == Kind::mapped &&
            regions.front()->base == address && regions.back()->end() == address + size);
    return regions;
}

} // namespace

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags option) {
    return call(__func__, [&] {
        device_for(required(properties));
        require(option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
        required(granularity) = large_page;
    });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    return call(__func__, [&] {
        require(address != nullptr && size > 0 && size % large_page == 0 && flags == 0);
        require((alignment & (alignment - 1)) == 0 && hint % page_size() == 0);
        // The hint is never taken, which the driver is free to do, and no two ranges touch.
        auto reservation = std::make_shared<Reservation>(size, std::max(alignment, large_page));
        *address = reservation->base();
        state().reservations.emplace(*address, std::move(reservation));
    });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    return call(__func__, [&] {
        require(reservation_over(address, size)->size == size && !overlaps_region(address, size));
        state().reservations.erase(address);
    });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
    return call(__func__, [&] {
        const CUdevice device = device_for(required(properties));
        require(handle != nullptr && size > 0 && size % large_page == 0 && flags == 0);
        const bool rdma = properties->allocFlags.gpuDirectRDMACapable != 0;
        require(!rdma || device_at(device).model->data_centre, CUDA_ERROR_INVALID_DEVICE);
        auto physical = std::make_shared<Physical>(device, size);
        physical->rdma_capable = rdma;
        physical->is_exportable =
            (properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) != 0;
        *handle = state().physical.add(std::move(physical));
    });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    return call(__func__, [&] { require(state().physical.erase(handle) == 1); });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
    return call(__func__, [&] {
        const Region& region = required(region_at(address_of(address)));
        require(region.kind == Kind::mapped);
        required(handle) = state().physical.add(region.physical);
    });
}

CUresult cuMemExportToShareableHandle(void* descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
    return call(__func__, [&] {
        const auto physical = state().physical.get(handle, CUDA_ERROR_INVALID_VALUE);
        require(descriptor != nullptr && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
                physical->is_exportable && flags == 0);
        const ExportedPhysical exported{name_of_file(physical->file), physical->offset,
                                        physical->size, device_at(physical->device).uuid};
        const int file = create_memory_file(0);
        if (write(file, &exported, sizeof exported) != sizeof exported) {
            close(file);
            throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
        }
        physical->is_shared = true;
        *static_cast<int*>(descriptor) = file;
    });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* descriptor,
                                        CUmemAllocationHandleType type) {
    return call(__func__, [&] {
        ExportedPhysical exported{};
        require(handle != nullptr && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
                pread(static_cast<int>(address_of(descriptor)), &exported, sizeof exported, 0) ==
                    sizeof exported);
        const auto& devices = state().devices;
        const auto home = std::ranges::find(devices, exported.gpu, &Device::uuid);
        require(home != devices.end(), CUDA_ERROR_INVALID_DEVICE);
        *handle = state().physical.add(
            std::make_shared<Physical>(static_cast<CUdevice>(home - devices.begin()), exported.size,
                                       descriptor_for(exported.file), exported.offset));
    });
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
    return call(__func__, [&] {
        const auto region = std::make_shared<Region>();
        region->physical = state().physical.get(handle, CUDA_ERROR_INVALID_VALUE);
        region->reservation = reservation_over(address, size);
        require(size > 0 && size % large_page == 0 && address % large_page == 0 && flags == 0);
        require(offset == 0 && size == region->physical->size, CUDA_ERROR_NOT_SUPPORTED);
        require(!overlaps_region(address, size));
        region->kind = Kind::mapped;
        region->base = address;
        region->size = size;
        region->device = region->physical->device;
        region->data = region->reservation->shadow.data() + (address - region->reservation->base());
        require(mmap(region->data, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                     region->physical->file,
                     static_cast<off_t>(region->physical->offset)) != MAP_FAILED,
                CUDA_ERROR_OUT_OF_MEMORY);
        state().regions.emplace(address, region);
    });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    return call(__func__, [&] {
        for (const Region* region : whole_mappings(address, size)) {
            require(mmap(region->data, region->size, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1,
                         0) != MAP_FAILED,
                    CUDA_ERROR_OUT_OF_MEMORY);
            state().regions.erase(CUdeviceptr{region->base});
        }
    });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* descriptions,
                        size_t count) {
    return call(__func__, [&] {
        require(descriptions != nullptr && count > 0);
        const auto regions = whole_mappings(address, size);
        for (const Region* region : regions) {
            for (const CUmemAccessDesc& description : std::span(descriptions, count)) {
                check_grant(description, region->device);
            }
        }
        for (Region* region : regions) {
            for (const CUmemAccessDesc& description : std::span(descriptions, count)) {
                region->grants[description.location.id] = description.flags;
            }
        }
    });
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location,
                        CUdeviceptr address) {
    return call(__func__, [&] {
        Region& region = required(region_at(address));
        require(region.kind == Kind::mapped);
        required(flags) = region.grants[device_of(required(location))];
    });
}
