// Launch options, and updating graphs.
#include "authored.hpp"

using namespace test;

TEST_CASE("a cooperative launch lets the grid synchronise, if all of it fits") {
    NEEDS_AUTHORED()
    const auto stream = new_stream();
    const auto pass = must(authored().kernel("pass_round"));
    auto slots = on_gpu(stream, Words(3));
    auto seen = on_gpu(stream, Words(3));
    must(pass.launch(stream, cu::Grid{3, 1}.with({.cooperative = true}), slots, seen));
    CHECK(contents(seen) == Words{2, 3, 1});

    cu::Grid most = must(pass.occupying(context())).with({.cooperative = true});
    ++most.blocks.x;
    CHECK(
        fails(pass.launch(stream, most, slots, seen), Kind::invalid_argument, "Kernel::occupying"));
}

TEST_CASE("occupying gives whole clusters, which launch") {
    NEEDS_HOPPER()
    const auto stream = new_stream();
    const auto module = hopper();
    const auto fixed = must(module.kernel("count_in_eights"));
    const auto free = must(module.kernel("count_blocks"));
    CHECK(fixed.attributes().cluster == cu::Dim3(8));
    const auto check = [&](const cu::Kernel& kernel, const cu::Dim3& asked, std::size_t size) {
        const cu::Grid grid =
            must(kernel.occupying(context(), {.max_threads = 512, .cluster = asked}));
        const std::size_t blocks = grid.blocks.x * grid.blocks.y;
        CHECK(blocks % size == 0);
        CHECK(blocks > context().sm_count());
        auto count = on_gpu(stream, Words(1));
        // As a cooperative launch, it fails unless they all fit.
        must(kernel.launch(stream, grid.with({.cooperative = true}), count));
        CHECK(contents(count)[0] == blocks);
    };
    check(fixed, {}, 8);
    check(free, {2, 3}, 6);
    check(free, 16, 16);
}

TEST_CASE("a cluster that cannot be is refused with the reason") {
    NEEDS_HOPPER()
    const auto stream = new_stream();
    const auto module = hopper();
    const auto says = [&](const char* kernel, std::size_t blocks, cu::Dim3 cluster,
                          const char* words) {
        return fails(must(module.kernel(kernel))
                         .launch(stream, cu::Grid{blocks}.with({.cluster = cluster}), nullptr),
                     Kind::invalid_argument, words);
    };
    CHECK(says("count_in_eights", 132, {}, "132 blocks does not divide into clusters of 8"));
    CHECK(says("count_in_eights", 8, 4, "not the 8 of its __cluster_dims__"));
    CHECK(says("count_blocks", 34, 17, "not within 1 to 16"));
    CHECK(says("count_blocks", 4, {2, 0}, "not within 1 to 16"));
}

TEST_CASE("a kernel sees its cluster") {
    NEEDS_HOPPER()
    const auto stream = new_stream();
    auto size = on_gpu(stream, Words(1));
    const auto launched = must(hopper().kernel("cluster_size"))
                              .launch(stream, cu::Grid{8}.with({.cluster = 4}), size);
    if (ferrocu_sim() != nullptr) {
        CHECK(fails(launched, Kind::unsupported));
    } else {
        must(launched);
        CHECK(contents(size)[0] == 4);
    }
}

TEST_CASE("a GPU before compute 9.0 has no clusters, and starts a dependent launch in turn") {
    ON_MACHINE("FERROCU_SIM_GPUS=a100")
    const auto stream = new_stream();
    const auto clear = must(authored().kernel("clear(int*)"));
    auto value = on_gpu(stream, std::vector{1});
    CHECK(fails(clear.launch(stream, cu::Grid{2}.with({.cluster = 2}), value), Kind::unsupported,
                "compute 9.0"));
    CHECK(fails(clear.occupying(context(), {.cluster = 2}), Kind::unsupported, "compute 9.0"));
    must(clear.launch(stream, cu::Grid().with({.dependent = true}), value));
    CHECK(contents(value)[0] == 0);
}

TEST_CASE("a dependent launch starts beside the kernel before it, and then waits for it") {
    NEEDS_HOPPER()
    const auto stream = new_stream();
    const auto module = hopper();
    const auto lead = must(module.kernel("lead"));
    const auto follow = must(module.kernel("follow"));
    const auto overlaps = [&](bool is_dependent) {
        auto started = on_gpu(stream, Words(1));
        auto overlapped = on_gpu(stream, Words(1));
        auto seen = on_gpu(stream, Words(1));
        const Gate gate(stream);
        must(lead.launch(stream, {}, started, overlapped));
        must(follow.launch(stream, cu::Grid().with({.dependent = is_dependent}), started,
                           overlapped, seen));
        gate.open();
        CHECK(contents(seen) == contents(overlapped));
        return contents(seen)[0] == 2;
    };
    CHECK_FALSE(overlaps(false));
    // The simulator never starts one early.
    CHECK(overlaps(true) == (ferrocu_sim() == nullptr));
}

TEST_CASE("a launch takes a priority and a carve-out") {
    NEEDS_AUTHORED()
    const auto stream = new_stream();
    const auto negate = must(authored().kernel("maths::negate<int>"));
    auto value = on_gpu(stream, std::vector{1});
    const int urgent = must(context().priority_range()).most_urgent;
    must(negate.launch(stream,
                       cu::Grid().with({.priority = urgent, .shared_carveout = 50}).with_shared(64),
                       value));
    must(negate.launch(stream, cu::Grid{0}.with({.priority = urgent}), value));
    CHECK(contents(value)[0] == -1);
    CHECK(fails(negate.launch(stream, cu::Grid().with({.shared_carveout = 101}), value),
                Kind::invalid_argument, "101%"));
}

TEST_CASE("an updated graph runs the new work, and a queued launch the old") {
    NEEDS_AUTHORED()
    const auto stream = new_stream();
    const auto other = new_stream();
    const auto add = must(authored().kernel<Add>("add"));
    auto sum = on_gpu(stream, Floats(1));
    auto first = on_gpu(stream, Floats{1});
    auto second = on_gpu(stream, Floats{100});
    const auto graph =
        must(cu::Graph::capture(stream, [&] { return add.launch(stream, {}, first, sum, 1, 0); }));
    const auto copy = graph; // NOLINT(performance-unnecessary-copy-initialization)
    CUgraphExec handle = graph.native();
    {
        const Gate gate(other);
        must(graph.launch(other));
        first = {};
        CHECK(
            must(graph.update(stream, [&] { return add.launch(stream, {}, second, sum, 1, 10); })));
        // The queued launch still holds the first buffer, so this one has other memory.
        auto next = must(cu::DeviceBuffer<float>::allocate(stream, 1));
        must(cu::fill(stream, next, -1.0F));
        must(stream.synchronize());
        must(copy.launch(other));
    }
    CHECK(graph.native() == handle);
    CHECK(contents(sum) == Floats{111});

    CHECK_FALSE(must(graph.update(stream, [&] {
        return add.launch(stream, {}, second, sum, 1, 0).and_then([&] {
            return add.launch(stream, {}, second, sum, 1, 0);
        });
    })));
    CHECK(waits_for([&](const cu::Stream& on) { return cu::fill(on, second, 1000.0F); },
                    [&](const cu::Stream& on) { return copy.launch(on); }));
    CHECK(contents(sum) == Floats{2111});
}

TEST_CASE("a failed update leaves the graph, and a finished one lets go of the old buffers") {
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::plain(context()));
    const std::size_t before = pool.usage().live;
    auto old = must(cu::DeviceBuffer<int>::allocate(context(), 1));
    auto fresh = must(cu::DeviceBuffer<int>::allocate(stream, 1));
    const auto graph = must(cu::Graph::capture(stream, [&] { return cu::fill(stream, old, 5); }));
    CHECK(fails(
        graph.update(stream, []() -> cu::Result<> { return cu::fail(Kind::io, "work", "no"); }),
        Kind::io));
    const auto elsewhere = must(cu::Stream::create(must(cu::Context::create(gpu()))));
    CHECK(fails(graph.update(elsewhere, [] { return cu::Result<>(); }), Kind::invalid_argument,
                "another context"));
    must(graph.launch(stream));
    CHECK(contents(old)[0] == 5);

    old = {};
    CHECK(pool.usage().live > before);
    must(graph.update(stream, [&] { return cu::fill(stream, fresh, 6); }));
    must(context().synchronize());
    CHECK(pool.usage().live == before);
}
