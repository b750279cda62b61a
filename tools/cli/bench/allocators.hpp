// The allocators that are raced, behind one shape: `Held`, `take`, `give` and `empty_cache`.
#pragma once

#include "peer.h"

#include <dlfcn.h>

#include "race.hpp"

namespace cli {

/// The context's standard pool, through the public API.
struct OurPool {
    using Held = cu::DeviceBuffer<std::byte>;

    static cu::Result<Held> take(const cu::Stream& stream, std::size_t bytes) {
        return Held::allocate(stream, bytes);
    }
    static void give(const cu::Stream& /*stream*/, Held& held) { held = {}; }
};

/// One `cuMemAlloc` for each block.
struct Plain {
    using Held = CUdeviceptr;

    static cu::Result<Held> take(const cu::Stream& /*stream*/, std::size_t bytes) {
        CUdeviceptr address = 0;
        FERROCU_TRY(api().mem_alloc(&address, bytes));
        return address;
    }
    static void give(const cu::Stream& /*stream*/, Held& held) {
        api().mem_free.raw(std::exchange(held, 0));
    }
};

/// `cuMemAllocAsync` on a pool that keeps all it has, or a library that follows peer.h.
class Rival {
public:
    using Held = CUdeviceptr;

    static cu::Result<Rival> driver(const cu::Device& device) {
        const cu::driver::Entry<PFN_cuDeviceGetDefaultMemPool_v11020> get_pool(
            "cuDeviceGetDefaultMemPool", 11020);
        Rival rival;
        cuuint64_t keep_all = UINT64_MAX;
        FERROCU_TRY(get_pool(&rival.pool, device.native()));
        FERROCU_TRY(
            api().mem_pool_set_attribute(rival.pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all));
        return rival;
    }

    static cu::Result<Rival> load(const std::string& path) {
        const bool has_folder = path.find('/') != std::string::npos;
        void* library = dlopen((has_folder ? path : "./" + path).c_str(), RTLD_NOW | RTLD_LOCAL);
        const auto find = [&]<class Function>(Function*& function, const char* symbol) {
            return (function = reinterpret_cast<Function*>(dlsym(library, symbol))) != nullptr;
        };
        Rival rival;
        decltype(&peer_name) get_name = nullptr;
        if (library == nullptr || !find(get_name, "peer_name") ||
            !find(rival.allocate_, "peer_allocate") || !find(rival.free_, "peer_free")) {
            return cu::fail(cu::ErrorKind::io, "load a peer", dlerror());
        }
        rival.name = get_name();
        return rival;
    }

    [[nodiscard]] cu::Result<Held> take(const cu::Stream& stream, std::size_t bytes) const {
        CUdeviceptr address = 0;
        if (pool != nullptr) {
            FERROCU_TRY(allocate_async_(&address, bytes, stream.native()));
        } else if (address = reinterpret_cast<CUdeviceptr>(allocate_(bytes, stream.native()));
                   address == 0) {
            return cu::fail(CUDA_ERROR_OUT_OF_MEMORY, "allocate from " + name);
        }
        return address;
    }

    void give(const cu::Stream& stream, Held& held) const {
        if (const CUdeviceptr address = std::exchange(held, 0); address != 0 && pool != nullptr) {
            api().mem_free_async.raw(address, stream.native());
        } else if (address != 0) {
            free_(reinterpret_cast<void*>(address));
        }
    }

    void empty_cache() const {
        if (pool != nullptr) {
            api().mem_pool_trim_to.raw(pool, 0);
        } else {
            free_(nullptr);
        }
    }

    std::string name = "cuMemAllocAsync";
    CUmemoryPool pool = nullptr;

private:
    cu::driver::Entry<PFN_cuMemAllocAsync_v11020> allocate_async_{"cuMemAllocAsync", 11020};
    decltype(&peer_allocate) allocate_ = nullptr;
    decltype(&peer_free) free_ = nullptr;
};

} // namespace cli
