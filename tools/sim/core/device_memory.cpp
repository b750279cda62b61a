#include "device_memory.hpp"

#include "device.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace ferrocu::sim {
namespace {

/// One file holds all physical memory, because descriptors are scarce. Offsets are never reused.
int physical_file() {
    static const int descriptor = create_memory_file(0);
    return descriptor;
}

} // namespace

Charge::Charge(CUdevice device, std::size_t bytes) : device_(device_at(device)), bytes_(bytes) {
    require(bytes <= device_.memory - device_.used, CUDA_ERROR_OUT_OF_MEMORY);
    device_.used += bytes;
}

Charge::~Charge() {
    device_.used -= bytes_;
}

CUdevice device_of(const CUmemLocation& location) {
    require(location.type != CU_MEM_LOCATION_TYPE_INVALID &&
            location.type < CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT);
    require(location.type == CU_MEM_LOCATION_TYPE_DEVICE, CUDA_ERROR_NOT_SUPPORTED);
    device_at(location.id);
    return location.id;
}

void check_grant(const CUmemAccessDesc& grant, CUdevice home) {
    const CUdevice device = device_of(grant.location);
    require(grant.flags <= CU_MEM_ACCESS_FLAGS_PROT_READ ||
            grant.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    require(device == home || can_access_peer(device, home), CUDA_ERROR_INVALID_DEVICE);
}

Physical::Physical(CUdevice device, std::size_t size)
    : device(device), size(size), charge(device, size) {
    static std::size_t file_size = 0;
    require(ftruncate(physical_file(), static_cast<off_t>(file_size + size)) == 0,
            CUDA_ERROR_OUT_OF_MEMORY);
    offset = std::exchange(file_size, file_size + size);
    std::byte junk[4096];
    poison(junk, sizeof junk);
    for (const std::size_t at : {offset, offset + size - sizeof junk}) {
        require(pwrite(physical_file(), junk, sizeof junk, static_cast<off_t>(at)) > 0,
                CUDA_ERROR_OUT_OF_MEMORY);
    }
    file = physical_file();
}

Physical::Physical(CUdevice device, std::size_t size, int file, std::size_t offset)
    : device(device), size(size), charge(device, 0), file(file), offset(offset), is_shared(true) {}

Physical::~Physical() {
    // Another process may still have it mapped.
    if (is_shared) {
        return;
    }
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
              static_cast<off_t>(size));
}

Reservation::Reservation(std::size_t size, std::size_t alignment)
    : size(size), addresses(size + 1, Pages::Access::none, alignment),
      shadow(size, Pages::Access::none) {}

} // namespace ferrocu::sim
