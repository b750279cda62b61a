// Operations on the same bytes run in the order of their calls, on whichever streams.
#include <ferrocu.h>

#include <utility>

#include "streams.hpp"

using namespace test;

TEST_CASE_FIXTURE(TwoStreams, "a download on another stream comes after a fill") {
    const Gate gate(a);
    must(cu::fill(a, data, 2U));
    const OpenSoon soon(gate);
    CHECK(downloaded(b, data) == Words(count, 2));
}

TEST_CASE_FIXTURE(TwoStreams, "a write on another stream comes after a read, and after a write") {
    const Gate gate(a);
    must(cu::copy(a, data, other));
    must(cu::fill(b, data, 2U));
    must(cu::fill(b, must(other.slice(0, 1)), 3U));
    CHECK(is_held_up(b));
    gate.open();
    Words expected(count, 1);
    expected[0] = 3;
    CHECK(contents(other) == expected);
}

TEST_CASE_FIXTURE(TwoStreams, "an operation that is repeated comes after what came in between") {
    must(cu::copy(a, data, other));
    must(cu::copy(a, data, other));
    const Gate gate(b);
    SUBCASE("a fill") {
        must(cu::fill(b, data, 2U));
    }
    SUBCASE("a noted use, which waits for nothing itself") {
        fill_by_driver(b.native(), data.native(), count, 2);
        must(cu::note_use(b, data));
    }
    SUBCASE("a pointer, which waits for no read") {
        must(kernel.set_in.launch(b, one_block, Destination{count, data.as_ptr()}, 2U));
    }
    must(cu::copy(a, data, other));
    const OpenSoon soon(gate);
    CHECK(downloaded(a, other) == Words(count, 2));
}

TEST_CASE_FIXTURE(TwoStreams, "a borrowed stream is ordered too, even once it is destroyed") {
    Foreign foreign;
    const Gate gate(foreign.stream);
    must(cu::fill(foreign.stream, data, 2U));
    foreign.destroy();
    const OpenSoon soon(gate);
    CHECK(downloaded(b, data) == Words(count, 2));
}

TEST_CASE_FIXTURE(TwoStreams, "the default stream and another context's streams are ordered") {
    const auto separate = must(cu::Context::create(gpu()));
    auto pinned = must(cu::PinnedBuffer<unsigned>::allocate(context(), count));
    const auto there = must(cu::Stream::default_of(separate));
    auto copied = words_of(there, count, 0);
    const Gate gate(a);
    must(cu::copy(a, data, pinned));
    must(cu::copy(there, pinned, copied));
    CHECK(is_held_up(there));
    gate.open();
    CHECK(downloaded(there, copied) == Words(count, 1));
}

TEST_CASE_FIXTURE(TwoStreams, "a kernel reads what points to const, and writes all else") {
    const Gate gate(a);
    must(cu::copy(a, data, other));
    auto third = must(WordBuffer::allocate(b, count));
    must(kernel.mix.launch(b, one_block, data, third, count));
    CHECK(finishes(b));
    SUBCASE("a const owner") {
        must(kernel.mix.launch(b, one_block, third, std::as_const(data), count));
    }
    SUBCASE("a const span for a parameter that is writable") {
        must(kernel.mix.launch(b, one_block, third, std::as_const(data).span(), count));
    }
    CHECK(is_held_up(b));
}

TEST_CASE_FIXTURE(TwoStreams, "a pointer in a kernel's arguments is ordered with declared uses") {
    const Gate gate(a);
    must(cu::fill(a, data, 2U));
    must(kernel.mix_from.launch(b, one_block, Source{data.as_ptr() + 1}, other, count - 1));
    const auto c = new_stream();
    must(cu::fill(c, data, 9U));
    CHECK(is_held_up(b));
    gate.open();
    CHECK(contents(other)[0] == 2);
    CHECK(contents(data)[0] == 9);
}

TEST_CASE_FIXTURE(TwoStreams, "two kernels that have only pointers do not wait for each other") {
    const Gate gate(a);
    must(kernel.set_in.launch(a, one_block, Destination{1, data.as_ptr()}, 2U));
    must(kernel.set_in.launch(b, one_block, Destination{1, data.as_ptr() + 1}, 3U));
    CHECK(finishes(b));
}

TEST_CASE_FIXTURE(TwoStreams, "an untracked span of a buffer is ordered as the buffer is") {
    const auto alias = must(cu::DeviceSpan<unsigned>::untracked(data.as_ptr(), count));
    const Gate gate(a);
    must(cu::fill(a, alias, 2U));
    const OpenSoon soon(gate);
    CHECK(downloaded(b, data) == Words(count, 2));
}

TEST_CASE_FIXTURE(TwoStreams, "later operations come after a use that was noted") {
    const Gate gate(b);
    fill_by_driver(b.native(), data.native(), count, 2);
    must(cu::note_use(b, data));
    const OpenSoon soon(gate);
    CHECK(downloaded(a, data) == Words(count, 2));
}

TEST_CASE("a blocking copy comes after the user's own work on the buffer's stream") {
    const Foreign foreign;
    for (const cu::Stream& home : {new_stream(), foreign.stream}) {
        auto data = words_of(home, count, 1);
        const Gate gate(home);
        fill_by_driver(home.native(), data.native(), count, 2);
        const OpenSoon soon(gate);
        CHECK(contents(data) == Words(count, 2));
    }
}

TEST_CASE_FIXTURE(TwoStreams, "so does one from a managed vector") {
    auto vector = must(cu::ManagedVector<unsigned>::allocate(a, count));
    std::ranges::fill(vector, 1);
    const Gate gate(a);
    fill_by_driver(a.native(), vector.native(), count, 2);
    const OpenSoon soon(gate);
    CHECK(contents(vector) == Words(count, 2));
}

TEST_CASE_FIXTURE(TwoStreams, "a blocking copy that a capture keeps from waiting is an error") {
    const Foreign foreign;
    auto theirs = words_of(foreign.stream, count, 1);
    fill_by_driver(foreign.handle, theirs.native(), count, 2);
    Words host(count);
    CHECK(fails(cu::Graph::capture(a, [&] { return cu::copy(theirs, host); }), Kind::capture));
    CHECK(contents(theirs) == Words(count, 2));
}

TEST_CASE_FIXTURE(TwoStreams, "a stream that is borrowed again still knows of its callback") {
    CUstream handle = foreign_stream();
    const auto borrow = [&] { return must(cu::Stream::borrow(handle)); };
    Words host(count, 1);
    const Gate gate(context(), handle);
    must(borrow().call([&]() -> cu::Result<> {
        std::ranges::fill(host, 2);
        return cu::fail(Kind::io, "read", "late");
    }));
    const OpenSoon soon(gate);
    must(cu::copy(borrow(), host, data));
    CHECK(contents(data) == Words(count, 2));
    CHECK(fails(borrow().synchronize(), Kind::io, "late"));
    const auto guard = must(context().enter());
    must(api().stream_destroy(handle));
}

TEST_CASE_FIXTURE(TwoStreams, "an upload of a vector comes after a download into its pinned tail") {
    Words host(2 * count, 0);
    auto tail = must(cu::Registration<unsigned>::create(context(), std::span(host).last(count)));
    auto whole = must(WordBuffer::allocate(a, host.size()));
    const Gate gate(a);
    must(cu::copy(a, data, tail));
    const OpenSoon soon(gate);
    SUBCASE("on the same stream") {
        must(cu::copy(a, host, whole));
    }
    SUBCASE("on another") {
        must(cu::copy(b, host, whole));
    }
    SUBCASE("on none") {
        must(cu::copy(host, whole));
    }
    SUBCASE("as the last piece of a batch") {
        cu::Batch batch;
        must(batch.add(std::span(host).first(1), must(whole.slice(0, 1))));
        must(batch.add(std::span(host).subspan(1), must(whole.slice(1))));
        must(cu::copy(b, batch));
    }
    CHECK(contents(whole).back() == 1);
}

TEST_CASE_FIXTURE(TwoStreams, "every route uploads what an earlier callback wrote") {
    Words host(mib, 1);
    auto large = must(WordBuffer::allocate(a, host.size()));
    auto pinned = must(cu::PinnedVector<unsigned>::with_capacity(a, count));
    const auto first = [&](std::size_t size) { return std::span(host).first(size); };
    const Gate gate(a);
    must(a.call([&] { std::ranges::fill(host, 2); }));
    const OpenSoon soon(gate);
    SUBCASE("short") {
        must(cu::copy(a, first(4), must(large.slice(0, 4))));
    }
    SUBCASE("staged") {
        must(cu::copy(a, host, large));
    }
    SUBCASE("a box") {
        must(cu::copy_box(a, host, {{8, 8}}, large, {{4, 8}}, {4, 8}));
    }
    SUBCASE("a batch of one") {
        cu::Batch batch;
        must(batch.add(first(4), must(large.slice(0, 4))));
        must(cu::copy(a, batch));
    }
    SUBCASE("on a stream that waits for the callback's") {
        must(b.wait_for(a));
        must(cu::copy(b, first(4), must(large.slice(0, 4))));
    }
    SUBCASE("appended to a pinned vector") {
        must(pinned.append(first(4)));
        must(cu::copy(a, pinned, must(large.slice(0, 4))));
    }
    CHECK(downloaded(a, must(large.slice(0, 4))) == Words(4, 2));
}

TEST_CASE_FIXTURE(TwoStreams, "a graph is ordered with outside work at each launch") {
    const auto graph = must(cu::Graph::capture(a, [&] { return cu::copy(a, data, other); }));
    const auto c = new_stream();
    for (const unsigned value : {2U, 3U}) {
        const Gate gate(b);
        must(cu::fill(b, data, value));
        must(graph.launch(a));
        must(cu::fill(c, data, 0U));
        const OpenSoon soon(gate);
        CHECK(downloaded(c, other) == Words(count, value));
    }
}

TEST_CASE_FIXTURE(TwoStreams, "captured operations are ordered among themselves") {
    // Nothing else joins the second stream back, so without the edge the capture could not end.
    const auto work = [&] {
        must(b.wait_for(a));
        must(cu::fill(b, data, 2U));
        return cu::copy(a, data, other);
    };
    SUBCASE("in the library's capture") {
        must(must(cu::Graph::capture(a, work)).launch(a));
    }
    SUBCASE("in another's") {
        const OutsideCapture capture(a);
        must(work());
        capture.end_and_run();
    }
    CHECK(contents(other) == Words(count, 2));
}

TEST_CASE_FIXTURE(TwoStreams, "work that is not captured never waits for a captured use") {
    SUBCASE("in the library's capture") {
        must(cu::Graph::capture(a, [&] {
            must(cu::fill(a, data, 2U));
            CHECK(downloaded(b, data) == Words(count, 1));
            return cu::Result<>();
        }));
    }
    SUBCASE("in another's") {
        const OutsideCapture capture(a);
        must(cu::fill(a, data, 2U));
        CHECK(downloaded(b, data) == Words(count, 1));
        capture.end_and_run();
    }
}

TEST_CASE_FIXTURE(TwoStreams, "a use that another's capture has hidden is an error, not a race") {
    must(cu::fill(a, data, 2U));
    const OutsideCapture capture(a);
    CHECK(fails(cu::copy(b, data, other), Kind::capture, "Stream::synchronize"));
    capture.end_and_run();
}

TEST_CASE_FIXTURE(TwoStreams, "a write waits for the last of many streams that read") {
    constexpr std::size_t readers = 80;
    std::vector<cu::Stream> streams(readers, a);
    std::ranges::generate(streams, new_stream);
    const Gate gate(a);
    const auto start = must(a.record());
    for (std::size_t i = 0; i < readers; ++i) {
        if (i + 1 == readers) {
            must(streams[i].wait_for(start));
        }
        must(cu::copy(streams[i], must(data.slice(0, 1)), must(other.slice(i, 1))));
    }
    must(cu::fill(b, data, 2U));
    CHECK(is_held_up(b));
    gate.open();
    CHECK(downloaded(b, must(other.slice(0, readers))) == Words(readers, 1));
}

TEST_CASE("the C API's allocations are ordered, unless they opt out") {
    const Foreign a;
    const Foreign b;
    void* data = nullptr;
    const unsigned value = 2;
    unsigned seen = 0;
    REQUIRE(ferrocu_allocate(a.handle, sizeof value, &data) == FERROCU_OK);
    REQUIRE(ferrocu_copy(a.handle, &seen, data, sizeof seen) == FERROCU_OK);
    must(context().synchronize());
    const Gate gate(a.stream);
    SUBCASE("ordered") {
        REQUIRE(ferrocu_fill(a.handle, data, 1, &value, sizeof value) == FERROCU_OK);
        const OpenSoon soon(gate);
        REQUIRE(ferrocu_copy(b.handle, data, &seen, sizeof seen) == FERROCU_OK);
        CHECK(seen == 2);
    }
    SUBCASE("not ordered") {
        REQUIRE(ferrocu_set_ordered(data, 0) == FERROCU_OK);
        REQUIRE(ferrocu_fill(a.handle, data, 1, &value, sizeof value) == FERROCU_OK);
        REQUIRE(ferrocu_copy(b.handle, data, &seen, sizeof seen) == FERROCU_OK);
        CHECK(seen == 0);
        CHECK(ferrocu_set_ordered(&seen, 0) == FERROCU_INVALID_ARGUMENT);
    }
    CHECK(ferrocu_free(a.handle, data) == FERROCU_OK);
}
