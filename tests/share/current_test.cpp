#include <optional>
#include <thread>
#include <type_traits>

#include "probes.hpp"

using namespace test;
using cu::DeviceGuard;

namespace {

int active() {
    return must(cu::current_device()).ordinal();
}

} // namespace

static_assert(!std::is_copy_constructible_v<DeviceGuard>);

TEST_CASE("a guard makes the primary context current, and then puts back none") {
    CHECK(active() == 0);
    {
        const auto guard = must(DeviceGuard::enter(gpu(0)));
        CHECK(current_context() == context().native());
    }
    CHECK(current_context() == nullptr);
}

TEST_CASE("the current device is GPU 0 until it is set, on each thread") {
    ON_MACHINE("FERROCU_SIM_GPUS=t4,h100,a100", "FERROCU_SIM_LEAKS=fail");
    CHECK(active() == 0);
    CHECK(ferrocu_sim()->usage().primary_retains == 0);
    must(cu::set_current_device(gpu(1)));
    must(cu::set_current_device(gpu(2)));
    must(cu::set_current_device(gpu(2)));
    CHECK(active() == 2);
    CHECK(ferrocu_sim()->usage().primary_retains == 2);
    std::thread([] { CHECK(active() == 0); }).join();

    // Setting replaces: it does not pile contexts up.
    must(api().ctx_pop_current(nullptr));
    CHECK(current_context() == nullptr);
    const auto own = must(cu::Context::create(gpu(1)));
    const auto entered = must(own.enter());
    CHECK(active() == 1);
}

TEST_CASE("guards nest, move, and undo a setting inside them") {
    ON_MACHINE("FERROCU_SIM_GPUS=t4,h100,a100");
    must(cu::set_current_device(gpu(1)));
    CUdeviceptr made_inside = 0;
    {
        const auto outer = must(DeviceGuard::enter(gpu(1)));
        must(cu::set_current_device(gpu(0)));
        {
            auto inner = must(DeviceGuard::enter(gpu(2)));
            const auto moved = std::move(inner);
            CHECK(active() == 2);
            must(api().mem_alloc(&made_inside, 64));
        }
        CHECK(active() == 0);
    }
    CHECK(active() == 1);
    CHECK(must(cu::inspect(reinterpret_cast<void*>(made_inside))).device == gpu(2));
}

TEST_CASE("a failure to set it is reported, and changes nothing") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,h100");
    must(cu::set_current_device(gpu(0)));
    ferrocu_sim()->fail("cuDevicePrimaryCtxRetain:1+");
    CHECK(fails(DeviceGuard::enter(gpu(1)), cu::ErrorKind::out_of_memory, "make GPU 1 current"));
    CHECK(
        fails(cu::set_current_device(gpu(1)), cu::ErrorKind::out_of_memory, "make GPU 1 current"));
    CHECK(active() == 0);
}

TEST_CASE("a GPU stays current through a reset, and can be opened again") {
    IN_NEW_PROCESS("FERROCU_SIM_GPUS=h100,h100");
    const auto device = gpu(must(cu::Device::count()) - 1);
    must(cu::set_current_device(device));
    must(cu::driver::Entry<PFN_cuDevicePrimaryCtxReset_v11000>("cuDevicePrimaryCtxReset",
                                                               11000)(device.native()));
    CHECK(active() == device.ordinal());
    must(cu::set_current_device(device));
    must(api().ctx_synchronize());
}
