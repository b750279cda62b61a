#include "support.hpp"

#include <numeric>
#include <unistd.h>

namespace {

/// Two adjacent mappings of 2 MiB.
struct Mapped {
    Mapped() {
        CUmemAllocationProp properties{};
        properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location = on_device(0);
        OK(cuMemAddressReserve(&base, 8 * mib, 0, 0, 0));
        for (const CUdeviceptr at : {base, base + 2 * mib}) {
            CUmemGenericAllocationHandle handle = 0;
            OK(cuMemCreate(&handle, 2 * mib, &properties, 0));
            OK(cuMemMap(at, 2 * mib, 0, handle, 0));
            OK(cuMemRelease(handle));
        }
        const CUmemAccessDesc access{on_device(0), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        OK(cuMemSetAccess(base, 4 * mib, &access, 1));
    }

    void release() const {
        OK(cuMemUnmap(base, 4 * mib));
        OK(cuMemAddressFree(base, 8 * mib));
    }

    CUdeviceptr base = 0;
};

unsigned memory_type(CUdeviceptr address) {
    unsigned type = 0;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    void* value = &type;
    OK(cuPointerGetAttributes(1, &attribute, &value, address));
    return type;
}

cuuint64_t pool_size(CUmemoryPool pool, CUmemPool_attribute attribute) {
    cuuint64_t value = 0;
    OK(cuMemPoolGetAttribute(pool, attribute, &value));
    return value;
}

} // namespace

TEST_CASE("sizes and bounds are checked") {
    const Gpu gpu;
    CUdeviceptr block = 0;
    CHECK(cuMemAlloc(&block, 0) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cuMemAlloc(&block, mib * mib * 8) == CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemAlloc(&block, 100));
    CHECK(cuMemcpyHtoDAsync(block, gpu.pinned, 101, gpu.stream) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cuMemsetD32Async(block + 2, 0, 1, gpu.stream) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cuMemFree(block + 4) == CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("a pageable upload takes its bytes at once, and a pinned one in stream order") {
    const Gpu gpu;
    const Gate gate(gpu, gpu.stream);
    unsigned pageable = gpu.pinned[0] = 1;
    OK(cuMemcpyHtoDAsync(gpu.device, &pageable, 4, gpu.stream));
    OK(cuMemcpyHtoDAsync(gpu.device + 4, gpu.pinned, 4, gpu.stream));
    pageable = gpu.pinned[0] = 2;
    gate.open();
    CHECK(gpu.read(gpu.device) == 1);
    CHECK(gpu.read(gpu.device + 4) == 2);
}

TEST_CASE("registration goes by bytes, and a copy by its first byte") {
    const Gpu gpu;
    std::vector<char> memory(1000);
    char* middle = memory.data() + 100;
    OK(cuMemHostRegister(middle, 100, 0));
    CHECK(cuMemHostRegister(middle + 99, 10, 0) == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    CHECK(memory_type(reinterpret_cast<CUdeviceptr>(middle)) == CU_MEMORYTYPE_HOST);
    CHECK(memory_type(reinterpret_cast<CUdeviceptr>(middle - 1)) == 0);
    CHECK(memory_type(gpu.device + 8) == CU_MEMORYTYPE_DEVICE);
    OK(cuMemcpyHtoD(gpu.device, memory.data(), 1000));
    CHECK(cuMemcpyHtoD(gpu.device, middle, 101) == CUDA_ERROR_INVALID_VALUE);
    OK(cuMemHostUnregister(middle));
}

TEST_CASE("a box is copied out of a larger volume") {
    const Gpu gpu;
    std::iota(gpu.pinned, gpu.pinned + 64, 0U);
    OK(cuMemcpyHtoDAsync(gpu.device, gpu.pinned, 256, gpu.stream));
    std::vector<unsigned> box(4);
    CUDA_MEMCPY3D copy{};
    copy.srcMemoryType = CU_MEMORYTYPE_DEVICE;
    copy.srcDevice = gpu.device;
    copy.srcPitch = 16;
    copy.srcHeight = copy.srcXInBytes = copy.WidthInBytes = copy.dstPitch = 4;
    copy.srcY = copy.srcZ = 1;
    copy.dstMemoryType = CU_MEMORYTYPE_HOST;
    copy.dstHost = box.data();
    copy.dstHeight = copy.Height = copy.Depth = 2;
    OK(cuMemcpy3DAsync(&copy, gpu.stream));
    OK(cuStreamSynchronize(gpu.stream));
    CHECK(box == std::vector<unsigned>{21, 25, 37, 41});
    OK(cuMemsetD2D8Async(gpu.device, 16, 0xff, 4, 2, gpu.stream));
    CHECK(gpu.read(gpu.device + 16) == 0xffffffff);
    CHECK(gpu.read(gpu.device + 4) == 1);
    copy.srcPitch = 2;
    CHECK(cuMemcpy3DAsync(&copy, gpu.stream) == CUDA_ERROR_INVALID_VALUE);
}

#if CUDA_VERSION >= 13000
TEST_CASE("a batch copies every piece, but not on the legacy stream") {
    NEEDS_DRIVER(13000);
    const Gpu gpu;
    gpu.pinned[0] = 1;
    gpu.pinned[1] = 2;
    const auto host = reinterpret_cast<CUdeviceptr>(gpu.pinned);
    CUdeviceptr to[] = {gpu.device + 64, gpu.device}, from[] = {host, host + 4};
    std::size_t sizes[] = {4, 4}, start = 0;
    CUmemcpyAttributes attributes{};
    attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    CHECK(cuMemcpyBatchAsync(to, from, sizes, 2, &attributes, &start, 1, nullptr) ==
          CUDA_ERROR_INVALID_VALUE);
    OK(cuMemcpyBatchAsync(to, from, sizes, 2, &attributes, &start, 1, gpu.stream));
    CHECK(gpu.read(to[0]) == 1);
    CHECK(gpu.read(to[1]) == 2);
}
#endif

TEST_CASE("a copy spans adjacent mappings and no further") {
    const Gpu gpu;
    const Mapped mapped;
    std::iota(gpu.pinned, gpu.pinned + 2, 5U);
    OK(cuMemcpyHtoDAsync(mapped.base + 2 * mib - 4, gpu.pinned, 8, gpu.stream));
    CHECK(gpu.read(mapped.base + 2 * mib) == 6);
    CHECK(cuMemcpyHtoDAsync(mapped.base + 4 * mib, gpu.pinned, 8, gpu.stream) ==
          CUDA_ERROR_INVALID_VALUE);
    const unsigned on = 1;
    CHECK(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, mapped.base) ==
          CUDA_ERROR_NOT_SUPPORTED);
    mapped.release();
}

TEST_CASE("a pool keeps freed memory up to its threshold") {
    const Gpu gpu;
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = on_device(0);
    CUmemoryPool pool = nullptr;
    CUdeviceptr block = 0;
    cuuint64_t everything = UINT64_MAX;
    OK(cuMemPoolCreate(&pool, &properties));
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &everything));
    OK(cuMemAllocFromPoolAsync(&block, mib, pool, gpu.stream));
    OK(cuMemsetD32Async(block, 4, 1, gpu.stream));
    CHECK(gpu.read(block) == 4);
    CHECK(pool_size(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT) == mib);
    OK(cuMemFreeAsync(block, gpu.stream));
    OK(cuStreamSynchronize(gpu.stream));
    CHECK(pool_size(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) >= mib);
    OK(cuMemPoolTrimTo(pool, 0));
    CHECK(pool_size(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) == 0);
    OK(cuMemPoolDestroy(pool));
}

TEST_CASE("advice and prefetches can be read back, page by page") {
    NEEDS_DRIVER(12020);
    const Gpu gpu;
    CUdeviceptr managed = 0;
    OK(cuMemAllocManaged(&managed, 4 * mib, CU_MEM_ATTACH_GLOBAL));
    const auto query = [&](CUmem_range_attribute attribute, std::size_t size) {
        int value = -9;
        OK(cuMemRangeGetAttribute(&value, sizeof value, attribute, managed, size));
        return value;
    };
    OK(cuMemAdvise_v2(managed, 2 * mib, CU_MEM_ADVISE_SET_READ_MOSTLY, on_device(0)));
    OK(cuMemPrefetchAsync_v2(managed, 4 * mib, on_device(0), 0, gpu.stream));
    OK(cuStreamSynchronize(gpu.stream));
    CHECK(query(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, 2 * mib) == 1);
    CHECK(query(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, 4 * mib) == 0);
    CHECK(query(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, mib) == 0);
}

TEST_CASE("some calls take no NUMA node as a location") {
    NEEDS_DRIVER(12020);
    const Gpu gpu;
    CUdeviceptr managed = 0;
    CUmemPoolProps properties{};
    CUmemoryPool pool = nullptr;
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT;
    CHECK(cuMemPoolCreate(&pool, &properties) == CUDA_ERROR_INVALID_VALUE);
    OK(cuMemAllocManaged(&managed, mib, CU_MEM_ATTACH_GLOBAL));
    CHECK(cuMemAdvise_v2(managed, mib, CU_MEM_ADVISE_SET_ACCESSED_BY, properties.location) ==
          CUDA_ERROR_INVALID_VALUE);
    OK(cuMemFree(managed));
}

TEST_CASE("a stream cannot wait on or write a value in managed memory") {
    const Gpu gpu;
    CUdeviceptr managed = 0;
    OK(cuMemAllocManaged(&managed, 4, CU_MEM_ATTACH_GLOBAL));
    OK(cuMemsetD32(managed, 1, 1));
    CHECK(cuStreamWriteValue32(gpu.stream, managed, 1, 0) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cuStreamWaitValue32(gpu.stream, managed, 1, CU_STREAM_WAIT_VALUE_EQ) ==
          CUDA_ERROR_INVALID_VALUE);
    OK(cuMemFree(managed));
}

TEST_CASE("wide fills of rows have blocking forms") {
    const Gpu gpu;
    OK(cuMemsetD2D32(gpu.device, 512, 7, 2, 2));
    OK(cuMemsetD2D16(gpu.device, 512, 1, 2, 2));
    OK(cuStreamSynchronize(nullptr));
    CHECK(gpu.read(gpu.device + 512) == 0x10001);
    CHECK(gpu.read(gpu.device + 516) == 7);
}

TEST_CASE("setting SYNC_MEMOPS waits for the blocking calls that returned early") {
    const Gpu gpu;
    const unsigned on = 1;
    const Gate gate(gpu, nullptr);
    const auto opener = gate.open_soon();
    SUBCASE("a fill") {
        OK(cuMemsetD32(gpu.device, 1, 1));
    }
    SUBCASE("a copy") {
        OK(cuMemcpyDtoD(gpu.device, gpu.device + 4, 4));
    }
    OK(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, gpu.device));
    CHECK(gate.is_open());
}

TEST_CASE("a device pointer is given only for a current context") {
    const Gpu gpu;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
    CUdeviceptr address = 0;
    void* value = &address;
    OK(cuPointerGetAttributes(1, &attribute, &value, gpu.device));
    CHECK(address == gpu.device);
    std::thread([&] {
        CHECK(cuPointerGetAttribute(value, attribute, gpu.device) == CUDA_ERROR_INVALID_CONTEXT);
        CHECK(cuPointerGetAttributes(1, &attribute, &value, gpu.device) == CUDA_SUCCESS);
        CHECK(address == 0);
    }).join();
}

TEST_CASE("pinned memory is not for hardware decompression") {
    NEEDS_DRIVER(12080);
    const Gpu gpu;
    int capable = 0;
    OK(cuPointerGetAttribute(&capable, CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE,
                             reinterpret_cast<CUdeviceptr>(gpu.pinned)));
    CHECK(capable == 0);
}

TEST_CASE("addresses are reserved by the granule, and physical memory is mapped whole") {
    const Gpu gpu;
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = on_device(0);
    CUmemGenericAllocationHandle handle = 0;
    CUdeviceptr base = 0;
    CHECK(cuMemAddressReserve(&base, mib, 0, 0, 0) == CUDA_ERROR_INVALID_VALUE);
    OK(cuMemAddressReserve(&base, 4 * mib, 0, 0, 0));
    OK(cuMemCreate(&handle, 4 * mib, &properties, 0));
    CHECK(cuMemMap(base, 2 * mib, 0, handle, 0) == CUDA_ERROR_NOT_SUPPORTED);
    OK(cuMemRelease(handle));
    OK(cuMemAddressFree(base, 4 * mib));
}

TEST_CASE("memory can be freed on a thread that has no context") {
    const Gpu gpu;
    CUdeviceptr block = 0;
    void* pinned = nullptr;
    OK(cuMemAlloc(&block, 4));
    OK(cuMemAllocHost(&pinned, 4));
    std::thread([&] {
        CHECK(cuMemFree(block) == CUDA_SUCCESS);
        CHECK(cuMemFreeHost(pinned) == CUDA_SUCCESS);
    }).join();
}

TEST_CASE("whole pages are exported as a dma-buf") {
    const Gpu gpu;
    int supported = 0, descriptor = -1;
    OK(cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 0));
    if (supported == 0) {
        SKIP("needs dma-buf");
    }
    CUdeviceptr block = 0;
    constexpr auto type = CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
    OK(cuMemAlloc(&block, 2 * mib));
    CHECK(cuMemGetHandleForAddressRange(&descriptor, block + 1, mib, type, 0) ==
          CUDA_ERROR_INVALID_VALUE);
    OK(cuMemGetHandleForAddressRange(&descriptor, block, mib, type, 0));
    CHECK(close(descriptor) == 0);
}

TEST_CASE("a huge allocation is cheap, counted and not zeroed") {
    SIMULATOR_ONLY();
    const Gpu gpu(0);
    std::size_t before = 0, after = 0;
    CUdeviceptr block = 0;
    OK(cuMemGetInfo(&before, nullptr));
    OK(cuMemAlloc(&block, before / 2));
    OK(cuMemGetInfo(&after, nullptr));
    CHECK(after <= before - before / 2);
    CHECK(gpu.read(block) != 0);
    CHECK(ferrocu_sim()->host_pointer(block, before / 2) != nullptr);
    CHECK(ferrocu_sim()->host_pointer(block + 1, before / 2) == nullptr);
}

TEST_CASE("freeing waits for queued work, and stale addresses are refused") {
    SIMULATOR_ONLY();
    const Gpu gpu(0);
    OK(cuMemsetD32Async(gpu.device, 8, 1, gpu.stream));
    OK(cuMemcpyDtoHAsync(gpu.pinned, gpu.device, 4, gpu.stream));
    OK(cuMemFree(gpu.device));
    CHECK(gpu.pinned[0] == 8);
    CHECK(cuMemcpy(reinterpret_cast<CUdeviceptr>(gpu.pinned), gpu.device, 4) ==
          CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("memory that is gone when its work runs is a sticky fault") {
    SIMULATOR_ONLY();
    const Gpu gpu(0);
    CUdeviceptr block = 0;
    SUBCASE("unmapped") {
        const Mapped mapped;
        OK(cuMemsetD8Async(mapped.base, 0, 1, gpu.stream));
        mapped.release();
    }
    SUBCASE("freed in another stream's order") {
        OK(cuMemAllocAsync(&block, 4, gpu.other));
        const Gate gate(gpu, gpu.stream);
        OK(cuMemsetD8Async(block, 0, 1, gpu.stream));
        OK(cuMemFreeAsync(block, gpu.other));
        OK(cuStreamSynchronize(gpu.other));
    }
    CHECK(cuStreamSynchronize(gpu.stream) == CUDA_ERROR_ILLEGAL_ADDRESS);
    CHECK(cuMemAlloc(&block, 1) == CUDA_ERROR_ILLEGAL_ADDRESS);
}
