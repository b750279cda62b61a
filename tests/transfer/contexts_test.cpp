// Copies in other people's contexts and captures, and after contexts have ended.
#include "engine.hpp"

using namespace test;
using cu::ErrorKind;

namespace {

bool stages_in(const cu::Context& owner) {
    const auto stream = must(cu::Stream::create(owner));
    return round_trip(stream, mib, 1) && round_trip(stream, 5 * mib + 1, 2) &&
           round_trip(must(cu::Stream::default_of(owner)), 3 * mib, 3);
}

/// Leaves an upload queued in a ring of the context.
void leave_upload_in(const cu::Context& owner) {
    const auto stream = must(cu::Stream::create(owner));
    auto device = must(cu::DeviceBuffer<Byte>::allocate(owner, 4 * mib));
    must(cu::copy(stream, sample(device.size()), device));
}

} // namespace

TEST_CASE("copies work in a partition, from several threads") {
    const auto part = cu::Context::partition(context().device(), 16);
    if (!part && part.error().kind() == ErrorKind::unsupported) {
        SKIP("needs green contexts");
    }
    REQUIRE(part);
    CHECK(stages_in(*part));
    std::atomic<int> right = 0;
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (std::size_t i = 0; i < 4; ++i) {
        threads.emplace_back([&right, i, stream = must(cu::Stream::create(*part))] {
            right += round_trip(stream, 3 * mib, i) ? 1 : 0;
        });
    }
    threads.clear();
    CHECK(right == 4);
}

TEST_CASE("copies work in a foreign context, and leave the thread's own current") {
    CUcontext handle = foreign_context();
    {
        const auto foreign = must(cu::Context::borrow(handle));
        CHECK(stages_in(foreign));
        CHECK(current_context() == nullptr);

        const auto guard = must(context().enter());
        auto device = must(cu::DeviceBuffer<Byte>::allocate(foreign, 3 * mib));
        const auto stream = new_stream();
        CHECK(round_trip(stream, device.span(), 4));
        must(cu::copy(sample(3 * mib, 5), device));
        CHECK(same(contents(device), sample(3 * mib, 5)));
        CHECK(current_context() == context().native());
    }
    must(api().ctx_destroy(handle));
}

TEST_CASE("a destroyed context's rings serve the next one") {
    IN_NEW_PROCESS()
    std::size_t pinned = 0;
    for (int i = 0; i < 3; ++i) {
        CUcontext handle = foreign_context();
        const auto foreign = must(cu::Context::borrow(handle));
        CHECK(stages_in(foreign));
        leave_upload_in(foreign);
        const auto stream = must(cu::Stream::create(foreign));
        auto device = must(cu::DeviceBuffer<Byte>::allocate(foreign, 3 * mib));
        must(api().ctx_destroy(handle));
        CHECK(fails(cu::copy(stream, sample(3 * mib), device), ErrorKind::expired));
        CHECK(fails(cu::copy(sample(3 * mib), device), ErrorKind::expired));
        pinned = i == 0 ? cu::staging_usage().pinned_bytes : pinned;
        CHECK(cu::staging_usage().pinned_bytes == pinned);
    }
}

TEST_CASE("a dropped partition's rings serve the primary context") {
    NEEDS_DRIVER(12040);
    IN_NEW_PROCESS()
    std::size_t pinned = 0;
    for (int i = 0; i < 3; ++i) {
        leave_upload_in(must(cu::Context::partition(context().device(), 16)));
        must(context().synchronize());
        CHECK(round_trip(new_stream(), 5 * mib, i));
        pinned = i == 0 ? cu::staging_usage().pinned_bytes : pinned;
        CHECK(cu::staging_usage().pinned_bytes == pinned);
    }
}

TEST_CASE("copies work after the primary context is reset") {
    IN_NEW_PROCESS()
    const auto device = must(cu::Device::at(0));
    const cu::driver::Entry<PFN_cuDevicePrimaryCtxReset_v11000> reset("cuDevicePrimaryCtxReset",
                                                                      11000);
    for (int i = 0; i < 2; ++i) {
        const auto primary = must(cu::Context::primary(device));
        CHECK(stages_in(primary));
        leave_upload_in(primary);
        must(reset(0));
    }
}

TEST_CASE("a capture refuses a host range, and takes the library's memory") {
    const auto stream = new_stream();
    auto device = must(cu::DeviceBuffer<double>::allocate(stream, 1000));
    auto pinned = must(cu::PinnedBuffer<double>::allocate(context(), 1000));
    std::vector plain(1000, 1.0);
    pinned[999] = 0;

    const OutsideCapture capture(stream);
    CHECK(fails(cu::copy(stream, plain, device), ErrorKind::capture, "use a pinned buffer"));
    CHECK(fails(cu::copy(stream, device, plain), ErrorKind::capture));
    CHECK(fails(cu::copy(stream, plain, pinned), ErrorKind::capture));
    CHECK(cu::fill(stream, device, 0.1));
    CHECK(cu::copy(stream, device, pinned));
    CHECK(pinned[999] == 0);
    capture.end_and_run();
    CHECK(pinned[999] == 0.1);
}

TEST_CASE("a capture survives the engine's first use") {
    IN_NEW_PROCESS()
    const auto captured = new_stream();
    const auto other = new_stream();
    auto device = must(cu::DeviceBuffer<Byte>::allocate(other, 5 * mib));
    auto marked = must(cu::DeviceBuffer<Byte>::allocate(captured, 16));

    const OutsideCapture capture(captured);
    must(cu::fill(captured, marked, 9));
    for (const std::size_t size : {std::size_t{4}, 100 * kib, mib, 5 * mib}) {
        CHECK(round_trip(other, must(device.slice(0, size))));
    }
    capture.end_and_run();
    CHECK(all_are(contents(marked), 9));
}

TEST_CASE("each GPU's copies run on that GPU") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,a100")
    const auto second = must(cu::Context::primary(must(cu::Device::at(1))));
    CHECK(stages_in(context()));
    CHECK(stages_in(second));
    auto here = must(cu::DeviceBuffer<Byte>::allocate(context(), mib));
    auto there = must(cu::DeviceBuffer<Byte>::allocate(second, mib));
    must(cu::copy(sample(mib), here));
    must(cu::copy(here, there));
    CHECK(same(contents(there), sample(mib)));
}

TEST_CASE("rings are unpinned before their context ends, but only once if it goes on") {
    ON_MACHINE();
    const auto device = must(cu::Device::at(0));
    const auto unpinned_by = [&](const auto& open) {
        const auto before = ferrocu_sim()->calls("cuMemHostUnregister");
        {
            const auto stream = must(cu::Stream::create(must(open())));
            CHECK(round_trip(stream, 5 * mib));
        }
        return ferrocu_sim()->calls("cuMemHostUnregister") - before;
    };
    const auto primary = [&] { return cu::Context::primary(device); };
    CHECK(unpinned_by([&] { return cu::Context::create(device); }) == 1);
    CHECK(unpinned_by(primary) == 1);
    CUcontext held = nullptr;
    must(api().device_primary_ctx_retain(&held, device.native()));
    CHECK(unpinned_by(primary) == 1);
    CHECK(unpinned_by(primary) == 0);
    must(api().device_primary_ctx_release(device.native()));
}
