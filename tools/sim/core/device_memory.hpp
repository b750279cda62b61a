// What regions of device memory come from: capacity, pools, physical allocations, reservations.
#pragma once

#include "pages.hpp"
#include "state.hpp"

namespace ferrocu::sim {

/// Takes bytes from a device's capacity for as long as it lives.
class Charge {
public:
    Charge(CUdevice device, std::size_t bytes);
    ~Charge();
    Charge(const Charge&) = delete;
    Charge& operator=(const Charge&) = delete;

private:
    Device& device_;
    std::size_t bytes_;
};

/// What cuMemCreate makes: a range of one file, so that it can be mapped more than once.
struct Physical {
    Physical(CUdevice device, std::size_t size);
    /// A range of another process's file.
    Physical(CUdevice device, std::size_t size, int file, std::size_t offset);
    ~Physical();
    Physical(const Physical&) = delete;
    Physical& operator=(const Physical&) = delete;

    CUdevice device;
    std::size_t size;
    Charge charge;
    int file = -1;
    std::size_t offset = 0;
    bool rdma_capable = false;
    bool is_exportable = false;
    bool is_shared = false; // it was exported or imported
};

struct Reservation {
    Reservation(std::size_t size, std::size_t alignment);

    CUdeviceptr base() const { return address_of(addresses.data()); }

    std::size_t size;
    Pages addresses;
    Pages shadow; // laid out alike, so that adjacent mappings are adjacent on the host too
};

/// What each device may do with memory that belongs to no context.
using Grants = std::map<CUdevice, CUmemAccess_flags>;

CUdevice device_of(const CUmemLocation& location);

/// Refuses a malformed grant, and one to a device that has no link to `home`.
void check_grant(const CUmemAccessDesc& grant, CUdevice home);

/// A pool is modelled by its counters alone. Each allocation gets new addresses, so that a use out
/// of stream order faults where the real pool would let it corrupt a neighbour.
struct Pool {
    CUmemoryPool handle = nullptr;
    CUdevice device = 0;
    Grants grants;
    std::uint64_t limit = 0, threshold = 0;
    std::uint64_t used = 0, used_high = 0;
    std::uint64_t reserved = 0, reserved_high = 0;
    std::uint64_t being_freed = 0; // frees that their streams have not reached
    bool destroyed = false;
    int reuse[3] = {1, 1, 1};
};

} // namespace ferrocu::sim
