// Work advances while the program waits for something else.
#include "support.hpp"

#include <future>
#include <sys/wait.h>
#include <unistd.h>

using namespace std::chrono_literals;

namespace {

CUdeviceptr address(const unsigned* word) {
    return reinterpret_cast<CUdeviceptr>(word);
}

/// Polls with no driver call, for up to a minute.
bool becomes(unsigned& flag, unsigned value) {
    for (int poll = 0; poll < 60'000 && std::atomic_ref(flag).load() != value; ++poll) {
        std::this_thread::sleep_for(1ms);
    }
    return std::atomic_ref(flag).load() == value;
}

/// Whether a host function runs while this thread waits for its promise.
bool calls_back(CUstream stream) {
    auto* promise = new std::promise<void>;
    const auto called = promise->get_future();
    const auto keep = [](void* data) {
        const std::unique_ptr<std::promise<void>> owned(static_cast<std::promise<void>*>(data));
        owned->set_value();
    };
    OK(cuLaunchHostFunc(stream, keep, promise));
    return called.wait_for(1min) == std::future_status::ready;
}

} // namespace

TEST_CASE("a host function runs, after the work before it, while the program waits for a promise") {
    const Gpu gpu;
    CUevent filled = make_event();
    for (unsigned round = 1; round <= 3; ++round) {
        OK(cuMemsetD32Async(gpu.device, round, 4, gpu.other));
        OK(cuEventRecord(filled, gpu.other));
        OK(cuStreamWaitEvent(gpu.stream, filled, 0));
        OK(cuMemcpyDtoHAsync(gpu.pinned, gpu.device, 16, gpu.stream));
        REQUIRE(calls_back(gpu.stream));
        CHECK(gpu.pinned[3] == round);
    }
}

TEST_CASE("flags in pinned memory are set while the program polls them") {
    const Gpu gpu;
    unsigned* flags = gpu.pinned;
    flags[0] = flags[1] = flags[2] = 0;
    OK(cuStreamWriteValue32(gpu.stream, address(flags), 1, 0));
    CHECK(becomes(flags[0], 1));
    OK(cuMemsetD32Async(address(flags + 1), 2, 1, gpu.other));
    OK(cuMemsetD32Async(gpu.device, 3, 1, gpu.stream));
    OK(cuMemcpyDtoHAsync(flags + 2, gpu.device, 4, gpu.stream));
    CHECK(becomes(flags[1], 2));
    CHECK(becomes(flags[2], 3));
}

TEST_CASE("work advances after its gate opens, and while another thread keeps calling the driver") {
    const Gpu gpu;
    const std::jthread caller([](const std::stop_token& stop) {
        for (int count = 0; !stop.stop_requested(); std::this_thread::sleep_for(1ms)) {
            cuDeviceGetCount(&count);
        }
    });
    const Gate gate(gpu, gpu.stream);
    const auto opener = gate.open_soon();
    CHECK(calls_back(gpu.stream));
    CHECK(gate.is_open());
}

TEST_CASE("a fill that opens another stream's gate runs while the program waits for a promise") {
    SIMULATOR_ONLY(); // a GPU may put both streams in one queue
    const Gpu gpu(0);
    OK(cuStreamWaitValue32(gpu.stream, gpu.device, 5, CU_STREAM_WAIT_VALUE_EQ));
    OK(cuMemsetD32Async(gpu.device, 5, 1, gpu.other));
    CHECK(calls_back(gpu.stream));
}

TEST_CASE("work that the host cannot see stays queued, however long the program takes") {
    SIMULATOR_ONLY();
    const Gpu gpu(0);
    gpu.pinned[0] = 1;
    gpu.pinned[1] = 0;
    OK(cuMemcpyHtoDAsync(gpu.device, gpu.pinned, 4, gpu.stream));
    OK(cuMemsetD32Async(address(gpu.pinned + 1), 1, 1, gpu.other));
    REQUIRE(becomes(gpu.pinned[1], 1));
    gpu.pinned[0] = 2;
    CHECK(gpu.read(gpu.device) == 2);
}

TEST_CASE("a process can fork and exit while work that the host could see is queued") {
    IN_NEW_PROCESS("FERROCU_SIM_LEAKS=ignore");
    static const auto* const gpu = new Gpu(0);
    CHECK(calls_back(gpu->stream));
    gpu->pinned[0] = 0;
    OK(cuMemsetD32Async(address(gpu->pinned), 1, 1, gpu->stream));
    const pid_t child = fork();
    if (child == 0) {
        // The real driver's exit handlers are not safe in a child.
        ferrocu_sim() != nullptr ? std::exit(0) : _exit(0);
    }
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(status == 0);
    CHECK(calls_back(gpu->stream));
    OK(cuMemsetD32Async(address(gpu->pinned), 2, 1, gpu->stream));
}
