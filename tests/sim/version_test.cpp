// The rules that differ between driver versions.
#include "support.hpp"

#include <array>
#include <cstring>

namespace {

/// Runs the case on each simulated version. True in those runs and on a GPU, which has one.
bool is_on_one_version() {
    if (test::is_child() || ferrocu_sim() == nullptr) {
        OK(cuInit(0));
        return true;
    }
    for (const std::string version : {"12.0", "12.4", "12.6", "12.9", "13.0", "13.1", "13.2"}) {
        CAPTURE(version);
        const test::Outcome outcome = test::run_this_case({"FERROCU_SIM_DRIVER=" + version});
        CHECK_MESSAGE(outcome.status == 0, outcome.output);
    }
    return false;
}

struct Split {
    Split() {
        unsigned count = 2;
        OK(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
        OK(cuDevSmResourceSplitByCount(parts.data(), &count, &whole, &parts[2], 0, 8));
    }

    CUdevResource whole{};
    /// Two groups and the remainder.
    std::array<CUdevResource, 3> parts{};
};

} // namespace

TEST_CASE("an old driver hides what came after it") {
    ON_MACHINE("FERROCU_SIM_DRIVER=12.4");
    void* function = nullptr;
    OK(cuInit(0));
    CHECK(cuGetProcAddress("cuGreenCtxStreamCreate", &function, 12050, 0, nullptr) ==
          CUDA_ERROR_INVALID_VALUE);
    OK(cuGetProcAddress("cuGreenCtxStreamCreate", &function, 12040, 0, nullptr));
    CHECK(function == nullptr);
    const Split split;
    unsigned fields[2];
    std::memcpy(fields, split.whole._oversize, sizeof fields);
    CHECK((fields[0] == 132 && fields[1] == 0));
}

TEST_CASE("a context flag and a pool's limit are refused before their versions") {
    if (!is_on_one_version()) {
        return;
    }
    const int driver = installed_driver();
    CHECK((cuDevicePrimaryCtxSetFlags(0, CU_CTX_SYNC_MEMOPS) == CUDA_SUCCESS) == (driver >= 12010));
    OK(cuDevicePrimaryCtxSetFlags(0, 0));
    CUmemPoolProps properties{};
    CUmemoryPool pool = nullptr;
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = on_device(0);
    properties.maxSize = 64 * mib;
    REQUIRE((cuMemPoolCreate(&pool, &properties) == CUDA_SUCCESS) == (driver >= 12020));
    if (pool != nullptr) {
        OK(cuMemPoolDestroy(pool));
    }
}

TEST_CASE("each version has its rules for splitting and merging SMs") {
    if (!is_on_one_version()) {
        return;
    }
    NEEDS_DRIVER(12040);
    const int driver = installed_driver();
    Split split;
    CUdevResourceDesc descriptor = nullptr;
    const auto merges = [&](std::size_t first) {
        return cuDevResourceGenerateDesc(&descriptor, &split.parts.at(first), 2) == CUDA_SUCCESS;
    };
    CHECK(merges(0) == (driver >= 12060));
    CHECK(merges(1) == (driver >= 12060 && driver < 13010));
    unsigned count = 0;
    const CUresult finely = cuDevSmResourceSplitByCount(
        nullptr, &count, &split.whole, nullptr, CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING, 2);
    CHECK((finely == CUDA_SUCCESS) == (driver >= 12060));
}

TEST_CASE("each version has its rules for a green context's streams") {
    if (!is_on_one_version()) {
        return;
    }
    NEEDS_DRIVER(12050);
    const int driver = installed_driver();
    Split split;
    CUdevResourceDesc descriptor = nullptr;
    CUgreenCtx green = nullptr;
    CUstream stream = nullptr;
    CUcontext primary = nullptr, found = nullptr;
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuDevResourceGenerateDesc(&descriptor, split.parts.data(), 1));
    OK(cuGreenCtxCreate(&green, descriptor, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    OK(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    CHECK(cuStreamGetCtx(stream, &found) ==
          (driver >= 13000 ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED));
    OK(cuGreenCtxDestroy(green));
    if (driver >= 13000) { // earlier ones do not say what happens
        constexpr int detached = 917;
        CHECK(cuStreamQuery(stream) ==
              (driver >= 13010 ? detached : int{CUDA_ERROR_CONTEXT_IS_DESTROYED}));
        CHECK((cuStreamDestroy(stream) == CUDA_SUCCESS) == (driver >= 13010));
    }
    OK(cuDevicePrimaryCtxRelease(0));
}
