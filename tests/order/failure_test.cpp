// Failures that have no caller when they happen are reported by a later wait, once.
#include <ferrocu.h>

#include <random>
#include <stdexcept>

#include "words.hpp"

using namespace test;

namespace {

cu::Result<int> refusal() {
    return cu::fail(Kind::io, "read the next batch", "the file is gone");
}

struct BadIndex {
    cu::Stream a = new_stream();
    cu::Stream b = new_stream();
    WordBuffer from = words_of(a, 4, 7);
    WordBuffer to = words_of(a, 4, 1);
    cu::DeviceBuffer<short> indices = must(cu::upload(a, std::vector<short>{0, 1, -5, 3}));
    const char* words = "position 2 is -5, and there are 4 elements";
};

} // namespace

TEST_CASE("a callback's failure comes from the next wait for its stream or the context, once") {
    const auto stream = new_stream();
    const auto other = new_stream();
    must(stream.call(refusal));
    must(other.wait_for(stream));
    CHECK(other.synchronize());
    SUBCASE("the stream") {
        CHECK(fails(stream.synchronize(), Kind::io, "the file is gone"));
    }
    SUBCASE("the context") {
        CHECK(fails(context().synchronize(), Kind::io, "the file is gone"));
    }
    CHECK(stream.synchronize());
    CHECK(context().synchronize());
}

TEST_CASE("no stream's failed callback is lost behind another's") {
    const auto stream = new_stream();
    must(stream.call([] { throw std::runtime_error("first"); }));
    must(stream.call(refusal));
    must(stream.call([] { return cu::Result<>(); }));
    must(new_stream().call(refusal));
    CHECK(fails(stream.synchronize(), Kind::other, "\"first\" (the first of 2 failures)"));
    CHECK(fails(context().synchronize(), Kind::io));
    CHECK(context().synchronize());
}

TEST_CASE_FIXTURE(BadIndex, "an index that is out of range fails the next wait or download, once") {
    NEEDS_DRIVER(CUDA_VERSION);
    must(cu::gather(a, from, indices, to));
    Words host(4);
    SUBCASE("a wait for the stream, and not for another") {
        CHECK(finishes(a));
        CHECK(b.synchronize());
        CHECK(fails(a.synchronize(), Kind::invalid_argument, words));
    }
    SUBCASE("a wait for an event") {
        CHECK(fails(must(a.record()).synchronize(), Kind::invalid_argument, words));
    }
    SUBCASE("a wait for the context") {
        CHECK(fails(context().synchronize(), Kind::invalid_argument, words));
    }
    SUBCASE("a download on the stream") {
        CHECK(fails(cu::copy(a, from, host), Kind::invalid_argument, words));
    }
    SUBCASE("a download of the result on another") {
        CHECK(fails(cu::copy(b, to, host), Kind::invalid_argument, words));
    }
    SUBCASE("a blocking download of the result") {
        CHECK(fails(cu::copy(to, host), Kind::invalid_argument, words));
    }
    CHECK(context().synchronize());
    CHECK(contents(to) == Words{7, 7, 0, 7});
}

TEST_CASE_FIXTURE(BadIndex, "a graph's bad index fails the stream that it was launched on") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto graph =
        must(cu::Graph::capture(a, [&] { return cu::scatter(a, from, indices, to); }));
    for (int launch = 0; launch < 2; ++launch) {
        must(graph.launch(b));
        CHECK(finishes(b));
        CHECK(a.synchronize());
        CHECK(fails(b.synchronize(), Kind::invalid_argument, words));
    }
    CHECK(contents(to) == Words{7, 7, 1, 7});
}

TEST_CASE_FIXTURE(BadIndex, "each result with a bad index fails its own download, however many") {
    NEEDS_DRIVER(CUDA_VERSION);
    std::vector<WordBuffer> results(100);
    for (WordBuffer& result : results) {
        result = must(WordBuffer::allocate(a, 4));
        must(cu::gather(a, from, indices, result));
    }
    CHECK(finishes(a));
    Words host(4);
    CHECK(fails(cu::copy(results[1], host), Kind::invalid_argument, words));
    CHECK(fails(cu::copy(results.back(), host), Kind::invalid_argument, "out of range"));
    CHECK(fails(a.synchronize(), Kind::invalid_argument, "the first of 62 failures"));
    CHECK(context().synchronize());
}

TEST_CASE("a bad index is reported after the last handle to its context is gone") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto result = [] {
        const auto stream = must(cu::Stream::create(must(cu::Context::create(gpu()))));
        const auto indices = words_of(stream, 4, 4);
        auto to = must(WordBuffer::allocate(stream, 4));
        must(cu::gather(stream, indices, indices, to));
        return to;
    }();
    Words host(4);
    CHECK(fails(cu::copy(result, host), Kind::invalid_argument, "is 4, and there are 4"));
}

TEST_CASE_FIXTURE(BadIndex, "indices can be skipped instead") {
    NEEDS_DRIVER(CUDA_VERSION);
    must(cu::scatter(a, from, indices, to, cu::OutOfRange::skip));
    CHECK(context().synchronize());
    CHECK(contents(to) == Words{7, 7, 1, 7});
}

TEST_CASE_FIXTURE(BadIndex, "a million bad indices are one failure") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto many = words_of(a, mib, 4);
    auto out = must(WordBuffer::allocate(a, mib));
    must(cu::gather(a, from, many, out));
    CHECK(fails(a.synchronize(), Kind::invalid_argument, "is 4, and there are 4 elements"));
    CHECK(context().synchronize());
}

TEST_CASE("a batch whose pieces collide is refused, and copies nothing") {
    const auto stream = new_stream();
    auto data = words_of(stream, 16, 1);
    Words host(16, 2);
    const auto part = [&](std::size_t at) { return must(data.slice(at, 4)); };
    const auto on_host = [&](std::size_t at) { return std::span(host).subspan(at, 4); };
    cu::Batch batch;
    must(batch.add(on_host(0), part(8)));
    must(batch.add(part(0), on_host(8)));
    const char* words = "";
    SUBCASE("two write the same bytes") {
        must(batch.add(on_host(4), part(11)));
        words = "two pieces write the 4 B at";
    }
    SUBCASE("one reads what another writes") {
        must(batch.add(part(10), part(4)));
        words = "another reads the 8 B at";
    }
    SUBCASE("on the host") {
        must(batch.add(on_host(5), part(12)));
        words = "another reads the 4 B at";
    }
    CHECK(fails(cu::copy(stream, batch), Kind::invalid_argument, words));
    CHECK(fails(cu::copy(cu::Batch(batch)), Kind::invalid_argument, words));
    CHECK(contents(data) == Words(16, 1));
    CHECK(host == Words(16, 2));
}

TEST_CASE("one collision is found among thousands of scattered pieces, and none is imagined") {
    const auto stream = new_stream();
    constexpr std::size_t slots = 3000;
    auto data = words_of(stream, 2 * slots, 1);
    Words host(2 * slots);
    for (std::size_t twice = 1; twice < slots; twice += 499) {
        cu::Batch batch;
        for (std::size_t i = 0; i < slots; ++i) {
            // Odd slots go down and even ones up, so that the addresses are far from uniform.
            const std::size_t slot = i * 1777 % slots;
            const auto there = must(data.slice(2 * slot, 2));
            const auto here = std::span(host).subspan(2 * slot, 2);
            must(slot % 2 == 0 ? batch.add(here, there) : batch.add(there, here));
        }
        CHECK(cu::copy(stream, batch));
        must(batch.add(std::span(host).first(1), must(data.slice(4 * (twice / 2) + 1, 1))));
        CHECK(fails(cu::copy(stream, batch), Kind::invalid_argument, "two pieces write"));
    }
}

TEST_CASE("uploads of any size and alignment are refused just if two share a word") {
    const auto stream = new_stream();
    auto data = words_of(stream, 1 << 18, 1);
    const Words host(1500);
    std::minstd_rand random;
    std::array<int, 2> seen{};
    for (int round = 0; round < 300; ++round) {
        // Aligned pieces are never sorted unless they collide.
        const std::size_t unit = round % 2 == 0 ? 16 : 1;
        std::vector<bool> is_written(data.size());
        bool collides = false;
        cu::Batch batch;
        for (int piece = 0; piece < 30; ++piece) {
            const std::size_t size = unit * (1 + random() % ((round % 3 == 0 ? 1500 : 700) / unit));
            const std::size_t at = random() % ((data.size() - size) / unit) * unit;
            must(batch.add(std::span(host).first(size), must(data.slice(at, size))));
            for (std::size_t word = at; word < at + size; ++word) {
                collides = collides || is_written[word];
                is_written[word] = true;
            }
        }
        REQUIRE(cu::copy(stream, batch).has_value() != collides);
        ++seen.at(collides ? 1 : 0);
    }
    CHECK(std::min(seen[0], seen[1]) > 30);
}

TEST_CASE("a batch is checked again after a piece is added, and pieces may share a source") {
    const auto stream = new_stream();
    auto data = words_of(stream, 3, 1);
    cu::Batch batch;
    must(batch.add(must(data.slice(0, 1)), must(data.slice(1, 1))));
    must(batch.add(must(data.slice(0, 1)), must(data.slice(2, 1))));
    CHECK(cu::copy(stream, batch));
    must(batch.add(must(data.slice(2, 1)), must(data.slice(0, 1))));
    CHECK(fails(cu::copy(stream, batch), Kind::invalid_argument, "no order"));
}

TEST_CASE("a batch in C is refused too, whichever routes its pieces take") {
    const auto stream = new_stream();
    auto data = words_of(stream, 1, 1);
    Words host{2, 3};
    const std::array pieces{ferrocu_piece{data.as_ptr(), host.data(), 4},
                            ferrocu_piece{&host[1], host.data(), 4}};
    CHECK(ferrocu_copy_batch(stream.native(), pieces.data(), 2) == FERROCU_INVALID_ARGUMENT);
    CHECK(host == Words{2, 3});
}
