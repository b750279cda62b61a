#include "probes.hpp"

using namespace test;

namespace {

/// Checks that, after `join(first, second)`, the second's work waits for the first's.
void check_ordered(const cu::Stream& first, const cu::Stream& second,
                   const std::function<cu::Result<>(const cu::Stream&, const cu::Stream&)>& join) {
    auto words = must(cu::PinnedBuffer<int>::allocate(context(), 3));
    std::ranges::copy(std::array{42, 0, 0}, words.begin());
    auto relay = must(cu::DeviceBuffer<int>::allocate(context(), 1));
    must(cu::fill(relay, 0));
    const Gate gate(first);
    must(cu::copy(first, must(words.slice(0, 1)), relay));
    must(join(first, second));
    must(cu::copy(second, relay, must(words.slice(2))));
    CHECK_FALSE(must(second.is_done()));
    const OpenSoon opener(gate);
    must(second.synchronize());
    CHECK(words[2] == 42);
}

} // namespace

TEST_CASE("work behind a gate waits, and holds up no other stream") {
    const auto stream = new_stream();
    const Gate gate(stream);
    CHECK_FALSE(must(stream.is_done()));
    must(new_stream().synchronize());
    must(must(cu::Stream::default_of(context())).synchronize());
    gate.open();
    must(stream.synchronize());
    CHECK(must(stream.is_done()));
}

TEST_CASE("a stream has the priority that was asked for, within the range") {
    const auto range = must(context().priority_range());
    const auto given = [](int priority) {
        return must(must(cu::Stream::create(context(), {.priority = priority})).priority());
    };
    CHECK(given(range.least_urgent) == range.least_urgent);
    CHECK(given(range.most_urgent) == range.most_urgent);
    CHECK(given(-1000) == range.most_urgent);
}

TEST_CASE("the default stream is one stream, however it is reached") {
    const auto stream = must(cu::Stream::default_of(context()));
    CHECK(stream.native() == CU_STREAM_LEGACY);
    CHECK(stream != new_stream());
    const auto guard = must(context().enter());
    CHECK(must(cu::Stream::borrow(nullptr)) == stream);
    CHECK(must(cu::Stream::borrow(CU_STREAM_LEGACY)) == stream);
    CHECK(must(cu::Stream::borrow(CU_STREAM_PER_THREAD)) != stream);
}

TEST_CASE("a borrowed stream knows its context, and is left to its owner") {
    CUstream handle = foreign_stream();
    CHECK(must(cu::Stream::borrow(handle)) == must(cu::Stream::borrow(handle)));
    CHECK(must(cu::Stream::borrow(handle)).context() == context());
    CHECK(api().stream_query.raw(handle) == CUDA_SUCCESS);
    must(api().stream_destroy(handle));
}

TEST_CASE("a borrowed stream expires when its handle comes to mean another") {
    SIMULATOR_ONLY();
    CUstream handle = foreign_stream();
    const auto old = must(cu::Stream::borrow(handle));
    must(api().stream_destroy(handle));
    REQUIRE(foreign_stream() == handle);
    CHECK(fails(old.synchronize(), Kind::expired, "another stream"));
    CHECK(must(cu::Stream::borrow(handle)) != old);
    must(api().stream_destroy(handle));
}

TEST_CASE("a stream can wait for any kind of stream, or for an event") {
    CUstream handle = foreign_stream();
    const std::array streams{new_stream(), must(cu::Stream::default_of(context())),
                             must(cu::Stream::borrow(handle))};
    const auto directly = [](const auto& first, const auto& second) {
        return second.wait_for(first);
    };
    for (const cu::Stream& stream : streams) {
        check_ordered(stream, new_stream(), directly);
        check_ordered(new_stream(), stream, directly);
        must(stream.wait_for(stream));
    }
    check_ordered(new_stream(), new_stream(), [](const auto& first, const auto& second) {
        return second.wait_for(must(first.record()));
    });
    must(api().stream_destroy(handle));
}

TEST_CASE("waiting again covers the work queued since, however far the stream lags") {
    const auto first = new_stream();
    const auto second = new_stream();
    const Gate early(first);
    for (int round = 0; round < 100; ++round) {
        must(second.wait_for(first));
    }
    check_ordered(first, second, [&](const auto& /*first*/, const auto& /*second*/) {
        auto result = second.wait_for(first);
        early.open();
        return result;
    });
}

TEST_CASE("an event is done until it is recorded, and again when the stream has passed it") {
    const auto stream = new_stream();
    const auto event = must(cu::Event::create(context(), {.sleeps = true}));
    const auto borrowed = must(cu::Event::borrow(context(), event.native()));
    CHECK((borrowed == event && must(cu::Event::create(context())) != event));
    CHECK(must(event.is_done()));
    const Gate gate(stream);
    must(stream.record(event));
    CHECK_FALSE(must(borrowed.is_done()));
    gate.open();
    must(borrowed.synchronize());
    CHECK(must(event.is_done()));
    CHECK(fails(cu::Event::borrow(context(), nullptr), Kind::invalid_argument));
}

TEST_CASE("a stream of another context can be waited for, but cannot record our event") {
    const auto other = must(cu::Stream::create(must(cu::Context::create(gpu()))));
    CHECK(fails(other.record(must(cu::Event::create(context()))), Kind::invalid_argument,
                "another context"));
    const auto stream = new_stream();
    const Gate gate(stream);
    must(other.wait_for(stream));
    CHECK_FALSE(must(other.is_done()));
    gate.open();
    must(other.synchronize());
}

TEST_CASE("only timed and recorded events give a time") {
    const auto stream = new_stream();
    const auto timed = must(stream.record({.timed = true}));
    CHECK(must(must(stream.record({.timed = true})).since(timed)).count() >= 0);
    CHECK(fails(must(stream.record()).since(timed), Kind::invalid_argument, "must be timed"));
    CHECK(fails(timed.since(must(cu::Event::create(context(), {.timed = true}))),
                Kind::invalid_argument, "recorded"));
}

TEST_CASE("the timer measures the stream's time, and starts again at each split") {
    const auto stream = new_stream();
    const auto take = [&](int milliseconds) {
        must(stream.call(
            [=] { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); }));
    };
    auto timer = must(cu::Timer::start(stream));
    take(200);
    const double first = must(timer.split()).count();
    CHECK(first > 0.19);
    CHECK(first < 20);
    CHECK(must(timer.split()).count() < first);
    take(20);
    const double rate = must(timer.throughput(1000));
    CHECK(rate < 1000 / 0.019);
    CHECK(rate > 1000 / 20.0);
    take(200);
    must(timer.restart());
    CHECK(must(timer.split()).count() < 0.19);
}

TEST_CASE("what cannot be captured is refused, and the capture survives") {
    const auto stream = new_stream();
    const auto outside = new_stream();
    auto timer = must(cu::Timer::start(stream));
    const OutsideCapture capture(stream);
    CHECK(must(stream.is_capturing()));
    CHECK(fails(stream.is_done(), Kind::capture));
    CHECK(fails(stream.synchronize(), Kind::capture));
    CHECK(fails(stream.call([] {}), Kind::capture));
    CHECK(fails(stream.wait_for(outside), Kind::capture));
    CHECK(fails(timer.split(), Kind::capture));
    CHECK(fails(cu::Timer::start(stream), Kind::capture));
    CHECK(must(must(cu::Stream::borrow(stream.native())).is_capturing()));
    must(must(outside.record()).synchronize());
    must(new_stream().synchronize());
    capture.end_and_run();
    CHECK_FALSE(must(stream.is_capturing()));
}

TEST_CASE("a stream can join a capture and leave it again") {
    const auto stream = new_stream();
    const auto branch = new_stream();
    auto buffer = must(cu::DeviceBuffer<int>::allocate(stream, 1));
    const OutsideCapture capture(stream);
    must(branch.wait_for(stream));
    must(cu::fill(branch, buffer, 11));
    must(stream.wait_for(branch));
    capture.end_and_run();
    CHECK(contents(buffer).front() == 11);
}

TEST_CASE("dropping a stream does not wait, and its work still runs") {
    auto buffer = must(cu::DeviceBuffer<int>::allocate(context(), 1));
    std::optional stream = new_stream();
    const Gate gate(*stream);
    must(cu::fill(*stream, buffer, 13));
    stream.reset();
    gate.open();
    CHECK(contents(buffer).front() == 13);
}

TEST_CASE("dropping the stream that began a capture ends it") {
    const auto guard = must(context().enter());
    must(api().stream_begin_capture(new_stream().native(), CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(context().synchronize());
}

TEST_CASE("on a thread with no context, the default stream is the primary context's") {
    const auto expected = must(cu::Stream::default_of(context()));
    std::jthread([&] {
        CHECK(must(cu::Stream::borrow(nullptr)) == expected);
        const auto own = must(cu::Stream::borrow(CU_STREAM_PER_THREAD));
        CHECK(own.context() == context());
        CHECK(own.synchronize().has_value());
        CHECK(current_context() == nullptr);
    }).join();
}

TEST_CASE("a wait for an event from outside a capture spares the capture") {
    const auto stream = new_stream();
    const auto other = new_stream();
    auto word = must(cu::DeviceBuffer<int>::allocate(stream, 1));
    for (const bool is_exposed : {false, true}) {
        CAPTURE(is_exposed);
        const auto finished = must(other.record());
        must(finished.synchronize());
        const auto unrecorded = must(cu::Event::create(context()));
        const Gate gate(other);
        const auto unfinished = must(other.record());
        for (const cu::Event& event : {finished, unrecorded, unfinished}) {
            CHECK((!is_exposed || event.native() != nullptr));
        }
        const auto graph = must(cu::Graph::capture(stream, [&] {
            must(stream.wait_for(finished));
            must(stream.wait_for(unrecorded));
            CHECK(fails(stream.wait_for(unfinished), Kind::capture, "has not finished"));
            return cu::fill(stream, word, is_exposed ? 2 : 1);
        }));
        gate.open();
        must(graph.launch(stream));
        CHECK(contents(word) == std::vector{is_exposed ? 2 : 1});
    }
}

TEST_CASE("an event that other code recorded in the capture is waited for") {
    const auto stream = new_stream();
    const auto side = new_stream();
    const auto event = must(stream.record());
    auto word = must(cu::DeviceBuffer<int>::allocate(stream, 1));
    const auto guard = must(context().enter());
    const auto graph = must(cu::Graph::capture(stream, [&] {
        must(side.wait_for(stream));
        must(cu::fill(side, word, 7));
        must(api().event_record(event.native(), side.native()));
        return stream.wait_for(event);
    }));
    must(graph.launch(stream));
    CHECK(contents(word) == std::vector{7});
}

TEST_CASE("handles, timers, guards, batches and host arrays are usable after a move") {
    // NOLINTBEGIN(bugprone-use-after-move, performance-move-const-arg)
    auto owner = context();
    auto stream = new_stream();
    auto event = must(stream.record());
    auto timer = must(cu::Timer::start(stream));
    auto guard = must(owner.enter());
    auto array = must(cu::HostArray<int>::allocate(4));
    auto buffer = must(cu::DeviceBuffer<int>::allocate(stream, 4));
    cu::Batch batch;
    must(batch.add(buffer, array));
    const std::tuple taken{std::move(owner), std::move(stream), std::move(event), std::move(timer),
                           std::move(guard), std::move(array),  std::move(batch)};
    CHECK(owner == context());
    must(stream.wait_for(event));
    CHECK(timer.split().has_value());
    CHECK(array.empty());
    CHECK(fails(cu::copy(stream, buffer, array), Kind::invalid_argument, "destination has 0"));
    CHECK(cu::Batch(batch).empty());
    must(cu::copy(stream, batch));
    std::vector<int> values(4);
    must(batch.add(buffer, values));
    CHECK(batch.size() == 1);
    // NOLINTEND(bugprone-use-after-move, performance-move-const-arg)
}
