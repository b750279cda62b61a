// The simulator as a tool for NVTX's memory annotations, by which a pool says where its buffers
// are.
#if __has_include(<nvtx3/nvToolsExtMem.h>)

#include "core/order.hpp"
#include "core/region.hpp"

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExtMem.h>
#define NVTX_EXT_TYPES_GUARD
#include <nvtx3/nvtxDetail/nvtxExtTypes.h>

#include <algorithm>
#include <span>

using namespace ferrocu::sim;

namespace {

/// The buffers by their heaps, of which ferrocu gives each its own.
std::map<nvtxMemHeapHandle_t, std::vector<std::shared_ptr<PoolBuffer>>>& pool_heaps() {
    static auto* const all = new std::remove_reference_t<decltype(pool_heaps())>;
    return *all;
}

Range range_of(const void* description) {
    const auto& given = *static_cast<const nvtxMemVirtualRangeDesc_t*>(description);
    return {address_of(given.ptr), address_of(given.ptr) + given.size};
}

/// Work that is still queued sees the buffers as they were when it was launched.
void drop_old_buffers(Region& region) {
    if (--region.buffers_until_pruning != 0) {
        return;
    }
    const std::uint64_t oldest = oldest_queued_id();
    region.buffers_until_pruning = 64;
    for (auto& [address, in_turn] : region.buffers) {
        std::erase_if(in_turn, [&](const auto& each) { return each->freed < oldest; });
        region.buffers_until_pruning += in_turn.size();
    }
    std::erase_if(region.buffers, [](const auto& entry) { return entry.second.empty(); });
}

nvtxMemHeapHandle_t register_heap(nvtxDomainHandle_t /*domain*/, const nvtxMemHeapDesc_t* heap) {
    // Another library's heap may cover only a part of its mapping.
    if (in_forked_child() || heap->messageType != NVTX_MESSAGE_TYPE_ASCII ||
        heap->message.ascii != std::string_view("ferrocu")) {
        return nullptr;
    }
    const Lock lock;
    auto* const handle = reinterpret_cast<nvtxMemHeapHandle_t>(next_id());
    pool_heaps()[handle];
    return handle;
}

void register_regions(nvtxDomainHandle_t /*domain*/, const nvtxMemRegionsRegisterBatch_t* batch) {
    if (batch->heap == nullptr || in_forked_child()) {
        return;
    }
    const Lock lock;
    const auto heap = pool_heaps().find(batch->heap);
    const auto* ranges = static_cast<const nvtxMemVirtualRangeDesc_t*>(batch->regionDescElements);
    for (const auto& each :
         std::span(ranges, heap != pool_heaps().end() ? batch->regionCount : 0)) {
        const auto& buffer =
            heap->second.emplace_back(std::make_shared<PoolBuffer>(PoolBuffer{range_of(&each)}));
        for (Region* region : regions_over(buffer->range.begin, each.size)) {
            drop_old_buffers(*region);
            region->buffers[buffer->range.begin].push_back(buffer);
        }
    }
}

void unregister_heap(nvtxDomainHandle_t /*domain*/, nvtxMemHeapHandle_t handle) {
    if (in_forked_child()) {
        return;
    }
    const Lock lock;
    if (const auto heap = pool_heaps().extract(handle)) {
        for (const auto& buffer : heap.mapped()) {
            buffer->freed = next_id();
        }
    }
}

} // namespace

extern "C" [[gnu::visibility("default")]] int
InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t* module) {
    if (module->moduleId == NVTX_EXT_MODULEID_MEM && module->compatId == NVTX_EXT_COMPATID_MEM) {
        std::intptr_t* slots = module->segments[0].functionSlots;
        slots[NVTX3EXT_CBID_nvtxMemHeapRegister] = reinterpret_cast<std::intptr_t>(register_heap);
        slots[NVTX3EXT_CBID_nvtxMemRegionsRegister] =
            reinterpret_cast<std::intptr_t>(register_regions);
        slots[NVTX3EXT_CBID_nvtxMemHeapUnregister] =
            reinterpret_cast<std::intptr_t>(unregister_heap);
    }
    return 1;
}

#endif
