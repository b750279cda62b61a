// Whatever needs a process of its own: settings, exit, fork and IPC.
#include "support.hpp"

#include <csignal>
#include <cstdio>
#include <sys/wait.h>
#include <unistd.h>

using test::is_child;
using test::Outcome;

namespace {

/// Runs this case again with these settings, and checks that it passes.
Outcome passes(const std::vector<std::string>& settings = {}) {
    Outcome outcome = test::run_this_case(settings);
    test::expect_success(outcome);
    return outcome;
}

void describe() {
    int count = 0;
    const CUresult started = cuInit(0);
    std::printf("init %d\n", started);
    CHECK((cuDeviceGetCount(&count) == CUDA_SUCCESS) == (started == CUDA_SUCCESS));
    for (CUdevice device = 0; device < count; ++device) {
        char name[64], address[32];
        std::size_t bytes = 0;
        CUuuid uuid{};
        OK(cuDeviceGetName(name, sizeof name, device));
        OK(cuDeviceGetPCIBusId(address, sizeof address, device));
        OK(cuDeviceTotalMem(&bytes, device));
        OK(cuDeviceGetUuid(&uuid, device));
        std::printf("%d of %d: %s, %s, %zu MiB, GPU-", device, count, name, address, bytes / mib);
        for (const char byte : uuid.bytes) {
            std::printf("%02x", static_cast<unsigned char>(byte));
        }
        std::puts("");
    }
}

void race() {
    const Gpu gpu;
    std::string winners;
    for (int round = 0; round < 32; ++round) {
        OK(cuMemsetD32Async(gpu.device, 'a', 1, gpu.stream));
        OK(cuMemsetD32Async(gpu.device, 'b', 1, gpu.other));
        OK(cuCtxSynchronize());
        winners += static_cast<char>(gpu.read(gpu.device));
    }
    std::puts(winners.c_str());
}

struct Handles {
    CUipcMemHandle memory;
    CUipcEventHandle event;
};

void import_and_write() {
    const Gpu gpu;
    Handles handles{};
    const char* variable = std::getenv("SIM_TESTS_HANDLES");
    const std::string letters = variable != nullptr ? variable : "";
    auto* bytes = reinterpret_cast<unsigned char*>(&handles);
    for (std::size_t at = 0; at < sizeof handles; ++at) {
        bytes[at] = static_cast<unsigned char>(std::stoi(letters.substr(3 * at, 3)) - 100);
    }
    CUdeviceptr shared = 0;
    CUevent ready = nullptr;
    OK(cuIpcOpenMemHandle(&shared, handles.memory, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    OK(cuIpcOpenEventHandle(&ready, handles.event));
    OK(cuStreamWaitEvent(gpu.stream, ready, 0));
    OK(cuMemsetD32Async(shared + 8, 23, 1, gpu.stream));
    CHECK(gpu.read(shared) == 21);
    CHECK(gpu.read(shared + 4) == 22);
    OK(cuEventSynchronize(ready));
    OK(cuIpcCloseMemHandle(shared));
}

} // namespace

TEST_CASE("another process sees exported memory, in the order of an exported event") {
    if (is_child()) {
        return import_and_write();
    }
    const Gpu gpu;
    CUdeviceptr block = 0;
    CUevent ready = make_event(CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
    Handles handles{};
    OK(cuMemAlloc(&block, 2 * mib));
    OK(cuMemsetD32Async(block, 21, 1, gpu.stream));
    OK(cuStreamSynchronize(gpu.stream));
    OK(cuIpcGetMemHandle(&handles.memory, block));
    OK(cuIpcGetEventHandle(&handles.event, ready));
    OK(cuMemsetD32Async(block + 4, 22, 1, gpu.stream));
    OK(cuEventRecord(ready, gpu.stream));
    std::string text = "SIM_TESTS_HANDLES=";
    for (std::size_t at = 0; at < sizeof handles; ++at) {
        text += std::to_string(100 + reinterpret_cast<unsigned char*>(&handles)[at]);
    }
    passes({text});
    CHECK(gpu.read(block + 8) == 23);
}

TEST_CASE("a forked child cannot use the driver") {
    OK(cuInit(0));
    const pid_t child = fork();
    if (child == 0) {
        _exit(cuInit(0));
    }
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(WEXITSTATUS(status) == CUDA_ERROR_NOT_INITIALIZED);
}

TEST_CASE("the settings describe the machine") {
    SIMULATOR_ONLY();
    if (is_child()) {
        return describe();
    }
    const std::string gpus = "FERROCU_SIM_GPUS= T4 , H100@0001:3e:00.0/256MiB";
    CHECK(passes().says("0 of 1: NVIDIA H100"));
    const Outcome both = passes({gpus});
    CHECK(both.says("0 of 2: Tesla T4"));
    CHECK(both.says("0001:3E:00.0, 256 MiB"));
    CHECK(passes({"FERROCU_SIM_GPUS=t4/1.5 GiB"}).says(" 1536 MiB"));
    CHECK(passes({"FERROCU_SIM_GPUS=t4/1G"}).says(" 1024 MiB"));
    CHECK(passes({"FERROCU_SIM_GPUS=t4/1GB"}).says(" 953 MiB"));
    const std::string uuid = both.output.substr(both.output.rfind("GPU-"), 12);
    CHECK(passes({gpus, "CUDA_VISIBLE_DEVICES=" + uuid}).says("0 of 1: NVIDIA H100"));
    CHECK(passes({gpus, "CUDA_VISIBLE_DEVICES=1,7,0"}).says("0 of 1: NVIDIA H100"));
    CHECK(passes({gpus, "CUDA_VISIBLE_DEVICES=+1,0abc,"}).says("1 of 2: Tesla T4"));
    CHECK(passes({"CUDA_VISIBLE_DEVICES="}).says("init 100\n"));
    CHECK(passes({"FERROCU_SIM_GPUS=none"}).says("init 100\n"));
    CHECK(passes({"FERROCU_SIM_FAIL=cuInit:1:803"}).says("init 803\n"));
}

TEST_CASE("a GPU that CUDA_VISIBLE_DEVICES names twice stops the driver") {
    IN_NEW_PROCESS("CUDA_VISIBLE_DEVICES=0,0");
    CHECK(cuInit(0) == CUDA_ERROR_INVALID_DEVICE);
}

TEST_CASE("a bad setting is named, and stops the driver") {
    SIMULATOR_ONLY();
    if (is_child()) {
        return describe();
    }
    for (const std::string setting :
         {"GPUS=h300", "GPUS=h100/0", "GPUS=h100/nan", "GPUS=h100/GiB", "GPUS=h100@zz",
          "GPUS=h100,,t4", "GPUS=t4@1:0.0,l4@1:0.0", "PEERS=0-1", "DRIVER=11.8", "DRIVER=13.3",
          "FAIL=cuMemAloc", "SEED=-1", "LEAKS=maybe"}) {
        CAPTURE(setting);
        const Outcome outcome = passes({"FERROCU_SIM_" + setting});
        CHECK(outcome.says("init 1\n"));
        CHECK(outcome.says("FERROCU_SIM_" + setting.substr(0, setting.find('='))));
    }
}

TEST_CASE("the seed decides races") {
    SIMULATOR_ONLY();
    if (is_child()) {
        return race();
    }
    const auto with_seed = [](const std::string& seed) {
        return passes({"FERROCU_SIM_RACES=ignore", "FERROCU_SIM_SEED=" + seed}).output;
    };
    const std::string first = with_seed("1");
    CHECK(first == with_seed("1"));
    CHECK(first != with_seed("2"));
    const test::Outcome reported = passes({"FERROCU_SIM_RACES=report"});
    CHECK(reported.says("on another stream with no order between them"));
    CHECK(test::run_this_case({"FERROCU_SIM_RACES"}).status == 1);
}

TEST_CASE("leaks are reported at exit") {
    SIMULATOR_ONLY();
    if (is_child()) {
        [[maybe_unused]] static const auto* volatile never_freed = new Gpu(0);
        return;
    }
    CHECK(passes({"FERROCU_SIM_LEAKS"})
              .says("1 context, 2 streams, 1 device allocation (4096 bytes)"));
    CHECK(test::run_this_case({"FERROCU_SIM_LEAKS=fail"}).status == 1);
    CHECK_FALSE(passes({"FERROCU_SIM_LEAKS=ignore"}).says("leaked"));
}

TEST_CASE("a fault that was never reached is reported at exit") {
    SIMULATOR_ONLY();
    if (is_child()) {
        return describe();
    }
    CHECK(
        passes({"FERROCU_SIM_FAIL=cuInit:3+,cuMemAlloc", "FERROCU_SIM_LEAKS=ignore"})
            .says(
                "ferrocu sim: the fault cuInit:3 was never reached: the program made 1 such call\n"
                "ferrocu sim: the fault cuMemAlloc:1 was never reached: the program made 0"));
    CHECK_FALSE(passes({"FERROCU_SIM_FAIL=cuInit"}).says("never reached"));
}

TEST_CASE("what the program's own exit handlers release is no leak") {
    ON_MACHINE("FERROCU_SIM_LEAKS=fail");
    static CUcontext context = nullptr;
    // Registered before the driver starts, so that it runs after anything the driver registers.
    REQUIRE(std::atexit([] { cuCtxDestroy(context); }) == 0);
    OK(cuInit(0));
    OK(cuCtxCreate_v2(&context, 0, 0));
}

TEST_CASE("the host faults on a device address") {
    SIMULATOR_ONLY();
    if (is_child()) {
        const Gpu gpu;
        // doctest's own handler allocates, which ThreadSanitizer reports.
        std::signal(SIGSEGV, SIG_DFL);
        *reinterpret_cast<volatile char*>(gpu.device) = 0;
        return;
    }
    CHECK(test::run_this_case().status == 128 + SIGSEGV);
}
