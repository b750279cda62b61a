#include "support.hpp"

#include <functional>
#include <thread>

namespace {

CUgraphExec end_and_instantiate(CUstream stream, std::size_t expected_nodes) {
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    std::size_t nodes = 0;
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphGetNodes(graph, nullptr, &nodes));
    CHECK(nodes == expected_nodes);
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    return executable;
}

/// The results of an action during a capture, and of ending that capture.
using Results = std::pair<CUresult, CUresult>;

Results during(CUstream stream, CUstreamCaptureMode mode, const std::function<CUresult()>& action) {
    OK(cuStreamBeginCapture(stream, mode));
    const CUresult result = action();
    CUgraph graph = nullptr;
    const CUresult end = cuStreamEndCapture(stream, &graph);
    if (end == CUDA_SUCCESS) {
        OK(cuGraphDestroy(graph));
    }
    return {result, end};
}

Results during_global(const Gpu& gpu, const std::function<CUresult()>& action) {
    return during(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL, action);
}

constexpr const char* idle_ptx =
    ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry idle() { ret; }\n";

CUresult allocate() {
    CUdeviceptr block = 0;
    return cuMemAlloc(&block, 64);
}

CUresult allocate_on_another_thread(CUcontext context) {
    CUresult result = CUDA_ERROR_UNKNOWN;
    std::thread([&] {
        cuCtxSetCurrent(context);
        result = allocate();
    }).join();
    return result;
}

constexpr Results fine{CUDA_SUCCESS, CUDA_SUCCESS};
constexpr Results refused{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                          CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};

} // namespace

TEST_CASE("a graph with a joined branch reads pageable memory at each replay") {
    const Gpu gpu;
    unsigned source = 0;
    int runs = 0;
    CUevent event = make_event();
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuEventRecord(event, gpu.stream));
    OK(cuStreamWaitEvent(gpu.other, event, 0));
    OK(cuMemcpyHtoDAsync(gpu.device, &source, 4, gpu.other));
    OK(cuEventRecord(event, gpu.other));
    OK(cuStreamWaitEvent(gpu.stream, event, 0));
    OK(cuLaunchHostFunc(gpu.stream, [](void* count) { ++*static_cast<int*>(count); }, &runs));
    CUgraphExec executable = end_and_instantiate(gpu.stream, 2);
    for (source = 1; source <= 2; ++source) {
        OK(cuGraphLaunch(executable, gpu.stream));
        CHECK(gpu.read(gpu.device) == source);
    }
    CHECK(runs == 2);
    OK(cuGraphExecDestroy(executable));
}

TEST_CASE("the capture mode decides which calls are unsafe") {
    const Gpu gpu;
    const auto elsewhere = [&] { return allocate_on_another_thread(gpu.context); };
    CHECK(during(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL, allocate) == refused);
    CHECK(during(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL, elsewhere) == refused);
    CHECK(during(gpu.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, allocate) == refused);
    CHECK(during(gpu.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, elsewhere) == fine);
    CHECK(during(gpu.stream, CU_STREAM_CAPTURE_MODE_RELAXED, allocate) == fine);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    CHECK(during(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL, allocate) == fine);
    OK(cuThreadExchangeStreamCaptureMode(&mode));
}

TEST_CASE("advice is unsafe in a capture") {
    NEEDS_DRIVER(12020);
    const Gpu gpu;
    CUdeviceptr managed = 0;
    OK(cuMemAllocManaged(&managed, mib, CU_MEM_ATTACH_GLOBAL));
    const auto advise = [&] {
        return cuMemAdvise_v2(managed, mib, CU_MEM_ADVISE_SET_READ_MOSTLY, on_device(0));
    };
    CHECK(during_global(gpu, advise) == refused);
    CHECK(during(gpu.stream, CU_STREAM_CAPTURE_MODE_RELAXED, advise) == fine);
    OK(cuMemFree(managed));
}

TEST_CASE("managing a pool is unsafe in a capture") {
    const Gpu gpu;
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = on_device(0);
    CUmemoryPool pool = nullptr, another = nullptr;
    CUmemAccessDesc access{on_device(0), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    constexpr auto threshold = CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    cuuint64_t bytes = 0;
    OK(cuMemPoolCreate(&pool, &properties));
    CHECK(during_global(gpu, [&] { return cuMemPoolCreate(&another, &properties); }) == refused);
    CHECK(during_global(gpu, [&] { return cuMemPoolGetAttribute(pool, threshold, &bytes); }) ==
          refused);
    CHECK(during_global(gpu, [&] { return cuMemPoolSetAttribute(pool, threshold, &bytes); }) ==
          refused);
    CHECK(during_global(gpu, [&] { return cuMemPoolSetAccess(pool, &access, 1); }) == refused);
    CHECK(during_global(gpu, [&] {
              return cuMemPoolGetAccess(&access.flags, pool, &access.location);
          }) == refused);
    CHECK(during_global(gpu, [&] { return cuMemPoolTrimTo(pool, 0); }) == refused);
    REQUIRE(during_global(gpu, [&] { return cuMemPoolDestroy(pool); }) == refused);
    OK(cuMemPoolDestroy(pool));
}

TEST_CASE("unloading code is unsafe in a capture, and loading it is not") {
    const Gpu gpu;
    CUmodule module = nullptr;
    CUlibrary library = nullptr;
    SUBCASE("a module") {
        REQUIRE(during_global(gpu, [&] { return cuModuleLoadData(&module, idle_ptx); }) == fine);
        REQUIRE(during_global(gpu, [&] { return cuModuleUnload(module); }) == refused);
        OK(cuModuleUnload(module));
    }
    SUBCASE("a library") {
        OK(cuLibraryLoadData(&library, idle_ptx, nullptr, nullptr, 0, nullptr, nullptr, 0));
        CHECK(during_global(gpu, [&] { return cuLibraryGetModule(&module, library); }) == fine);
        REQUIRE(during_global(gpu, [&] { return cuLibraryUnload(library); }) == refused);
        OK(cuLibraryUnload(library));
    }
}

TEST_CASE("making or destroying an executable is unsafe in a capture") {
    const Gpu gpu;
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemsetD8Async(gpu.device, 0, 1, gpu.stream));
    OK(cuStreamEndCapture(gpu.stream, &graph));
    const auto instantiate = [&] { return cuGraphInstantiateWithFlags(&executable, graph, 0); };
    CHECK(during_global(gpu, instantiate) == refused);
    OK(instantiate());
    CHECK(during_global(gpu, [&] { return cuGraphDestroy(graph); }) == fine);
    REQUIRE(during_global(gpu, [&] { return cuGraphExecDestroy(executable); }) == refused);
    OK(cuGraphExecDestroy(executable));
}

TEST_CASE("some calls spoil a capture in every mode") {
    const Gpu gpu;
    const auto relaxed = [&](const std::function<CUresult()>& action) {
        return during(gpu.stream, CU_STREAM_CAPTURE_MODE_RELAXED, action);
    };
    unsigned long long id = 0;
    CUevent event = make_event();
    OK(cuEventRecord(event, gpu.other));
    CHECK(relaxed(cuCtxSynchronize) == refused);
    CHECK(relaxed([&] { return cuStreamSynchronize(gpu.stream); }) == refused);
    CHECK(relaxed([&] { return cuStreamGetId(gpu.stream, &id); }) == refused);
    CHECK(relaxed([&] { return cuStreamWaitEvent(gpu.stream, event, 0); }).first ==
          CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    CHECK(relaxed([&] {
              cuEventRecord(event, gpu.stream);
              return cuEventQuery(event);
          }).first == CUDA_ERROR_CAPTURED_EVENT);
    CHECK(relaxed([&] {
              cuEventRecord(event, gpu.stream);
              cuStreamWaitEvent(gpu.other, event, 0);
              return cuMemsetD8Async(gpu.device, 0, 1, gpu.other);
          }).second == CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

TEST_CASE("the legacy stream can neither be captured nor wait for a capture") {
    const Gpu gpu;
    CUstream blocking = nullptr;
    OK(cuStreamCreate(&blocking, 0));
    CHECK(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL) ==
          CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CHECK(during(blocking, CU_STREAM_CAPTURE_MODE_RELAXED, [&] {
              return cuMemsetD8Async(gpu.device, 0, 1, nullptr);
          }).first == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

TEST_CASE("a graph allocates and frees at each launch") {
    const Gpu gpu;
    CUdeviceptr scratch = 0;
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&scratch, 4, gpu.stream));
    OK(cuMemsetD32Async(scratch, 6, 1, gpu.stream));
    OK(cuMemcpyDtoDAsync(gpu.device, scratch, 4, gpu.stream));
    OK(cuMemFreeAsync(scratch, gpu.stream));
    CUgraphExec executable = end_and_instantiate(gpu.stream, 4);
    OK(cuGraphLaunch(executable, gpu.stream));
    OK(cuGraphLaunch(executable, gpu.stream));
    CHECK(gpu.read(gpu.device) == 6);
    OK(cuGraphExecDestroy(executable));
}

TEST_CASE("launches of one executable are ordered, whatever their streams") {
    const Gpu gpu;
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemcpyDtoDAsync(gpu.device + 4, gpu.device, 4, gpu.stream));
    CUgraphExec executable = end_and_instantiate(gpu.stream, 1);
    // The first launch uploads the graph, which should not happen behind a gate.
    OK(cuGraphLaunch(executable, gpu.stream));
    OK(cuStreamSynchronize(gpu.stream));
    const Gate gate(gpu, gpu.other);
    OK(cuGraphLaunch(executable, gpu.other));
    OK(cuGraphLaunch(executable, gpu.stream));
    for (int poll = 0; poll < 20; ++poll) {
        CHECK(cuStreamQuery(gpu.stream) == CUDA_ERROR_NOT_READY);
    }
    gate.open();
    OK(cuStreamSynchronize(gpu.stream));
    OK(cuGraphExecDestroy(executable));
}

TEST_CASE("a graph that allocates has one executable, and runs again only after a free") {
    const Gpu gpu;
    CUdeviceptr kept = 0;
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr, second = nullptr;
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&kept, 4, gpu.stream));
    OK(cuStreamEndCapture(gpu.stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    CHECK(cuGraphInstantiateWithFlags(&second, graph, 0) == CUDA_ERROR_NOT_SUPPORTED);
    OK(cuGraphLaunch(executable, gpu.stream));
    CHECK(cuGraphLaunch(executable, gpu.stream) == CUDA_ERROR_INVALID_VALUE);
    OK(cuMemFreeAsync(kept, gpu.stream));
    OK(cuGraphLaunch(executable, gpu.stream));
    OK(cuMemFreeAsync(kept, gpu.stream));
    OK(cuStreamSynchronize(gpu.stream));
    OK(cuGraphExecDestroy(executable));

    OK(cuGraphInstantiateWithFlags(&second, graph,
                                   CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH));
    OK(cuGraphLaunch(second, gpu.stream));
    OK(cuGraphLaunch(second, gpu.stream));
    OK(cuMemFreeAsync(kept, gpu.stream));
    OK(cuStreamSynchronize(gpu.stream));
    OK(cuGraphExecDestroy(second));
    OK(cuGraphDestroy(graph));
}
