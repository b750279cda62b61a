#include "support.hpp"

#include <array>
#include <future>
#include <thread>

using namespace std::chrono_literals;

TEST_CASE("a gate holds its stream and those that wait for it, and no other") {
    const Gpu gpu;
    CUevent event = make_event();
    OK(cuEventQuery(event));
    const Gate gate(gpu, gpu.other);
    OK(cuStreamWriteValue32(gpu.other, gpu.device, 2, 0));
    OK(cuEventRecord(event, gpu.other));
    OK(cuStreamWriteValue32(gpu.stream, gpu.device, 1, 0));
    CHECK(gpu.read(gpu.device) == 1);
    OK(cuStreamWaitEvent(gpu.stream, event, 0));
    CHECK(cuEventQuery(event) == CUDA_ERROR_NOT_READY);
    CHECK(cuStreamQuery(gpu.stream) == CUDA_ERROR_NOT_READY);
    const std::jthread opener([&] {
        std::this_thread::sleep_for(5ms);
        gate.open();
    });
    CHECK(gpu.read(gpu.device) == 2);
}

TEST_CASE("a batch of writes and waits runs in order, and compares counts that have wrapped") {
    const Gpu gpu;
    const std::atomic_ref written(gpu.pinned[0]);
    const std::atomic_ref awaited(gpu.pinned[32]);
    written = 0;
    awaited = 0xffff'fff0;
    std::array<CUstreamBatchMemOpParams, 3> batch{};
    for (const unsigned i : {0U, 2U}) {
        batch[i].writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
        batch[i].writeValue.address = reinterpret_cast<CUdeviceptr>(&gpu.pinned[0]);
        batch[i].writeValue.value = i + 1;
    }
    batch[1].waitValue.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32;
    batch[1].waitValue.address = reinterpret_cast<CUdeviceptr>(&gpu.pinned[32]);
    batch[1].waitValue.value = 5;
    batch[1].waitValue.flags = CU_STREAM_WAIT_VALUE_GEQ;
    OK(cuStreamBatchMemOp(gpu.stream, batch.size(), batch.data(), 0));
    while (written == 0) {
        std::this_thread::sleep_for(1ms);
    }
    std::this_thread::sleep_for(5ms);
    CHECK(cuStreamQuery(gpu.stream) == CUDA_ERROR_NOT_READY);
    CHECK(written == 1);
    awaited = 7;
    OK(cuStreamSynchronize(gpu.stream));
    CHECK(written == 3);
    CHECK(cuStreamBatchMemOp(gpu.stream, 1, batch.data(), 1) == CUDA_ERROR_INVALID_VALUE);
    batch[0].writeValue.flags = CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER;
    CHECK(cuStreamBatchMemOp(gpu.stream, 1, batch.data(), 0) == CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("polling alone finishes work") {
    const Gpu gpu;
    OK(cuMemsetD32Async(gpu.device, 7, 1, gpu.stream));
    OK(cuMemcpyDtoHAsync(gpu.pinned, gpu.device, 4, gpu.stream));
    while (cuStreamQuery(gpu.stream) == CUDA_ERROR_NOT_READY) {
    }
    CHECK(gpu.pinned[0] == 7);
}

TEST_CASE("the legacy stream is ordered with blocking streams") {
    const Gpu gpu;
    CUstream blocking = nullptr;
    OK(cuStreamCreate(&blocking, 0));
    OK(cuMemsetD32Async(gpu.device, 3, 1, blocking));
    OK(cuMemcpyDtoDAsync(gpu.device + 4, gpu.device, 4, nullptr));
    OK(cuMemcpyDtoHAsync(gpu.pinned, gpu.device + 4, 4, CU_STREAM_PER_THREAD));
    OK(cuStreamSynchronize(CU_STREAM_PER_THREAD));
    CHECK(gpu.pinned[0] == 3);
}

TEST_CASE("timing needs recorded events that keep time") {
    NEEDS_DRIVER(12080); // for the revision that the header names
    const Gpu gpu;
    CUevent start = make_event(0), end = make_event(0), untimed = make_event();
    float milliseconds = -1;
    CHECK(cuEventElapsedTime(&milliseconds, start, end) == CUDA_ERROR_INVALID_HANDLE);
    for (CUevent event : {start, untimed, end}) {
        OK(cuEventRecord(event, gpu.stream));
    }
    OK(cuEventSynchronize(end));
    CHECK(cuEventElapsedTime(&milliseconds, start, untimed) == CUDA_ERROR_INVALID_HANDLE);
    OK(cuEventElapsedTime(&milliseconds, start, end));
    CHECK(milliseconds >= 0);
}

TEST_CASE("priorities are clamped") {
    const Gpu gpu;
    int least = 0, greatest = 0, priority = 0;
    CUstream stream = nullptr;
    OK(cuCtxGetStreamPriorityRange(&least, &greatest));
    OK(cuStreamCreateWithPriority(&stream, 0, -1000));
    OK(cuStreamGetPriority(stream, &priority));
    CHECK(greatest < least);
    CHECK(priority == greatest);
}

TEST_CASE("a host function may block, and may not call the driver") {
    const Gpu gpu;
    struct Shared {
        std::promise<void> go;
        CUresult result = CUDA_SUCCESS;
    } shared;
    const auto body = [](void* data) {
        auto& shared = *static_cast<Shared*>(data);
        shared.go.get_future().wait();
        CUevent event = nullptr;
        shared.result = cuEventCreate(&event, 0);
    };
    OK(cuLaunchHostFunc(gpu.stream, body, &shared));
    for (int poll = 0; poll < 20; ++poll) {
        CHECK(cuStreamQuery(gpu.stream) == CUDA_ERROR_NOT_READY);
    }
    shared.go.set_value();
    OK(cuStreamSynchronize(gpu.stream));
    CHECK(shared.result == CUDA_ERROR_NOT_PERMITTED);
}

TEST_CASE("threads share a context") {
    const Gpu gpu;
    std::vector<std::jthread> threads;
    for (CUdeviceptr word = gpu.device; word < gpu.device + 16; word += 4) {
        threads.emplace_back([&gpu, word] {
            CHECK(cuCtxSetCurrent(gpu.context) == CUDA_SUCCESS);
            for (unsigned round = 0; round < 100; ++round) {
                unsigned seen = 0;
                cuMemcpyHtoDAsync(word, &round, 4, CU_STREAM_PER_THREAD);
                cuMemcpyDtoHAsync(&seen, word, 4, CU_STREAM_PER_THREAD);
                cuStreamSynchronize(CU_STREAM_PER_THREAD);
                CHECK(seen == round);
            }
        });
    }
}

TEST_CASE("work is deferred, and can be held") {
    SIMULATOR_ONLY();
    const Gpu gpu(0);
    gpu.pinned[0] = 0;
    REQUIRE(ferrocu_sim()->hold(gpu.stream) == 0);
    OK(cuMemsetD32Async(reinterpret_cast<CUdeviceptr>(gpu.pinned), 9, 1, gpu.stream));
    for (int poll = 0; poll < 20; ++poll) {
        CHECK(cuStreamQuery(gpu.stream) == CUDA_ERROR_NOT_READY);
    }
    REQUIRE(ferrocu_sim()->release(gpu.stream) == 0);
    CHECK(ferrocu_sim()->release(gpu.stream) == -1);
    CHECK(gpu.pinned[0] == 0);
    OK(cuStreamSynchronize(gpu.stream));
    CHECK(gpu.pinned[0] == 9);
}

TEST_CASE("one stream's write opens another's gate") {
    SIMULATOR_ONLY();
    const Gpu gpu(0);
    OK(cuStreamWaitValue32(gpu.stream, gpu.device, 5, CU_STREAM_WAIT_VALUE_EQ));
    OK(cuStreamWriteValue32(gpu.other, gpu.device, 5, 0));
    CHECK(gpu.read(gpu.device) == 5);
}

TEST_CASE("a stale handle is refused until its value is reused") {
    SIMULATOR_ONLY();
    const Gpu gpu(0);
    unsigned long long before = 0, after = 0;
    CUstream again = nullptr;
    OK(cuStreamGetId(gpu.other, &before));
    OK(cuStreamDestroy(gpu.other));
    CHECK(cuStreamQuery(gpu.other) == CUDA_ERROR_INVALID_HANDLE);
    OK(cuStreamCreate(&again, 0));
    OK(cuStreamGetId(again, &after));
    CHECK(again == gpu.other);
    CHECK(before != after);
}

TEST_CASE("a fault skips host functions but not stream callbacks") {
    SIMULATOR_ONLY();
    const Gpu gpu(0);
    bool ran = false;
    std::promise<CUresult> status;
    auto reported = status.get_future();
    const auto function = [](void* flag) { *static_cast<bool*>(flag) = true; };
    const auto callback = [](CUstream, CUresult result, void* promise) {
        static_cast<std::promise<CUresult>*>(promise)->set_value(result);
    };
    OK(cuLaunchHostFunc(gpu.stream, function, &ran));
    OK(cuStreamAddCallback(gpu.stream, callback, &status, 0));
    ferrocu_sim()->fail("cuCtxSynchronize:1:LAUNCH_FAILED");
    CHECK(cuCtxSynchronize() == CUDA_ERROR_LAUNCH_FAILED);
    CHECK(reported.get() == CUDA_ERROR_LAUNCH_FAILED);
    CHECK_FALSE(ran);
    ferrocu_sim()->clear_sticky();
    OK(cuStreamSynchronize(gpu.stream));
}
