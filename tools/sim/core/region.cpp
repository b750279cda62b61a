#include "region.hpp"

#include "device.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <cstdio>

namespace ferrocu::sim {
namespace {

/// Visits the regions under the range, and says whether they cover it and all passed.
template <class Check>
bool covered(CUdeviceptr address, std::size_t bytes, const Check& passes) {
    for (Region* region = region_at(address); region != nullptr && passes(*region);) {
        if (bytes <= region->end() - address) {
            return true;
        }
        Region* next = region_at(region->end());
        const bool continues =
            next != nullptr && next->kind == Kind::mapped && region->kind == Kind::mapped;
        region = continues ? next : nullptr;
    }
    return false;
}

bool granted(const Grants& grants, CUdevice device, Use use) {
    const auto found = grants.find(device);
    return found != grants.end() &&
           found->second >= (use == Use::write ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                               : CU_MEM_ACCESS_FLAGS_PROT_READ);
}

std::byte* host_address(CUdeviceptr address) {
    const Region& region = *region_at(address);
    return region.data + (address - region.base);
}

} // namespace

Region* region_at(CUdeviceptr address) {
    auto after = state().regions.upper_bound(address);
    if (after == state().regions.begin()) {
        return nullptr;
    }
    Region* region = (--after)->second.get();
    return address < region->end() ? region : nullptr;
}

std::shared_ptr<Reservation> reservation_at(CUdeviceptr address) {
    auto after = state().reservations.upper_bound(address);
    if (after == state().reservations.begin()) {
        return nullptr;
    }
    const auto& [base, reservation] = *--after;
    return address - base < reservation->size ? reservation : nullptr;
}

RegionPtr region_from(CUdeviceptr base, CUresult otherwise) {
    const auto found = state().regions.find(base);
    require(found != state().regions.end(), otherwise);
    return found->second;
}

bool overlaps_region(CUdeviceptr address, std::size_t bytes) {
    const auto next = state().regions.lower_bound(address);
    return region_at(address) != nullptr ||
           (next != state().regions.end() && next->first - address < bytes);
}

std::vector<Region*> regions_over(CUdeviceptr address, std::size_t bytes) {
    std::vector<Region*> regions;
    const bool whole = covered(address, bytes, [&](Region& region) {
        regions.push_back(&region);
        return true;
    });
    return whole ? regions : std::vector<Region*>{};
}

RegionPtr add_device_region(Kind kind, CUdevice device, std::size_t size,
                            const std::shared_ptr<SharedFile>& file) {
    auto region = std::make_shared<Region>();
    region->kind = kind;
    region->device = device;
    region->size = size;
    // One byte more, so that an overrun never lands in a neighbour.
    region->addresses =
        std::make_shared<Pages>(size + 1, Pages::Access::none, size >= large_page ? large_page : 0);
    region->base = address_of(region->addresses->data());
    if (file) {
        region->file = file;
        region->data = file->data();
    } else if (size < large_page) {
        // From the heap, because the kernel limits how many mappings a process may have.
        region->storage.reset(std::aligned_alloc(256, round_up(size, 256)), std::free);
        region->data = static_cast<std::byte*>(region->storage.get());
        require(region->data != nullptr, CUDA_ERROR_OUT_OF_MEMORY);
    } else {
        const auto pages = std::make_shared<Pages>(size, Pages::Access::read_write);
        region->storage = pages;
        region->data = pages->data();
    }
    if (!file) {
        poison(region->data, size);
    }
    state().regions.insert_or_assign(region->base, region);
    return region;
}

RegionPtr add_host_region(Kind kind, const ContextPtr& context, std::byte* data, std::size_t size) {
    auto region = std::make_shared<Region>();
    region->kind = kind;
    region->base = address_of(data);
    region->size = size;
    region->data = data;
    region->device = context->device;
    region->context = context;
    state().regions.insert_or_assign(region->base, region);
    return region;
}

RegionPtr allocate_host_region(Kind kind, const ContextPtr& context, std::size_t size) {
    const auto pages = std::make_shared<Pages>(size + 1, Pages::Access::read_write);
    const RegionPtr region = add_host_region(kind, context, pages->data(), size);
    region->addresses = pages;
    return region;
}

void free_region(CUdeviceptr base) {
    constexpr std::size_t most_kept = 1024;
    constexpr std::size_t most_kept_bytes = std::size_t{16} << 30;
    const auto entry = state().regions.extract(base);
    auto& freed = state().freed;
    // A program with a limit on its addresses needs them back.
    rlimit space{};
    if (!entry || !entry.mapped()->addresses || getrlimit(RLIMIT_AS, &space) != 0 ||
        space.rlim_cur != RLIM_INFINITY) {
        return;
    }
    try {
        Region& kept = *freed.emplace_front(std::make_shared<Region>());
        Region& old = *entry.mapped();
        kept.kind = old.kind;
        kept.base = old.base;
        kept.size = old.size;
        kept.name = std::move(old.name);
        kept.addresses = std::move(old.addresses);
        if (!kept.on_device()) {
            kept.addresses->discard();
        }
        state().freed_bytes += kept.size;
        for (; freed.size() > most_kept || state().freed_bytes > most_kept_bytes;
             freed.pop_back()) {
            state().freed_bytes -= freed.back()->size;
        }
    } catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): it is freed all the same
    }
}

const PoolBuffer* buffer_at(const BufferHistory& history, std::uint64_t time) {
    const auto later = std::ranges::upper_bound(history, time, {}, &PoolBuffer::made);
    return later != history.begin() ? std::prev(later)->get() : nullptr;
}

std::optional<Range> usable_part(const Region& region, CUdeviceptr address, std::uint64_t time) {
    for (auto place = region.buffers.upper_bound(address); place != region.buffers.begin();) {
        const PoolBuffer* buffer = buffer_at((--place)->second, time);
        if (buffer != nullptr && address < buffer->range.end && time < buffer->freed) {
            return buffer->range;
        }
    }
    return region.buffers.empty() ? std::optional(Range{region.base, region.end()}) : std::nullopt;
}

bool permits(const Region& region, CUdevice device, Use use) {
    if (region.kind == Kind::mapped) {
        return granted(region.grants, device, use);
    }
    return region.kind != Kind::registered || use == Use::read ||
           (region.flags & CU_MEMHOSTREGISTER_READ_ONLY) == 0;
}

bool visible_to(const Region& region, const Context& context) {
    switch (region.kind) {
    case Kind::device:
    case Kind::imported:
        return region.context.get() == &context || context.peers.contains(region.context.get());
    case Kind::pooled: return granted(region.pool->grants, context.device, Use::read);
    case Kind::mapped: return granted(region.grants, context.device, Use::read);
    default: return true;
    }
}

std::byte* translate_address(CUdeviceptr address, std::size_t bytes, const Context* context) {
    const auto allowed = [&](const Region& region) {
        return region.usable && (context == nullptr || visible_to(region, *context));
    };
    if (covered(address, bytes, allowed)) {
        return host_address(address);
    }
    const bool reads_pageable = context != nullptr && device_at(context->device).model->coherent;
    if (reads_pageable && !overlaps_region(address, bytes) && is_readable(address)) {
        return reinterpret_cast<std::byte*>(address);
    }
    return nullptr;
}

void illegal_access(CUdeviceptr address, std::size_t bytes, const std::string& why) {
    if (state().sticky == CUDA_SUCCESS) {
        char where[64];
        std::snprintf(where, sizeof where, "%zu bytes at 0x%llx", bytes, address);
        print_diagnostic("illegal access to " + std::string(where) + ": " + why);
    }
    throw Failure{CUDA_ERROR_ILLEGAL_ADDRESS};
}

Operand::Operand(CUdeviceptr address, std::size_t bytes, Expect expect, Use use,
                 const Stream& stream)
    : address_(address), bytes_(bytes), captured_(stream.capture != nullptr), use_(use) {
    require(address != 0 && bytes <= ~address);
    const Region* first = region_at(address);
    if (first == nullptr) {
        // The first byte decides: registered memory further on makes no difference.
        require(expect != Expect::device);
        // Refuses stale device addresses, which would otherwise crash the simulator.
        require(is_readable(address) && is_readable(address + bytes - 1));
        return;
    }
    require(covered(address, bytes, [&](const Region& region) {
        return permits(region, stream.context->device, use) || permits(region, region.device, use);
    }));
    if (!first->buffers.empty()) {
        const std::optional<Range> buffer = usable_part(*first, address, checked_at_);
        if (!buffer || bytes > buffer->end - address) {
            explain_and_fail(CUDA_ERROR_INVALID_VALUE,
                             "a copy or fill of " + std::to_string(bytes) +
                                 " bytes leaves its buffer: " +
                                 describe_address(buffer ? buffer->end : address));
        }
    }
    pageable = false;
    on_host = first->on_host();
    on_device = first->on_device();
    effect_of_write = on_device && !first->file ? HostEffect::none : HostEffect::write;
    sync_memops = first->sync_memops || (owner(stream.context)->flags & CU_CTX_SYNC_MEMOPS) != 0;
}

void Operand::record(const char* who, const Layout& layout, const Extent& extent) const {
    if (pageable || state().settings.races == Response::ignore) {
        return;
    }
    const auto ranges = std::make_shared<std::vector<Range>>();
    for (std::size_t row = 0; row < extent.height * extent.depth; ++row) {
        const CUdeviceptr begin =
            address_ + row / extent.height * layout.slice + row % extent.height * layout.pitch;
        if (ranges->empty() || ranges->back().end < begin) {
            ranges->push_back({begin, begin});
        }
        ranges->back().end = std::max<ptx::U64>(ranges->back().end, begin + extent.width);
    }
    for (Region* region : regions_over(address_, bytes_)) {
        record_use(*region, {use_ == Use::write ? Touch::write : Touch::read, ranges, who});
    }
}

std::byte* Operand::data() const {
    if (pageable) {
        return reinterpret_cast<std::byte*>(address_);
    }
    const bool intact = covered(address_, bytes_, [&](const Region& region) {
        // Remapping under a graph is a proper use of virtual memory; under queued work it is not.
        return region.usable &&
               (region.id < checked_at_ || (captured_ && region.kind == Kind::mapped));
    });
    if (!intact) {
        illegal_access(address_, bytes_,
                       "queued work found it freed, unmapped, unregistered or not yet allocated");
    }
    return host_address(address_);
}

} // namespace ferrocu::sim
