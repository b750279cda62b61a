#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probes.hpp"

using namespace test;

TEST_CASE("the driver loads once, and its entries check their results") {
    CHECK(&api() == &api());
    CHECK(must(cu::driver::version()) >= 12000);
    CUdevice device = 0;
    CHECK(fails(api().device_get(&device, 1000), Kind::no_device, "cuDeviceGet: "));
    CHECK(api().device_get.raw(&device, 1000) == CUDA_ERROR_INVALID_DEVICE);
}

TEST_CASE("a function that the driver lacks says which driver it needs") {
    must(cu::driver::load());
    const cu::driver::Entry<PFN_cuInit_v2000> future("cuInit", 99010);
    CHECK_FALSE(future.is_available());
    CHECK(fails(future(0), Kind::unsupported, "CUDA 99.1 or later"));
    const cu::driver::Entry<PFN_cuInit_v2000> unknown("cuNoSuchThing", 12000);
    CHECK(fails(unknown(0), Kind::unsupported, "cuNoSuchThing"));
    CHECK(fails(unknown(0), Kind::unsupported, "but does not implement this function"));
    CHECK(unknown(0).error().message().find("too old") == std::string::npos);
}

TEST_CASE("with no driver, the error says how to get one") {
    IN_NEW_PROCESS("FERROCU_DRIVER=/nowhere/libcuda.so.1");
    CHECK(fails(cu::driver::load(), Kind::no_driver, "correct or unset FERROCU_DRIVER"));
    CHECK(fails(cu::Device::count(), Kind::no_driver, "/nowhere/libcuda.so.1"));
    CHECK(fails(cu::Context::current(), Kind::no_driver));
    CHECK(fails(cu::Stream::borrow(nullptr), Kind::no_driver));
    CHECK(fails(cu::inspect(&kib), Kind::no_driver));
}

TEST_CASE("on a machine with no driver, the error says to install one") {
    IN_NEW_PROCESS("FERROCU_DRIVER", "LD_LIBRARY_PATH");
    if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) {
        SKIP("needs a machine with no driver");
    }
    CHECK(fails(cu::driver::load(), Kind::no_driver, "install the NVIDIA driver"));
}

TEST_CASE("the toolkit's own stub file is refused") {
    if (access(FERROCU_STUB, R_OK) != 0) {
        SKIP("needs the toolkit's stub");
    }
    IN_NEW_PROCESS("FERROCU_DRIVER=" FERROCU_STUB);
    CHECK(fails(cu::driver::load(), Kind::stub_driver, "`stubs` folder"));
}

TEST_CASE("a library that is no driver is refused") {
    IN_NEW_PROCESS("FERROCU_DRIVER=libm.so.6");
    CHECK(fails(cu::driver::load(), Kind::no_driver, "not a CUDA driver"));
}

TEST_CASE("the toolkit's stub is told apart from a driver") {
    ON_MACHINE("FERROCU_SIM_FAIL=cuDriverGetVersion:1+:STUB_LIBRARY");
    CHECK(fails(cu::driver::load(), Kind::stub_driver, "`stubs` folder off LD_LIBRARY_PATH"));
}

TEST_CASE("with no GPU, the error says what to check") {
    ON_MACHINE("FERROCU_SIM_GPUS=none", "CUDA_VISIBLE_DEVICES");
    CHECK(fails(cu::driver::load(), Kind::no_device, "nvidia-smi"));
}

TEST_CASE("with every GPU hidden, the error names the setting") {
    IN_NEW_PROCESS("CUDA_VISIBLE_DEVICES=-1");
    CHECK(fails(cu::driver::load(), Kind::no_device, "CUDA_VISIBLE_DEVICES set to \"-1\""));
}

TEST_CASE("a CUDA_VISIBLE_DEVICES that the driver refuses is named, and is not taken for no GPU") {
    IN_NEW_PROCESS("CUDA_VISIBLE_DEVICES=0,0", "FERROCU_SIM_FAIL=cuInit:1+:INVALID_DEVICE");
    CHECK(
        fails(cu::Device::count(), Kind::no_device, "refused CUDA_VISIBLE_DEVICES set to \"0,0\""));
}

TEST_CASE("each failure to start the driver names its usual causes") {
    ON_MACHINE();
    for (const auto& [code, words] : {std::pair("OUT_OF_MEMORY", "ulimit -v"),
                                      {"NOT_INITIALIZED", "forked"},
                                      {"OPERATING_SYSTEM", "/dev/nvidia*"},
                                      {"DEVICE_NOT_LICENSED", "nvidia-smi -q"},
                                      {"MPS_CONNECTION_FAILED", "CUDA_MPS_PIPE_DIRECTORY"},
                                      {"SYSTEM_NOT_READY", "fabric manager"},
                                      {"UNKNOWN", "nvidia_uvm"},
                                      {"NOT_SUPPORTED", "container"}}) {
        const Faults faults(std::string("cuInit:1:") + code);
        const auto loaded = cu::driver::load();
        REQUIRE_FALSE(loaded.has_value());
        CHECK(fails(loaded, loaded.error().kind(), code));
        CHECK(fails(loaded, loaded.error().kind(), words));
    }
}

TEST_CASE("the driver's path may have quotes and white space round it") {
    const char* path = std::getenv("FERROCU_DRIVER");
    IN_NEW_PROCESS(std::string("FERROCU_DRIVER= '") + (path != nullptr ? path : "libcuda.so.1") +
                   "'\r");
    CHECK(must(cu::Device::count()) > 0);
}

TEST_CASE("each code that the driver can name has that name and a meaning") {
    must(cu::driver::load());
    const cu::driver::Entry<PFN_cuGetErrorName_v6000> get_name("cuGetErrorName", 6000);
    int named = 0;
    for (int number = 1; number < 1000; ++number) {
        const auto code = static_cast<CUresult>(number);
        if (const char* name = nullptr; get_name.raw(code, &name) == CUDA_SUCCESS) {
            const std::string message = cu::CudaError(code, "run").message();
            CHECK_MESSAGE(message.ends_with(std::string(" (") + name + ")"), std::string(name));
            ++named;
        }
    }
    CHECK(named > 80);
}

TEST_CASE("a mismatched driver is reported, and a failed load can be tried again") {
    ON_MACHINE("FERROCU_SIM_FAIL=cuInit:1:SYSTEM_DRIVER_MISMATCH");
    CHECK(fails(cu::driver::load(), Kind::driver_mismatch, "reboot"));
    CHECK(cu::driver::load().has_value());
}

TEST_CASE("threads that load at once share one table") {
    ON_MACHINE();
    std::array<const cu::driver::Api*, 8> tables{};
    CHECK(calls_in("cuInit", [&] {
              std::vector<std::jthread> threads;
              threads.reserve(tables.size());
              for (auto& table : tables) {
                  threads.emplace_back([&table] { table = &api(); });
              }
          }) == 1);
    CHECK(std::ranges::count(tables, &api()) == 8);
}

TEST_CASE("every driver from 12.0 to 13.2 behaves alike") {
    SIMULATOR_ONLY();
    if (!is_child()) {
        for (const std::string version : {"12.0", "12.4", "12.5", "12.8", "13.0", "13.2"}) {
            CAPTURE(version);
            expect_success(run_this_case({"FERROCU_SIM_DRIVER=" + version}));
        }
        return;
    }
    std::vector contexts{context(), must(cu::Context::create(gpu()))};
    const auto part = cu::Context::partition(gpu(), 20);
    if (must(cu::driver::version()) < 12040) {
        CHECK(fails(part, Kind::unsupported, "CUDA 12.4 or later, and has 12.0"));
    } else {
        CHECK(contexts.emplace_back(must(part)).sm_count() == 16);
    }
    const auto bytes = noise(kib);
    for (const cu::Context& each : contexts) {
        const auto stream = must(cu::Stream::create(each));
        auto pooled = must(cu::DeviceBuffer<std::uint8_t>::allocate(stream, kib));
        auto pinned = must(cu::PinnedBuffer<std::uint8_t>::allocate(each, kib));
        auto managed = must(cu::ManagedBuffer<std::uint8_t>::allocate(each, kib));
        must(cu::prefetch(stream, managed, gpu()));
        must(cu::advise(managed, cu::Advice::read_mostly));
        must(cu::copy(stream, bytes, pooled));
        must(cu::copy(stream, pooled, pinned));
        must(cu::copy(stream, pinned, managed));
        CHECK(must(cu::Stream::borrow(stream.native())).context() == each);
        CHECK(must(must(cu::Timer::start(stream)).split()).count() >= 0);
        CHECK(contents(managed) == bytes);
    }
}

TEST_CASE("a forked child gets errors, drops everything quietly, and leaves its parent's alone") {
    std::optional stream = new_stream();
    auto buffer = must(cu::DeviceBuffer<int>::allocate(*stream, 1));
    std::optional event = must(stream->record());
    const auto refused = [](const auto& result) {
        return !result && result.error().kind() == Kind::not_permitted;
    };
    const pid_t child = fork();
    if (child == 0) {
        const bool are_refused = refused(cu::driver::load()) && refused(stream->synchronize()) &&
                                 refused(cu::DeviceBuffer<int>::allocate(*stream, 1)) &&
                                 refused(cu::fill(*stream, buffer, 1)) &&
                                 refused(cu::fill(buffer, 1)) && refused(context().synchronize());
        buffer = {};
        event.reset();
        stream.reset();
        _exit(are_refused ? 0 : 1);
    }
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(status == 0);
    must(cu::fill(*stream, buffer, 7));
    CHECK(contents(buffer).front() == 7);
}
