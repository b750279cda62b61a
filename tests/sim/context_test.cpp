#include "support.hpp"

#include <cstring>
#include <thread>

TEST_CASE("a name and a version choose the ABI revision") {
    const auto find = [](const char* name, int version, CUdriverProcAddressQueryResult expected) {
        void* function = nullptr;
        CUdriverProcAddressQueryResult status{};
        OK(cuGetProcAddress(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, &status));
        CHECK(status == expected);
        CHECK((function != nullptr) == (expected == CU_GET_PROC_ADDRESS_SUCCESS));
        return function;
    };
    OK(cuInit(0));
    void* classic = find("cuCtxCreate", 3020, CU_GET_PROC_ADDRESS_SUCCESS);
    CHECK(classic == find("cuCtxCreate", 11000, CU_GET_PROC_ADDRESS_SUCCESS));
    CHECK(classic != find("cuCtxCreate", 12000, CU_GET_PROC_ADDRESS_SUCCESS));
    find("cuMemAllocAsync", 11000, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
    find("cuNoSuchThing", 12000, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    CHECK(cuGetProcAddress("cuInit", &classic, 99000, 0, nullptr) == CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("errors have names") {
    const char* name = nullptr;
    OK(cuGetErrorName(CUDA_ERROR_NOT_READY, &name));
    CHECK(std::strcmp(name, "CUDA_ERROR_NOT_READY") == 0);
    CHECK(cuGetErrorString(static_cast<CUresult>(99), &name) == CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("a device is found by its PCI address") {
    OK(cuInit(0));
    char address[32];
    CUdevice device = -1;
    OK(cuDeviceGetPCIBusId(address, sizeof address, 0));
    OK(cuDeviceGetByPCIBusId(&device, address));
    CHECK(device == 0);
    CHECK(cuDeviceGetByPCIBusId(&device, "7fff:fe:1f.0") != CUDA_SUCCESS);
    CHECK(cuDeviceGet(&device, 1000) == CUDA_ERROR_INVALID_DEVICE);
}

TEST_CASE("the primary context keeps its handle and changes its id across a reset") {
    OK(cuInit(0));
    CUcontext first = nullptr, second = nullptr, current = nullptr;
    unsigned long long before = 0, after = 0;
    OK(cuDevicePrimaryCtxRetain(&first, 0));
    OK(cuCtxGetCurrent(&current));
    CHECK(current == nullptr);
    OK(cuCtxGetId(first, &before));
    OK(cuDevicePrimaryCtxReset(0));
    CHECK(cuCtxGetId(first, &after) == CUDA_ERROR_CONTEXT_IS_DESTROYED);
    OK(cuDevicePrimaryCtxRetain(&second, 0));
    OK(cuCtxGetId(second, &after));
    CHECK(first == second);
    CHECK(before != after);
    OK(cuDevicePrimaryCtxRelease(0));
    OK(cuDevicePrimaryCtxRelease(0));
    CHECK(cuDevicePrimaryCtxRelease(0) == CUDA_ERROR_INVALID_CONTEXT);
}

TEST_CASE("the primary context always maps host memory, and takes no flag for it") {
    OK(cuInit(0));
    CUcontext primary = nullptr;
    unsigned flags = 0;
    CHECK(cuDevicePrimaryCtxSetFlags(0, CU_CTX_MAP_HOST) == CUDA_ERROR_INVALID_VALUE);
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuCtxPushCurrent(primary));
    OK(cuCtxGetFlags(&flags));
    CHECK(flags == CU_CTX_MAP_HOST);
    OK(cuCtxPopCurrent(nullptr));
    OK(cuDevicePrimaryCtxRelease(0));
}

TEST_CASE("destroying a context pops it and ends its registrations") {
    const Gpu outer;
    std::vector<char> memory(100);
    {
        const Gpu inner(0);
        OK(cuMemHostRegister(memory.data(), memory.size(), CU_MEMHOSTREGISTER_PORTABLE));
        CHECK(cuEventRecord(make_event(), outer.stream) == CUDA_ERROR_INVALID_HANDLE);
    }
    CUcontext current = nullptr;
    OK(cuCtxGetCurrent(&current));
    CHECK(current == outer.context);
    CHECK(cuMemHostUnregister(memory.data()) == CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

TEST_CASE("green contexts get the SMs of a split") {
    NEEDS_DRIVER(12060);
    OK(cuInit(0));
    CUdevResource whole{}, groups[2]{}, rest{}, granted{};
    unsigned count = 2;
    OK(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
    OK(cuDevSmResourceSplitByCount(groups, &count, &whole, &rest, 0, 8));
    REQUIRE(count == 2);
    CHECK(2 * groups[0].sm.smCount + rest.sm.smCount == whole.sm.smCount);

    CUdevResourceDesc descriptor = nullptr;
    CUgreenCtx green = nullptr, found = nullptr;
    CUcontext converted = nullptr, context = nullptr;
    CUstream stream = nullptr;
    OK(cuDevResourceGenerateDesc(&descriptor, groups, 2));
    OK(cuGreenCtxCreate(&green, descriptor, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    OK(cuGreenCtxGetDevResource(green, &granted, CU_DEV_RESOURCE_TYPE_SM));
    CHECK(granted.sm.smCount == 2 * groups[0].sm.smCount);
    OK(cuCtxFromGreenCtx(&converted, green));
    OK(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    OK(cuStreamGetCtx_v2(stream, &context, &found));
    CHECK(found == green);
    CHECK(context != converted);
    CHECK(cuCtxDestroy(converted) == CUDA_ERROR_INVALID_CONTEXT);
    if (ferrocu_sim() != nullptr) {
        OK(cuCtxPushCurrent(converted));
        std::thread([&] {
            CHECK(cuCtxPushCurrent(converted) == CUDA_ERROR_CONTEXT_ALREADY_IN_USE);
        }).join();
        OK(cuCtxPopCurrent(nullptr));
    }
    OK(cuStreamDestroy(stream));
    OK(cuGreenCtxDestroy(green));
}

TEST_CASE("132 SMs split as they do on an H100") {
    NEEDS_DRIVER(12040);
    OK(cuInit(0));
    CUdevResource whole{}, group{};
    OK(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
    if (whole.sm.smCount != 132) {
        SKIP("needs 132 SMs");
    }
    unsigned count = 0;
    OK(cuDevSmResourceSplitByCount(nullptr, &count, &whole, nullptr, 0, 8));
    CHECK(count == 15);
    for (const auto& [wanted, granted] : {std::pair{20U, 24U}, {128U, 128U}, {131U, 132U}}) {
        count = 1;
        OK(cuDevSmResourceSplitByCount(&group, &count, &whole, nullptr, 0, wanted));
        CHECK(group.sm.smCount == granted);
    }
}

TEST_CASE("chosen calls fail on demand") {
    SIMULATOR_ONLY();
    const Gpu gpu(0);
    const auto& sim = *ferrocu_sim();
    const auto fired = sim.faults_fired();
    const auto calls = sim.calls("cuMemAlloc");
    CUdeviceptr block = 0;
    for (const char* malformed : {"cuNothing", "cuMemAlloc:0", "cuMemAlloc:1:NOPE", "*:1,"}) {
        CHECK(sim.fail(malformed) == -1);
    }
    REQUIRE(sim.fail(" CUMEMALLOC_v2 : 2 , cuStreamQuery:1+:not_supported") == 0);
    OK(cuMemAlloc(&block, 1));
    CHECK(cuMemAlloc(&block, 1) == CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemAlloc(&block, 1));
    CHECK(cuStreamQuery(gpu.stream) == CUDA_ERROR_NOT_SUPPORTED);
    CHECK(cuStreamQuery(gpu.stream) == CUDA_ERROR_NOT_SUPPORTED);
    CHECK(sim.faults_fired() == fired + 3);
    CHECK(sim.calls("cuMemAlloc") == calls + 3);

    REQUIRE(sim.fail("*:1:700") == 0);
    CHECK(cuCtxSynchronize() == CUDA_ERROR_ILLEGAL_ADDRESS);
    CHECK(cuMemFree(block) == CUDA_ERROR_ILLEGAL_ADDRESS);
    sim.clear_sticky();
    OK(cuMemFree(block));
}

TEST_CASE("usage counts what is held, and a context takes its objects with it") {
    SIMULATOR_ONLY();
    const auto before = ferrocu_sim()->usage();
    {
        const Gpu gpu(0);
        const auto during = ferrocu_sim()->usage();
        CHECK(during.contexts == before.contexts + 1);
        CHECK(during.streams == before.streams + 2);
        CHECK(during.device_bytes == before.device_bytes + Gpu::bytes);
        CHECK(during.pinned_bytes == before.pinned_bytes + Gpu::bytes);
    }
    const auto after = ferrocu_sim()->usage();
    CHECK(std::memcmp(&before, &after, sizeof before) == 0);
}
