#include <chrono>
#include <stdexcept>
#include <thread>
#include <utility>

#include "launching.hpp"

using namespace test;

namespace {

/// A stream, a kernel and some numbers to scale.
struct Doubling {
    cu::Stream stream = new_stream();
    cu::Kernel scale = kernel("scale");
    cu::DeviceBuffer<float> data = on_gpu(stream, Floats{1, 2});

    cu::Result<> twice() { return launch_scale(scale, stream, data, 2.0F); }
    cu::Result<cu::Graph> capture() {
        return cu::Graph::capture(stream, [&] { return twice(); });
    }
};

} // namespace

TEST_CASE_FIXTURE(Doubling, "captured work runs once for each launch, on any stream") {
    const auto graph = must(capture());
    CHECK(contents(data) == Floats{1, 2});
    must(graph.launch(stream));
    must(graph.launch(stream));
    CHECK(contents(data) == Floats{4, 8});
    // The blocking copy waits for a launch that it knows of only through the buffer.
    must(graph.launch(new_stream()));
    CHECK(contents(data) == Floats{8, 16});
}

TEST_CASE_FIXTURE(Doubling, "a capture can fork to another stream and join it") {
    const auto side = new_stream();
    auto other = on_gpu(side, Floats{5});
    const auto graph = must(cu::Graph::capture(stream, [&]() -> cu::Result<> {
        FERROCU_TRY(side.wait_for(stream));
        FERROCU_TRY(launch_scale(scale, side, other, 3.0F));
        FERROCU_TRY(twice());
        return stream.wait_for(side);
    }));
    must(graph.launch(stream));
    CHECK(contents(other) == Floats{15});
    CHECK(contents(data) == Floats{2, 4});
}

TEST_CASE("a graph holds its buffers and its code until its last launch has run") {
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    auto result = must(cu::PinnedBuffer<float>::allocate(context(), 1));
    std::optional scale = kernel("scale");
    std::optional graph = must(cu::Graph::capture(stream, [&]() -> cu::Result<> {
        auto inner = FERROCU_TRY(cu::DeviceBuffer<float>::allocate(stream, pool, 1));
        FERROCU_TRY(cu::fill(stream, inner, 7.0F));
        FERROCU_TRY(launch_scale(*scale, stream, inner, 2.0F));
        return cu::copy(stream, inner, result);
    }));
    scale.reset();
    must(context().synchronize());
    must(pool.trim());
    auto next = must(cu::DeviceBuffer<float>::allocate(stream, pool, 1));
    must(cu::fill(next, 1.0F));
    must(graph->launch(stream));
    must(stream.synchronize());
    CHECK(std::exchange(result[0], 0.0F) == 14.0F);

    const Gate gate(stream);
    must(graph->launch(stream));
    graph.reset();
    gate.open();
    must(context().synchronize());
    CHECK(result[0] == 14.0F);
    CHECK(contents(next) == Floats{1});
    next = {};
    CHECK(pool.usage().live == 0);
}

TEST_CASE_FIXTURE(Doubling, "a capture that fails or throws leaves the stream usable") {
    const auto given_up = cu::Graph::capture(stream, [&] {
        return twice().and_then([] { return cu::Result<>(cu::fail(Kind::io, "mine", "no luck")); });
    });
    CHECK(fails(given_up, Kind::io, "mine: no luck"));
    CHECK_THROWS_AS(must(cu::Graph::capture(
                        stream, []() -> cu::Result<> { throw std::runtime_error("mine"); })),
                    std::runtime_error);
    const auto ruined = cu::Graph::capture(stream, [&] {
        const auto guard = must(context().enter());
        CHECK(api().stream_synchronize.raw(stream.native()) != CUDA_SUCCESS);
        return cu::Result<>();
    });
    CHECK(fails(ruined, Kind::capture, "ruined the capture"));
    CHECK_FALSE(must(stream.is_capturing()));
    must(twice());
    CHECK(contents(data) == Floats{2, 4});
}

TEST_CASE_FIXTURE(Doubling, "what cannot be captured is refused, and the capture survives") {
    const auto inner = must(capture());
    const auto graph = must(cu::Graph::capture(stream, [&] {
        CHECK(fails(capture(), Kind::capture, "already"));
        CHECK(fails(inner.launch(stream), Kind::capture, "launch a graph"));
        CHECK(fails(stream.call([] {}), Kind::capture));
        CHECK(fails(scale.launch(stream, {1, 2000}, data, data.size(), 0.0F),
                    Kind::invalid_argument));
        return twice();
    }));
    must(graph.launch(stream));
    CHECK(contents(data) == Floats{2, 4});
    const auto nothing = [] { return cu::Result<>(); };
    CHECK(fails(cu::Graph::capture(must(cu::Stream::default_of(context())), nothing), Kind::capture,
                "default stream"));
    CHECK(fails(cu::Graph::capture(stream, nullptr), Kind::invalid_argument, "empty"));
    must(must(cu::Graph::capture(stream, nothing)).launch(stream));
}

TEST_CASE_FIXTURE(Doubling, "a module can be loaded during a capture") {
    const auto graph = must(cu::Graph::capture(
        stream, [&] { return launch_scale(kernel("scale"), stream, data, 5.0F); }));
    must(context().synchronize());
    must(graph.launch(stream));
    CHECK(contents(data) == Floats{5, 10});
}

TEST_CASE_FIXTURE(Doubling, "work from before a capture can be waited for during it") {
    must(twice());
    must(cu::Graph::capture(stream, [&] {
        std::jthread([&] { CHECK(contents(data) == Floats{2, 4}); }).join();
        return twice();
    }));
}

TEST_CASE_FIXTURE(Doubling, "a graph whose registration has ended is not launched") {
    Floats host(2);
    auto pinned = must(cu::Registration<float>::create(context(), host));
    const auto graph =
        must(cu::Graph::capture(stream, [&] { return cu::copy(stream, data, pinned); }));
    must(graph.launch(stream));
    pinned = {};
    CHECK(host == Floats{1, 2});
    CHECK(fails(graph.launch(stream), Kind::expired, "registration"));
}

TEST_CASE_FIXTURE(Doubling, "a borrowed graph launches, and is not destroyed") {
    const auto graph = must(capture());
    must(must(cu::Graph::borrow(context(), graph.native())).launch(stream));
    must(context().synchronize());
    must(graph.launch(stream));
    CHECK(contents(data) == Floats{4, 8});
    CHECK(fails(cu::Graph::borrow(context(), nullptr), Kind::invalid_argument, "null"));
}

TEST_CASE("whichever driver call fails, loading, capturing and launching leave nothing behind") {
    ON_MACHINE();
    const auto stream = new_stream();
    const Image image = fatbin_image();
    const auto use = [&]() -> cu::Result<> {
        const auto nothing =
            FERROCU_TRY(FERROCU_TRY(cu::Module::load(context(), image)).kernel("nothing"));
        const auto launch = [&] { return nothing.launch(stream, {}); };
        return FERROCU_TRY(cu::Graph::capture(stream, launch)).launch(stream);
    };
    const std::uint64_t built_in = ferrocu_sim()->usage().modules;
    const std::uint64_t calls = calls_in(nullptr, [&] { must(use()); });
    std::uint64_t failures = 0;
    for (std::uint64_t call = 1; call <= calls; ++call) {
        CAPTURE(call);
        {
            const Faults faults("*:" + std::to_string(call));
            failures += use() ? 0 : 1;
        }
        REQUIRE_FALSE(must(stream.is_capturing()));
        // The first may report a failure that a destructor met.
        CHECK((context().synchronize() || context().synchronize()));
        CHECK(ferrocu_sim()->usage().modules == built_in);
        CHECK(ferrocu_sim()->usage().graphs == 0);
        CHECK(current_context() == nullptr);
    }
    // The rest are calls that undo something, and get a second try.
    CHECK(failures > calls / 4);
}

TEST_CASE_FIXTURE(Doubling, "a stream that joined a capture can be dropped inside it") {
    const auto graph = must(cu::Graph::capture(stream, [&]() -> cu::Result<> {
        const auto side = new_stream();
        FERROCU_TRY(side.wait_for(stream));
        FERROCU_TRY(launch_scale(scale, side, data, 3.0F));
        return stream.wait_for(side);
    }));
    must(graph.launch(stream));
    CHECK(contents(data) == Floats{3, 6});
    CHECK(context().synchronize());
}

TEST_CASE_FIXTURE(Doubling, "what a capture forbids is refused, and the capture goes on") {
    const auto usual = must(cu::Stream::default_of(context()));
    const auto pool = must(cu::Allocator::driver_pool(context()));
    const auto event = must(cu::Event::create(context()));
    const auto graph = must(cu::Graph::capture(stream, [&]() -> cu::Result<> {
        CHECK(fails(stream.wait_for(usual), cu::ErrorKind::capture));
        CHECK(fails(usual.wait_for(stream), cu::ErrorKind::capture));
        FERROCU_TRY(stream.record(event));
        CHECK(fails(event.is_done(), cu::ErrorKind::capture));
        CHECK(fails(event.synchronize(), cu::ErrorKind::capture));
        CHECK(pool.usage().live == 0);
        return twice();
    }));
    must(graph.launch(stream));
    const auto guard = must(context().enter());
    must(api().event_record(event.native(), stream.native()));
    CHECK(event.synchronize());
    CHECK(contents(data) == Floats{2, 4});
}

TEST_CASE("a context is not waited for while the library captures a borrowed stream") {
    const auto guard = must(context().enter());
    CUstream handle = foreign_stream();
    CHECK(cu::Graph::capture(must(cu::Stream::borrow(handle)), [] {
        CHECK(fails(context().synchronize(), cu::ErrorKind::capture));
        return cu::Result<>();
    }));
    CHECK(context().synchronize());
    must(api().stream_destroy(handle));
}

TEST_CASE_FIXTURE(Doubling, "a stream joins a capture while another thread drops buffers") {
    const auto side = new_stream();
    const std::jthread dropper([](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            [[maybe_unused]] const auto dropped = cu::DeviceBuffer<int>::allocate(context(), 4);
        }
    });
    const auto fork = [&] {
        return side.wait_for(stream).and_then([&] { return stream.wait_for(side); });
    };
    int ruined = 0;
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
    while (std::chrono::steady_clock::now() < end) {
        ruined += cu::Graph::capture(stream, fork) ? 0 : 1;
    }
    CHECK(ruined == 0);
}

TEST_CASE_FIXTURE(Doubling, "a graph that allocates and does not free can be launched again") {
    const auto guard = must(context().enter());
    const cu::driver::Entry<PFN_cuMemAllocAsync_v11020> allocate("cuMemAllocAsync", 11020);
    CUdeviceptr address = 0;
    const auto graph = must(cu::Graph::capture(stream, [&]() -> cu::Result<> {
        FERROCU_TRY(allocate(&address, 256, stream.native()));
        return twice();
    }));
    must(graph.launch(stream));
    must(graph.launch(stream));
    CHECK(contents(data) == Floats{4, 8});
    must(api().mem_free_async(address, stream.native()));

    CUgraph outside = nullptr;
    CUgraphExec handle = nullptr;
    must(api().stream_begin_capture(stream.native(), CU_STREAM_CAPTURE_MODE_GLOBAL));
    must(allocate(&address, 256, stream.native()));
    must(api().stream_end_capture(stream.native(), &outside));
    must(api().graph_instantiate_with_flags(&handle, outside, 0));
    const auto borrowed = must(cu::Graph::borrow(context(), handle));
    must(borrowed.launch(stream));
    CHECK(fails(borrowed.launch(stream), Kind::invalid_argument, "memory that was not freed"));
    must(api().mem_free_async(address, stream.native()));
    must(stream.synchronize());
    must(api().graph_exec_destroy(handle));
    must(api().graph_destroy(outside));
}
