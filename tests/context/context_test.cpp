#include "probes.hpp"

#include <ferrocu/context.detail.hpp>
#include <ferrocu/tracking.hpp>

using namespace test;

TEST_CASE("the primary context is the driver's, and is not made current") {
    const auto primary = must(cu::Context::primary(gpu()));
    CHECK(current_context() == nullptr);
    CUcontext retained = nullptr;
    must(api().device_primary_ctx_retain(&retained, gpu().native()));
    must(api().device_primary_ctx_release(gpu().native()));
    CHECK(primary.native() == retained);
    CHECK(primary == context());
    CHECK(primary == must(cu::Context::borrow(retained)));
    CHECK(primary.device() == gpu());
    CHECK(primary.sm_count() == gpu().properties().sm_count);
    CHECK(primary.native_partition() == nullptr);
}

TEST_CASE("a new context has its flags, and guards nest and put back what was current") {
    CHECK(fails(cu::Context::current(), Kind::invalid_argument, "this thread has none"));
    const auto outer = must(context().enter());
    const auto made = must(cu::Context::create(gpu(), {.scheduling = cu::Scheduling::sleep}));
    CHECK(made != context());
    CHECK(must(cu::Context::current()) == context());
    {
        const auto inner = must(made.enter());
        const auto again = must(made.enter());
        CHECK(must(cu::Context::current()) == made);
        unsigned flags = 0;
        must(cu::driver::Entry<PFN_cuCtxGetFlags_v7000>("cuCtxGetFlags", 7000)(&flags));
        CHECK((flags & CU_CTX_SCHED_MASK) == CU_CTX_SCHED_BLOCKING_SYNC);
    }
    CHECK(current_context() == context().native());

    const auto stream = must(cu::Stream::create(made));
    auto buffer = must(cu::DeviceBuffer<int>::allocate(stream, 1));
    must(cu::fill(stream, buffer, 3));
    CHECK(contents(buffer).front() == 3);
    CHECK_FALSE(cu::DeviceBuffer<char>::allocate(made, 1024 * gib).has_value());
    must(made.synchronize());
    CHECK(current_context() == context().native());
}

TEST_CASE("the ends of the priority range are named") {
    const auto range = must(context().priority_range());
    CHECK(range.most_urgent < range.least_urgent);
}

TEST_CASE("a borrowed context stays its owner's, and expires when that destroys it") {
    CHECK(fails(cu::Context::borrow(nullptr), Kind::invalid_argument, "null"));
    CUcontext handle = foreign_context();
    CHECK(must(cu::Context::borrow(handle)).native() == handle);

    const auto borrowed = must(cu::Context::borrow(handle));
    const auto stream = must(cu::Stream::create(borrowed));
    const auto event = must(stream.record());
    auto pooled = must(cu::DeviceBuffer<int>::allocate(stream, 1));
    auto plain = must(cu::DeviceBuffer<int>::allocate(borrowed, 1));
    auto pinned = must(cu::PinnedBuffer<int>::allocate(borrowed, 1));
    must(cu::copy(stream, pinned, plain));
    must(stream.synchronize());
    must(api().ctx_destroy(handle));

    CHECK(fails(borrowed.enter(), Kind::expired, "destroyed"));
    CHECK(fails(borrowed.synchronize(), Kind::expired));
    CHECK(fails(stream.synchronize(), Kind::expired));
    CHECK(fails(event.is_done(), Kind::expired));
    CHECK(fails(cu::fill(pooled, 1), Kind::expired));
    CHECK(fails(cu::fill(new_stream(), plain, 1), Kind::expired));
}

TEST_CASE("after a reset, the old objects expire and the GPU can be opened again") {
    IN_NEW_PROCESS("FERROCU_SIM_LEAKS=fail");
    const auto before = must(cu::Context::primary(gpu()));
    const auto stream = must(cu::Stream::create(before));
    auto stale = must(cu::DeviceBuffer<int>::allocate(before, 1));
    const cu::driver::Entry<PFN_cuDevicePrimaryCtxReset_v11000> reset("cuDevicePrimaryCtxReset",
                                                                      11000);
    must(reset(gpu().native()));

    const auto after = must(cu::Context::primary(gpu()));
    CHECK(after != before);
    auto fresh = must(cu::DeviceBuffer<int>::allocate(after, 1));
    must(cu::fill(fresh, 5));
    CHECK(fails(cu::fill(stale, 6), Kind::expired));
    CHECK(fails(stream.is_done(), Kind::expired));
    stale = {};
    must(after.synchronize());
    CHECK(contents(fresh).front() == 5);
}

TEST_CASE("work runs on its own GPU, whichever was opened last") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,a100");
    const auto stream = new_stream();
    const auto second = must(cu::Context::primary(gpu(1)));
    const auto guard = must(second.enter());
    const auto pooled = must(cu::DeviceBuffer<int>::allocate(stream, 1));
    const auto plain = must(cu::DeviceBuffer<int>::allocate(context(), 1));
    const auto there = must(cu::DeviceBuffer<int>::allocate(second, 1));
    CHECK(must(cu::inspect(pooled.as_ptr())).device == gpu(0));
    CHECK(must(cu::inspect(plain.as_ptr())).device == gpu(0));
    CHECK(must(cu::inspect(there.as_ptr())).device == gpu(1));
    CHECK(current_context() == second.native());
}

TEST_CASE("a child keeps its context open, and the last owner frees it on any thread") {
    NEEDS_DRIVER(12040);
    ON_MACHINE();
    for (const auto& open : std::array<std::function<cu::Result<cu::Context>()>, 3>{
             [] { return cu::Context::primary(gpu()); }, [] { return cu::Context::create(gpu()); },
             [] { return cu::Context::partition(gpu(), 8); }}) {
        auto buffer =
            must(cu::DeviceBuffer<int>::allocate(must(cu::Stream::create(must(open()))), 4));
        must(cu::fill(buffer, 9));
        CHECK(contents(buffer) == std::vector{9, 9, 9, 9});
        std::thread([&] { buffer = {}; }).join();
        CHECK(driver_holds());
    }
}

TEST_CASE("dropping a context does not wait for another's stalled stream") {
    const auto stream = new_stream();
    std::optional made = must(cu::Context::create(gpu()));
    const Gate gate(stream);
    made.reset();
    CHECK_FALSE(must(stream.is_done()));
    gate.open();
    const auto wait = [] { must(context().synchronize()); };
    if (ferrocu_sim() != nullptr) {
        CHECK(calls_in("cuCtxDestroy", wait) == 1);
    }
    wait();
}

TEST_CASE("a failure in a destructor is reported once, by the next synchronize") {
    SIMULATOR_ONLY();
    must(context().synchronize());
    const auto before = ferrocu_sim()->usage();
    const Faults faults("cuMemFree:1");
    must(cu::DeviceBuffer<int>::allocate(context(), 1));
    CHECK(fails(context().synchronize(), Kind::other, "cuMemFree"));
    must(context().synchronize());
    CHECK(driver_holds(before));
}

TEST_CASE("waiting for a context is refused during a capture, which survives") {
    const OutsideCapture capture(new_stream());
    CHECK(fails(context().synchronize(), Kind::capture));
    capture.end_and_run();
}

TEST_CASE("objects in statics are dropped quietly at exit") {
    if (!is_child()) {
        const Outcome outcome = run_this_case({"FERROCU_SIM_LEAKS=ignore"});
        CHECK(outcome.status == 0);
        CHECK(outcome.output == "1 passed, 0 failed, 0 skipped\n");
        return;
    }
    // Made before the driver is loaded, so dropped after it has shut down.
    static std::optional<cu::Stream> stream;
    static cu::DeviceBuffer<int> pooled;
    static cu::PinnedBuffer<int> pinned;
    stream = new_stream();
    pooled = must(cu::DeviceBuffer<int>::allocate(*stream, mib));
    pinned = must(cu::PinnedBuffer<int>::allocate(context(), mib));
    CHECK(cu::copy(*stream, pooled, pinned).has_value());
}

TEST_CASE("the driver is not asked again about a context that has ended") {
    SIMULATOR_ONLY()
    const auto own = must(cu::Context::create(gpu()));
    cu::detail::record_of(own).is_owned = false;
    must(cu::detail::record_of(own).destroy());
    CHECK(calls_in("cuCtxGetId", [&] { CHECK(fails(own.synchronize(), Kind::expired)); }) == 0);
}

TEST_CASE("the records of contexts that have ended do not pile up") {
    ON_MACHINE()
    for (int i = 0; i < 50; ++i) {
        const auto own = must(cu::Context::create(gpu()));
        must(must(cu::Stream::create(own)).synchronize());
        // The primary context ends with its last handle, and is a new one when it is opened again.
        must(must(cu::Context::primary(gpu())).synchronize());
    }
    CHECK(cu::detail::find_contexts([](auto&) { return true; }).size() <= 6);
}
