// Telling a memory checker where the pool's buffers are, by NVTX's annotations.
#if __has_include(<nvtx3/nvToolsExtMem.h>)
#include <nvtx3/nvToolsExtMem.h>
#endif

import ferrocu.memory.impl;

namespace ferrocu::detail {
namespace {

#ifdef NVTX_EXT_COMPATID_MEM

/// Each block is a heap, in which only the buffer's own bytes are a region.
class Annotations {
public:
    void add(const Block& block, std::size_t bytes) {
        const std::scoped_lock lock(mutex_);
        remove_over(block);
        Heap& heap = heaps_[block.address + block.size];
        heap.start = reinterpret_cast<const void*>(block.address);

        const nvtxMemVirtualRangeDesc_t whole{block.size, heap.start};
        auto described = sized<nvtxMemHeapDesc_t>();
        described.usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR;
        described.type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
        described.typeSpecificDescSize = sizeof whole;
        described.typeSpecificDesc = &whole;
        described.messageType = NVTX_MESSAGE_TYPE_ASCII;
        described.message.ascii = "ferrocu";
        heap.handle = nvtxMemHeapRegister(domain_, &described);

        const nvtxMemVirtualRangeDesc_t own{bytes, heap.start};
        auto batch = sized<nvtxMemRegionsRegisterBatch_t>();
        batch.regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
        batch.heap = heap.handle;
        batch.regionCount = 1;
        batch.regionDescElementSize = sizeof own;
        batch.regionDescElements = &own;
        nvtxMemRegionsRegister(domain_, &batch);
    }

    void remove(const Block& block) noexcept {
        const std::scoped_lock lock(mutex_);
        remove_over(block);
    }

private:
    struct Heap {
        const void* start = nullptr;
        nvtxMemHeapHandle_t handle = nullptr;
    };

    template <class Description>
    static Description sized() noexcept {
        Description description{};
        description.extCompatID = NVTX_EXT_COMPATID_MEM;
        description.structSize = sizeof description;
        return description;
    }

    void remove_over(const Block& block) noexcept {
        for (auto each = heaps_.upper_bound(block.address);
             each != heaps_.end() &&
             reinterpret_cast<std::uintptr_t>(each->second.start) < block.address + block.size;
             each = heaps_.erase(each)) {
            const nvtxMemRegionRef_t region{.pointer = each->second.start};
            auto batch = sized<nvtxMemRegionsUnregisterBatch_t>();
            batch.refType = NVTX_MEM_REGION_REF_TYPE_POINTER;
            batch.refCount = 1;
            batch.refElementSize = sizeof region;
            batch.refElements = &region;
            nvtxMemRegionsUnregister(domain_, &batch);
            nvtxMemHeapUnregister(domain_, each->second.handle);
        }
    }

    std::mutex mutex_;
    nvtxDomainHandle_t domain_ = nvtxDomainCreateA("ferrocu");
    /// By their ends.
    std::map<std::uint64_t, Heap> heaps_;
};

#else

/// This toolkit's NVTX cannot describe memory.
struct Annotations {
    void add(const Block& /*block*/, std::size_t /*bytes*/) {}
    void remove(const Block& /*block*/) noexcept {}
};

#endif

} // namespace

Result<bool> has_guards() {
    struct Setting {
        Result<bool> is_on = switch_setting("FERROCU_GUARDS");
    };
    return process_wide<Setting>().is_on;
}

void annotate(Block& block, std::size_t bytes) {
    process_wide<Annotations>().add(block, bytes);
    block.is_watched = true;
}

void end_annotation(const Block& block) noexcept {
    // A graph that holds it may still use it. Its annotation then ends when the memory is reused.
    if (block.holders.load(std::memory_order_relaxed) == 1) {
        process_wide<Annotations>().remove(block);
    }
}

} // namespace ferrocu::detail
