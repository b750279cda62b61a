// Ordering adds no wait that is not needed, and none that could hang a right program.
#include <ferrocu.h>

#include <future>

#include "streams.hpp"

using namespace test;

namespace {

struct ThreeStreams : TwoStreams {
    cu::Stream c = new_stream();
    WordBuffer third = words_of(a, count, 0);
};

} // namespace

TEST_CASE_FIXTURE(ThreeStreams, "readers do not wait for each other, nor do disjoint slices") {
    const Gate gate(a);
    must(cu::copy(a, data, other));
    must(cu::copy(b, data, third));
    CHECK(finishes(b));
    // As a pipeline does, in two passes.
    constexpr std::size_t chunk = 8;
    for (const unsigned pass : {1U, 2U}) {
        for (std::size_t i = 0; i < count / chunk; ++i) {
            must(cu::fill(i % 2 == 0 ? a : b, must(third.slice(i * chunk, chunk)), pass));
        }
    }
    CHECK(finishes(b));
}

TEST_CASE_FIXTURE(ThreeStreams, "copies, fills and launches on one stream record no event") {
    SIMULATOR_ONLY()
    auto pinned = must(cu::PinnedBuffer<unsigned>::allocate(context(), count));
    for (const cu::Stream& stream : {a, b}) {
        CHECK(calls_in("cuEventRecord", [&] {
                  must(cu::fill(stream, data, 2U));
                  must(cu::copy(stream, Words(count), other));
                  must(cu::copy(stream, data, pinned));
                  must(kernel.mix.launch(stream, one_block, data, other, count));
                  must(kernel.mix_from.launch(stream, one_block, Source{data.as_ptr()}, other,
                                              count));
                  must(stream.synchronize());
              }) == 0);
    }
}

TEST_CASE_FIXTURE(ThreeStreams, "order that the program made through the library gains no wait") {
    SIMULATOR_ONLY()
    must(cu::fill(a, data, 2U));
    SUBCASE("wait_for a stream") {
        must(c.wait_for(a));
    }
    SUBCASE("wait_for an event") {
        must(c.wait_for(must(a.record())));
    }
    SUBCASE("through a third stream") {
        must(b.wait_for(a));
        must(c.wait_for(must(b.record())));
    }
    SUBCASE("a wait for the stream") {
        must(a.synchronize());
    }
    SUBCASE("a wait for a stream that waited") {
        must(b.wait_for(a));
        must(b.synchronize());
    }
    SUBCASE("a wait for an event") {
        must(must(a.record()).synchronize());
    }
    SUBCASE("a wait for the context") {
        must(context().synchronize());
    }
    SUBCASE("a query") {
        CHECK(finishes(a));
    }
    SUBCASE("a download") {
        CHECK(downloaded(a, other) == Words(count, 0));
    }
    CHECK(calls_in("cuStreamWaitEvent", [&] { must(cu::copy(c, data, third)); }) == 0);
    CHECK(contents(third) == Words(count, 2));
}

TEST_CASE_FIXTURE(ThreeStreams,
                  "an event that other code may have recorded again proves no order") {
    const Gate gate(a);
    must(cu::fill(a, data, 2U));
    const auto event = must(a.record());
    {
        const auto guard = must(context().enter());
        must(api().event_record(event.native(), c.native()));
    }
    must(b.wait_for(event));
    const OpenSoon soon(gate);
    CHECK(downloaded(b, data) == Words(count, 2));
}

TEST_CASE_FIXTURE(ThreeStreams, "a use is not waited for behind what later blocks its stream") {
    std::optional<Gate> gate;
    must(cu::fill(a, data, 2U));
    gate.emplace(c);
    SUBCASE("a wait for a stream") {
        must(a.wait_for(c));
    }
    SUBCASE("a wait for an event") {
        must(a.wait_for(must(c.record())));
    }
    SUBCASE("a wait that the library added") {
        must(cu::fill(c, third, 3U));
        must(cu::fill(a, third, 4U));
    }
    SUBCASE("more waits than a stream keeps marks") {
        must(a.wait_for(c));
        for (unsigned i = 0; i < 100; ++i) {
            must(cu::fill(a, third, i));
            must(a.wait_for(must(c.record())));
        }
    }
    must(cu::copy(b, data, other));
    CHECK(finishes(b));
}

TEST_CASE_FIXTURE(ThreeStreams, "a use is not waited for behind a later callback") {
    std::promise<void> copied;
    must(cu::fill(a, data, 2U));
    must(a.call([signal = copied.get_future().share()] { signal.wait(); }));
    must(cu::copy(b, data, other));
    CHECK(finishes(b));
    copied.set_value();
    must(a.synchronize());
}

TEST_CASE_FIXTURE(ThreeStreams,
                  "memory that opts out waits for nothing, and nothing waits for it") {
    // These are races, which only the gate decides.
    IN_NEW_PROCESS("FERROCU_SIM_RACES=ignore");
    const Gate gate(a);
    SUBCASE("a span") {
        must(cu::fill(a, data, 2U));
        CHECK(downloaded(b, data.unordered()) == Words(count, 1));
        must(cu::fill(a, must(other.unordered().slice(1)), 2U));
        CHECK(downloaded(b, other) == Words(count, 0));
    }
    SUBCASE("a buffer, even by its address and with no stream") {
        data.set_ordered(false);
        must(kernel.set_in.launch(a, one_block, Destination{count, data.as_ptr()}, 2U));
        CHECK(downloaded(b, data) == Words(count, 1));
        CHECK(contents(data) == Words(count, 1));
    }
    SUBCASE("a vector that has moved since") {
        auto vector = must(cu::DeviceVector<unsigned>::allocate(b));
        vector.set_ordered(false);
        must(vector.append(data));
        must(b.synchronize());
        must(cu::fill(a, vector, 2U));
        CHECK(downloaded(b, vector) == Words(count, 1));
    }
}

TEST_CASE_FIXTURE(ThreeStreams, "the next buffer in the same memory is ordered again") {
    data.set_ordered(false);
    const CUdeviceptr address = data.native();
    data = {};
    data = words_of(a, count, 1);
    REQUIRE(data.native() == address);
    const Gate gate(a);
    must(cu::fill(a, data, 2U));
    const OpenSoon soon(gate);
    CHECK(downloaded(b, data) == Words(count, 2));
}

TEST_CASE_FIXTURE(ThreeStreams, "a running kernel is stopped by a copy on another stream") {
    const auto await = [&] { return kernel.await.launch(a, {}, other.unordered()); };
    const auto graph = must(cu::Graph::capture(a, await));
    must(cu::fill(a, data, 2U));
    SUBCASE("launched by itself") {
        must(await());
    }
    SUBCASE("in a graph") {
        must(graph.launch(a));
    }
    // This fill came before the kernel, so it is not waited for behind it.
    must(cu::copy(b, data, other.unordered()));
    CHECK(finishes(a));
}

TEST_CASE_FIXTURE(ThreeStreams,
                  "only a blocking call on an exposed buffer waits for the user's work") {
    const Gate gate(a);
    CHECK(contents(data) == Words(count, 1));
    CHECK(data.native() != 0);
    CHECK(downloaded(b, data) == Words(count, 1));
}

TEST_CASE_FIXTURE(ThreeStreams, "an upload waits only while a callback before it is unfinished") {
    must(a.call([] {}));
    must(a.synchronize());
    const Gate gate(a);
    must(cu::copy(a, Words(count, 2), data));
    CHECK(is_held_up(a));

    const Gate second(b);
    must(b.call([] {}));
    const unsigned value = 3;
    // The C layer keeps the driver's rule.
    CHECK(ferrocu_copy(b.native(), &value, other.as_ptr(), sizeof value) == FERROCU_OK);
    CHECK(is_held_up(b));
}

TEST_CASE_FIXTURE(ThreeStreams, "a buffer that goes to and fro does not wait for later work") {
    const Gate start(a);
    must(cu::fill(a, data, 2U));
    must(cu::fill(b, data, 3U));
    must(cu::fill(a, data, 4U));
    // Work of the program's own, which the library cannot see.
    const Gate unrelated(a);
    must(cu::copy(b, data, other));
    start.open();
    CHECK(finishes(b));
    unrelated.open();
    CHECK(contents(other) == Words(count, 4));
}

TEST_CASE_FIXTURE(ThreeStreams, "many streams on one buffer make it wait for no other's work") {
    std::vector<cu::Stream> streams(70, a);
    std::ranges::generate(streams, new_stream);
    const auto write_all = [&](WordBuffer& to) {
        for (std::size_t i = 0; i < streams.size(); ++i) {
            must(cu::fill(streams[i], must(to.slice(i, 1)), 2U));
        }
    };
    write_all(data);
    must(context().synchronize());
    write_all(other);
    const Gate gate(streams.back());
    must(cu::fill(streams.back(), must(other.slice(100, 1)), 2U));
    // Counted, since on a GPU so many streams share hardware queues.
    if (ferrocu_sim() != nullptr) {
        CHECK(calls_in("cuStreamWaitEvent", [&] { must(cu::fill(b, data, 3U)); }) == 0);
    }
    gate.open();
    CHECK(downloaded(b, must(other.slice(100, 1))) == Words{2});
}
