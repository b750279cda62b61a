// Access to a GPU's memory by other GPUs and by network cards.
#include "call.hpp"

#include "core/context.hpp"
#include "core/device.hpp"
#include "core/region.hpp"

#include <algorithm>

using namespace ferrocu::sim;

CUresult cuDeviceCanAccessPeer(int* possible, CUdevice device, CUdevice peer) {
    return call(__func__, Needs::init, [&] { required(possible) = can_access_peer(device, peer); });
}

CUresult cuCtxEnablePeerAccess(CUcontext handle, unsigned flags) {
    return call(__func__, [&] {
        const ContextPtr context = owner(current_context());
        const ContextPtr peer = owner(context_at(handle));
        require(flags == 0);
        require(peer != context, CUDA_ERROR_INVALID_CONTEXT);
        require(can_access_peer(context->device, peer->device), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
        require(context->peers.insert(peer.get()).second, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    });
}

CUresult cuCtxDisablePeerAccess(CUcontext handle) {
    return call(__func__, [&] {
        const ContextPtr context = owner(current_context());
        require(context->peers.erase(owner(context_at(handle)).get()) == 1,
                CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
    });
}

CUresult cuMemGetHandleForAddressRange(void* handle, CUdeviceptr address, size_t size,
                                       CUmemRangeHandleType type, unsigned long long flags) {
    return call(__func__, [&] {
        require(device_at(current_context()->device).model->data_centre, CUDA_ERROR_NOT_SUPPORTED);
        require(handle != nullptr && type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && flags <= 1);
        require(size > 0 && size % page_size() == 0 && address % page_size() == 0);
        // The last page need only begin inside the allocation.
        const auto regions = regions_over(address, size - page_size() + 1);
        require(!regions.empty() && std::ranges::all_of(regions, [&](const Region* region) {
            return (region->kind == Kind::device || region->kind == Kind::mapped ||
                    (region->kind == Kind::pinned && device_at(region->device).model->coherent)) &&
                   region->device == regions.front()->device;
        }));
        *static_cast<int*>(handle) = create_memory_file(size);
    });
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
                                    CUflushGPUDirectRDMAWritesScope scope) {
    // No card writes to simulated memory, so the checks are all there is to do.
    return call(__func__, [&] {
        require(device_at(current_context()->device).model->data_centre, CUDA_ERROR_NOT_SUPPORTED);
        require(target == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX);
        require(scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER ||
                scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES);
    });
}
