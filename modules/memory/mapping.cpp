module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.memory;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.device;
import ferrocu.context;

namespace ferrocu::detail {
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

Reservation::~Reservation() {
    const auto left = std::make_shared<Pieces>(std::move(pieces_));
    release({.core = core_,
             .outlives_context = true,
             .run = [left, address = address_, size = size_]() -> Result<> {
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
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    FERROCU_TRY(api().mem_set_access(address, size, &access, 1));
    pieces_.merge(added);
    return {};
}

Result<> Reservation::unmap(std::uint64_t address) {
    const auto entered = FERROCU_TRY(core_->enter());
    const Relaxed relaxed;
    FERROCU_TRY(api().mem_unmap(address, pieces_.at(address)));
    pieces_.erase(address);
    return {};
}

} // namespace ferrocu::detail
