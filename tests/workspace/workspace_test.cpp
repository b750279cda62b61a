#include "launching.hpp"

#include <ferrocu/tracking.hpp>

using namespace test;

TEST_CASE("the parts of a workspace work together") {
    const auto work = must(cu::Workspace::create(gpu()));
    const auto scale = kernel("scale");
    CHECK(work.context() == context());
    CHECK(work.device() == gpu());
    CHECK(work.stream() != work.auxiliary_stream());
    CHECK(work.allocator() == must(cu::Allocator::standard(context())));

    const auto scratch = must(work.scratch().cast<float>());
    REQUIRE(scratch.size_bytes() == 4096);
    auto data = must(work.allocate<float>(scratch.size()));
    must(work.timer().restart());
    must(cu::fill(work.stream(), data, 2.0F));
    must(launch_scale(scale, work.stream(), data, 3.0F));
    must(work.stream().record(work.event()));
    must(work.auxiliary_stream().wait_for(work.event()));
    must(cu::copy(work.auxiliary_stream(), data, scratch));
    must(work.synchronize());
    CHECK(Floats(scratch.begin(), scratch.end()) == Floats(1024, 6.0F));
    CHECK(must(work.timer().split()).count() > 0);
}

TEST_CASE("a workspace's stream is new, the default one, or one that it is attached to") {
    const auto usual = must(cu::Stream::default_of(context()));
    CHECK(must(cu::Workspace::create(context())).stream() != usual);
    CHECK(must(cu::Workspace::create(usual)).stream() == usual);

    CUstream foreign = foreign_stream();
    const auto attached = must(cu::Workspace::create(must(cu::Stream::borrow(foreign))));
    CHECK(attached.stream().native() == foreign);
    CHECK(scales(kernel("scale"), attached.stream()));
    must(api().stream_destroy(foreign));
}

TEST_CASE("both streams of a workspace in a partition stay in it") {
    NEEDS_DRIVER(12040);
    const auto part = must(cu::Context::partition(gpu(), 16));
    const auto work =
        must(cu::Workspace::create(part, {.allocator = must(cu::Allocator::pool(context()))}));
    CHECK(work.auxiliary_stream().context() == part);
    CHECK(must(work.allocate<int>(5)).size() == 5);
}

TEST_CASE("a workspace allocates from the allocator that it was given, which buffers outlive") {
    const auto pool = must(cu::Allocator::pool(context()));
    auto data =
        must(must(cu::Workspace::create(context(), {.allocator = pool})).allocate<int>(1000));
    CHECK(pool.usage().live >= 4000);
    must(cu::fill(data, 7));
    CHECK(contents(data) == std::vector(1000, 7));

    const auto pinned = must(cu::Allocator::standard(context(), cu::MemoryKind::pinned));
    CHECK(fails(cu::Workspace::create(context(), {.allocator = pinned}), Kind::invalid_argument,
                "pinned"));
}

TEST_CASE("a stream that is being captured is refused, and the capture survives") {
    const auto stream = new_stream();
    const OutsideCapture capture(stream);
    CHECK(fails(cu::Workspace::create(stream), Kind::capture, "make a workspace"));
    must(cu::Workspace::create(context()));
    capture.end_and_run();
}

TEST_CASE("a workspace's GPU is chosen by name") {
    ON_MACHINE("FERROCU_SIM_GPUS=a100,h100@0000:3e:00.0");
    for (const char* name : {"1", "cuda:1", "best", "3e:00.0"}) {
        CHECK(must(cu::Workspace::create(name)).device() == gpu(1));
    }
    CHECK(must(cu::Workspace::create(0)).device() == gpu(0));
    CHECK(must(cu::Workspace::create(0U)).device() == gpu(0));
    std::string argument = "1";
    const std::array<char*, 2> arguments{argument.data(), nullptr};
    CHECK(must(cu::Workspace::create(argument)).device() == gpu(1));
    CHECK(must(cu::Workspace::create(arguments[0])).device() == gpu(1));
    CHECK(must(cu::Workspace::create(arguments[1])).device() == gpu(0));
    CHECK(must(cu::Workspace::create(nullptr)).device() == gpu(0));
    CHECK(fails(cu::Workspace::create("2"), Kind::no_device));
    // Each was dropped with its timer's start still queued.
    cu::detail::drain(cu::detail::Drain::waiting);
    CHECK(driver_holds());
    CHECK(fails(cu::Workspace::create("1", {.allocator = must(cu::Allocator::pool(context()))}),
                Kind::invalid_argument, "another context's"));
}

TEST_CASE("a workspace still works once it, its timer or its options have been moved from") {
    // NOLINTBEGIN(bugprone-use-after-move, performance-move-const-arg): that is what is tested
    cu::WorkspaceOptions options{.allocator = must(cu::Allocator::pool(context()))};
    const auto taken_options = std::move(options);
    auto work = must(cu::Workspace::create(context(), options));
    const auto taken = std::move(work);
    const auto taken_timer = std::move(work.timer());
    CHECK((work == taken && work.device() == gpu() && work.allocator() == taken_options.allocator));
    // NOLINTEND(bugprone-use-after-move, performance-move-const-arg)
    auto data = must(work.allocate<int>(3));
    must(cu::fill(work.auxiliary_stream(), data, 4));
    must(work.stream().record(work.event()));
    CHECK(must(work.timer().split()).count() >= 0);
    must(work.synchronize());
    CHECK(contents(data) == std::vector(3, 4));
    CHECK(work.scratch().size() == cu::Workspace::scratch_size);
}

TEST_CASE("workspaces that were dropped leave nothing that adds up") {
    ON_MACHINE("FERROCU_SIM_LEAKS=fail");
    const auto open_and_drop = [](int count) {
        for (int i = 0; i < count; ++i) {
            const auto work = must(cu::Workspace::create(context()));
            must(work.allocate<int>(1));
            must(work.synchronize());
        }
        must(context().synchronize());
    };
    open_and_drop(100);
    const auto before = ferrocu_sim()->usage();
    open_and_drop(300);
    const auto after = ferrocu_sim()->usage();
    CHECK((after.streams == before.streams && after.events <= before.events));
    CHECK((after.device_bytes <= before.device_bytes && after.pinned_bytes <= before.pinned_bytes));
}

TEST_CASE("the standard workspace is one for every thread, on the default stream") {
    std::optional<cu::Workspace> theirs;
    std::jthread other([&] { theirs = must(cu::Workspace::standard(gpu())); });
    const auto mine = must(cu::Workspace::standard(gpu()));
    other.join();
    CHECK(mine == theirs);
    CHECK(mine != must(cu::Workspace::create(gpu())));
    CHECK(mine.stream() == must(cu::Stream::default_of(context())));
}

TEST_CASE("each GPU has a standard workspace, which is kept, and given back at exit") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,a100", "FERROCU_SIM_LEAKS=fail");
    for (const int ordinal : {0, 1}) {
        CHECK(must(cu::Workspace::standard(gpu(ordinal))).device() == gpu(ordinal));
    }
    CHECK(calls_in("cuEventCreate", [] { must(cu::Workspace::standard(gpu(0))); }) == 0);
}

TEST_CASE("what is dropped late in the exit is given back too, whatever work is queued") {
    ON_MACHINE("FERROCU_SIM_LEAKS=fail");
    const auto standard = must(cu::Workspace::standard(gpu()));
    // The new one's release has to wait, so its exit handler runs before the standard one's.
    for (const auto& work : {must(cu::Workspace::create(gpu())), standard}) {
        for (int i = 0; i < 20; ++i) {
            CHECK(work.timer().restart());
        }
    }
}

TEST_CASE("the standard workspace is made again after other code resets the GPU") {
    IN_NEW_PROCESS();
    const auto before = must(cu::Workspace::standard(gpu()));
    const cu::driver::Entry<PFN_cuDevicePrimaryCtxReset_v11000> reset("cuDevicePrimaryCtxReset",
                                                                      11000);
    must(reset(gpu().native()));
    const auto after = must(cu::Workspace::standard(gpu()));
    CHECK(fails(before.synchronize(), Kind::expired));
    CHECK(scales(kernel("scale", after.context()), after.stream()));
}

TEST_CASE("with FERROCU_SYNC on, a fault is reported by the launch that caused it") {
    IN_NEW_PROCESS("FERROCU_SYNC=on");
    const auto work = must(cu::Workspace::create(gpu()));
    const auto poke = kernel("poke");
    // A capture cannot be waited for, but its graph's launch can.
    const auto graph = must(cu::Graph::capture(work.stream(), [&] {
        return poke.launch(work.stream(), {}, work.scratch(), std::size_t{0});
    }));
    work.scratch()[0] = std::byte{0};
    must(graph.launch(work.stream()));
    CHECK(work.scratch()[0] == std::byte{1});
    CHECK(fails(launch_fault(poke, work.stream()), Kind::device_fault, "launch poke"));
}
