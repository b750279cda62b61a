module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.memory;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.device;
import ferrocu.context;

extern "C++" namespace ferrocu::detail {
namespace {

CUmemAllocationProp properties_for(const Core& core) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = core.identity().device.ordinal();
    return properties;
}

Result<> map_piece(const CUmemAllocationProp& properties, std::uint64_t address, std::size_t size) {
    CUmemGenericAllocationHandle memory = 0;
    FERROCU_TRY(api().mem_create(&memory, size, &properties, 0));
    // The mapping keeps the memory, so unmapping is all that it takes to free it.
    const auto let_go = gsl::finally([&] { insist(api().mem_release, memory); });
    return api().mem_map(address, size, 0, memory, 0);
}

/// All memory that peers need a grant for, with the root context that it belongs to.
struct Grantable {
    /// Also held while a reservation's pieces change.
    std::mutex mutex;
    std::map<const Reservation::Pieces*, const Identity*> reservations;
    std::map<CUmemoryPool, const Identity*> pools;
    /// For each context, how many grants each GPU has.
    std::map<const Identity*, std::map<int, unsigned>> grants;
};

Grantable& grantable() {
    static auto& all = *new Grantable;
    return all;
}

CUmemAccessDesc access_for(int ordinal, bool is_allowed) {
    CUmemAccessDesc access{};
    access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    access.location.id = ordinal;
    access.flags = is_allowed ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    return access;
}

/// Changes as much as it can, and gives the first failure.
Result<> set_access(const Identity& owner, int ordinal, bool is_allowed) {
    const CUmemAccessDesc access = access_for(ordinal, is_allowed);
    Result<> first;
    const auto keep = [&](const Result<>& result) { first = first ? result : first; };
    for (const auto& [pieces, context] : grantable().reservations) {
        if (context == &owner) {
            for (const auto& [address, size] : *pieces) {
                keep(api().mem_set_access(address, size, &access, 1));
            }
        }
    }
    for (const auto& [pool, context] : grantable().pools) {
        if (context == &owner) {
            keep(api().mem_pool_set_access(pool, &access, 1));
        }
    }
    return first;
}

} // namespace

Result<std::size_t> mapping_granule(const Core& core) {
    std::size_t granule = 0;
    if (FERROCU_TRY(core.identity().device.attribute(
            CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)) != 0) {
        const auto properties = properties_for(core);
        FERROCU_TRY(api().mem_get_allocation_granularity(&granule, &properties,
                                                         CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    }
    return granule;
}

Result<std::shared_ptr<Reservation>> Reservation::create(const std::shared_ptr<Core>& core,
                                                         std::size_t size, std::size_t granule) {
    const auto entered = FERROCU_TRY(core->enter());
    const Relaxed relaxed;
    size = round_up(size, granule);
    CUdeviceptr address = 0;
    FERROCU_TRY(api().mem_address_reserve(&address, size, granule, 0, 0));
    return std::shared_ptr<Reservation>(new Reservation(core, address, size));
}

Reservation::Reservation(std::shared_ptr<Core> core, std::uint64_t address, std::size_t size)
    : core_(std::move(core)), address_(address), size_(size) {
    const std::scoped_lock lock(grantable().mutex);
    grantable().reservations[pieces_.get()] = core_->identity().root;
}

Reservation::~Reservation() {
    release({.core = core_,
             .outlives_context = true,
             .run = [left = pieces_, address = address_, size = size_]() -> Result<> {
                 // Not in the destructor: a host callback must not wait for this lock.
                 const std::scoped_lock lock(grantable().mutex);
                 grantable().reservations.erase(left.get());
                 for (; !left->empty(); left->erase(left->begin())) {
                     FERROCU_TRY(api().mem_unmap(left->begin()->first, left->begin()->second));
                 }
                 return api().mem_address_free(address, size);
             }});
}

Result<> Reservation::map(std::uint64_t address, std::size_t size, std::size_t piece) {
    const auto entered = FERROCU_TRY(core_->enter());
    const Relaxed relaxed;
    const auto properties = properties_for(*core_);
    Pieces added;
    const auto undo = gsl::finally([&] {
        for (const auto& [start, length] : added) {
            insist(api().mem_unmap, start, length);
        }
    });
    for (std::size_t done = 0; done < size; done += piece) {
        const std::size_t length = std::min(piece, size - done);
        FERROCU_TRY(map_piece(properties, address + done, length));
        added[address + done] = length;
    }
    const std::scoped_lock lock(grantable().mutex);
    std::vector access{access_for(properties.location.id, true)};
    for (const auto& [ordinal, count] : grantable().grants[core_->identity().root]) {
        access.push_back(access_for(ordinal, true));
    }
    FERROCU_TRY(api().mem_set_access(address, size, access.data(), access.size()));
    pieces_->merge(added);
    return {};
}

Result<> Reservation::unmap(std::uint64_t address) {
    const auto entered = FERROCU_TRY(core_->enter());
    const Relaxed relaxed;
    const std::scoped_lock lock(grantable().mutex);
    FERROCU_TRY(api().mem_unmap(address, pieces_->at(address)));
    pieces_->erase(address);
    return {};
}

Result<> grant_peer(const Identity& owner, int ordinal) {
    const std::scoped_lock lock(grantable().mutex);
    auto& counts = grantable().grants[&owner];
    if (!counts.contains(ordinal)) {
        if (auto granted = set_access(owner, ordinal, true); !granted) {
            [[maybe_unused]] const auto undone = set_access(owner, ordinal, false);
            return granted;
        }
    }
    ++counts[ordinal];
    return {};
}

Result<> revoke_peer(const Identity& owner, int ordinal) {
    const std::scoped_lock lock(grantable().mutex);
    auto& counts = grantable().grants[&owner];
    if (counts[ordinal] > 1) {
        --counts[ordinal];
        return {};
    }
    counts.erase(ordinal);
    return set_access(owner, ordinal, false);
}

Result<> enrol_pool(const Core& core, CUmemoryPool pool) {
    const std::scoped_lock lock(grantable().mutex);
    for (const auto& [ordinal, count] : grantable().grants[core.identity().root]) {
        const CUmemAccessDesc access = access_for(ordinal, true);
        FERROCU_TRY(api().mem_pool_set_access(pool, &access, 1));
    }
    grantable().pools[pool] = core.identity().root;
    return {};
}

void withdraw_pool(CUmemoryPool pool) noexcept {
    const std::scoped_lock lock(grantable().mutex);
    grantable().pools.erase(pool);
}

} // namespace ferrocu::detail
