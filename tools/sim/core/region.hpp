// The unified address space: which memory lies where, and who may touch it.
#pragma once

#include "device_memory.hpp"
#include "races.hpp"

namespace ferrocu::sim {

struct Advice;

enum class Kind { device, pooled, mapped, imported, managed, pinned, registered };

/// A part of a mapping that a pool has handed out, between the times of two ids.
struct PoolBuffer {
    Range range;
    std::uint64_t made = next_id();
    std::uint64_t freed = UINT64_MAX;
};

/// The buffers that have started at one address, the oldest first.
using BufferHistory = std::vector<std::shared_ptr<PoolBuffer>>;

/// The last that was made by that time, freed or not. Null if there is none.
const PoolBuffer* buffer_at(const BufferHistory& history, std::uint64_t time);

struct Region {
    std::uint64_t id = next_id();
    Kind kind = Kind::device;
    CUdeviceptr base = 0;
    std::size_t size = 0;
    std::byte* data = nullptr; // where the bytes really are
    CUdevice device = 0;
    ContextPtr context; // null for pooled and mapped memory
    unsigned flags = 0; // as given for pinned and registered memory
    bool sync_memops = false;

    std::shared_ptr<Pages> addresses;
    std::shared_ptr<void> storage;
    std::unique_ptr<Charge> charge;
    std::shared_ptr<SharedFile> file; // the storage, once it is shared with other processes
    unsigned opened = 0;              // imported: opens not yet closed

    std::shared_ptr<Pool> pool;
    bool usable = true;    // pooled: the stream is past the allocation and not past the free
    bool freed = false;    // pooled: the free has been queued
    bool in_graph = false; // pooled: a graph allocates it at each launch

    std::shared_ptr<Physical> physical;
    std::shared_ptr<Reservation> reservation;
    Grants grants;

    std::shared_ptr<Advice> advice;

    std::string name; // set for what the driver itself holds, such as a module's variable
    std::vector<MemoryUse> uses;
    std::size_t recorded_uses = 0;
    bool outlives_context = false; // a library's managed variable
    /// If there are any, only they may be used.
    std::map<CUdeviceptr, BufferHistory> buffers;
    std::size_t buffers_until_pruning = 64;

    CUdeviceptr end() const { return base + size; }
    bool on_host() const { return kind == Kind::pinned || kind == Kind::registered; }
    bool on_device() const { return !on_host() && kind != Kind::managed; }
};

/// The region that holds the address, or null.
Region* region_at(CUdeviceptr address);

/// The reservation that holds the address, or null.
std::shared_ptr<Reservation> reservation_at(CUdeviceptr address);

/// The region that starts at the address; anything else fails with `otherwise`.
RegionPtr region_from(CUdeviceptr base, CUresult otherwise = CUDA_ERROR_INVALID_VALUE);

bool overlaps_region(CUdeviceptr address, std::size_t bytes);

/// The regions that cover the range, or none. Only adjacent mappings make more than one.
std::vector<Region*> regions_over(CUdeviceptr address, std::size_t bytes);

/// Adds a region whose addresses fault on the host. Unless `file` is given, it gets new storage.
RegionPtr add_device_region(Kind kind, CUdevice device, std::size_t size,
                            const std::shared_ptr<SharedFile>& file = nullptr);

/// Adds a region for the host's own memory.
RegionPtr add_host_region(Kind kind, const ContextPtr& context, std::byte* data, std::size_t size);

/// Adds a region of new pinned or managed memory.
RegionPtr allocate_host_region(Kind kind, const ContextPtr& context, std::size_t size);

/// Removes a region. Its addresses then stay unused for a while, so that a use of them is seen.
void free_region(CUdeviceptr base);

/// What work that was queued at that time may use round the address: all of the region, or a
/// pool's buffer, which may reach beyond it.
std::optional<Range> usable_part(const Region& region, CUdeviceptr address, std::uint64_t time);

enum class Use { read, write };

/// Whether the region's grants or flags let the device use it in that way.
bool permits(const Region& region, CUdevice device, Use use);

/// "that is byte 100 of the device allocation of 100 bytes at 0x...", as things were at that time.
std::string describe_address(CUdeviceptr address, std::uint64_t time = UINT64_MAX - 1);

/// Whether the context's kernels may read the region.
bool visible_to(const Region& region, const Context& context);

/// The range as a kernel of the context sees it, or as anyone does for null. Null if it cannot.
std::byte* translate_address(CUdeviceptr address, std::size_t bytes, const Context* context);

/// Says what went wrong and throws CUDA_ERROR_ILLEGAL_ADDRESS.
[[noreturn]] void illegal_access(CUdeviceptr address, std::size_t bytes, const std::string& why);

enum class Expect { device, any };

struct Extent {
    std::size_t width = 0; // in bytes
    std::size_t height = 1;
    std::size_t depth = 1;

    bool empty() const { return width == 0 || height == 0 || depth == 0; }
};

/// Where a box starts, and the bytes from one row and one slice to the next.
struct Layout {
    CUdeviceptr address = 0;
    Expect expect = Expect::any;
    std::size_t pitch = 0;
    std::size_t slice = 0;
};

/// A range that queued work will touch, checked now and again when the work runs.
class Operand {
public:
    Operand(CUdeviceptr address, std::size_t bytes, Expect expect, Use use, const Stream& stream);

    /// Throws if the memory is no longer what it was.
    std::byte* data() const;

    /// Tells the race check that the running operation uses these of its bytes, in rows.
    void record(const char* who, const Layout& layout, const Extent& extent) const;

    bool pageable = true, on_host = true, on_device = false, sync_memops = false;
    HostEffect effect_of_write = HostEffect::write;

private:
    CUdeviceptr address_;
    std::size_t bytes_;
    std::uint64_t checked_at_ = next_id();
    bool captured_;
    Use use_;
};

} // namespace ferrocu::sim
