// Memory outlives the work that the library can find, also where that work does not name it.
#include <ferrocu.h>

#include "streams.hpp"

using namespace test;

namespace {

void upload_by_driver(CUstream stream, const unsigned* from, CUdeviceptr to) {
    const auto guard = must(context().enter());
    must(api().memcpy_async(to, reinterpret_cast<CUdeviceptr>(from), count * sizeof *from, stream));
}

/// Writes over whatever pinned memory of that size has become free.
void scribble_on_pinned() {
    std::vector<cu::PinnedBuffer<unsigned>> taken(600);
    for (auto& buffer : taken) {
        buffer = must(cu::PinnedBuffer<unsigned>::allocate(context(), count));
        std::ranges::fill(buffer, 9);
    }
}

struct OwnPool {
    const WordKernels& kernel = kernels();
    cu::Allocator pool = must(cu::Allocator::pool(context()));
    cu::Stream a = new_stream();
    cu::Stream b = new_stream();

    [[nodiscard]] WordBuffer allocate(const cu::Stream& stream, std::size_t size = count) const {
        return must(WordBuffer::allocate(stream, pool, size));
    }
};

} // namespace

TEST_CASE("pinned memory outlives the user's own copy from it") {
    const auto stream = new_stream();
    auto device = words_of(stream, count, 0);
    const auto send_and_drop = [&](auto pinned) {
        std::ranges::fill(pinned, 2);
        upload_by_driver(stream.native(), pinned.data(), device.native());
    };
    scribble_on_pinned();
    const Gate gate(stream);
    SUBCASE("a buffer") {
        send_and_drop(must(cu::PinnedBuffer<unsigned>::allocate(context(), count)));
    }
    SUBCASE("a vector") {
        send_and_drop(must(cu::PinnedVector<unsigned>::allocate(stream, count)));
    }
    scribble_on_pinned();
    gate.open();
    CHECK(downloaded(stream, device) == Words(count, 2));
}

TEST_CASE("a vector on the host outlives the user's own work on a borrowed stream") {
    const Foreign foreign;
    auto device = words_of(foreign.stream, count, 0);
    const auto send_and_drop = [&](auto vector) {
        std::ranges::fill(vector, 2);
        const Gate gate(foreign.stream);
        upload_by_driver(foreign.handle, vector.data(), device.native());
        const OpenSoon soon(gate);
        vector.clear();
        must(vector.shrink_to_fit());
        scribble_on_pinned();
        std::ranges::fill(must(cu::ManagedBuffer<unsigned>::allocate(context(), count)), 9);
    };
    scribble_on_pinned();
    SUBCASE("pinned") {
        send_and_drop(must(cu::PinnedVector<unsigned>::allocate(foreign.stream, count)));
    }
    SUBCASE("managed") {
        send_and_drop(must(cu::ManagedVector<unsigned>::allocate(foreign.stream, count)));
    }
    CHECK(contents(device) == Words(count, 2));
}

TEST_CASE("pinned memory that was presumed to be in use comes back") {
    const auto own = must(cu::Context::create(gpu()));
    const auto stream = must(cu::Stream::create(own));
    CHECK(stream.native() != nullptr);
    for (int i = 0; i < 2000; ++i) {
        must(cu::PinnedBuffer<char>::allocate(own, 64 * kib))[0] = 1;
    }
    CHECK(must(cu::Allocator::standard(own, cu::MemoryKind::pinned)).usage().reserved <= 8 * mib);
}

TEST_CASE("pinned memory that is freed during another's capture outlives the work before that") {
    const Foreign foreign;
    auto device = words_of(foreign.stream, count, 0);
    scribble_on_pinned();
    void* pinned = nullptr;
    REQUIRE(ferrocu_allocate_pinned(context().native(), count * 4, &pinned) == FERROCU_OK);
    std::fill_n(static_cast<unsigned*>(pinned), count, 2);
    const Gate gate(foreign.stream);
    upload_by_driver(foreign.handle, static_cast<unsigned*>(pinned), device.native());
    const OutsideCapture capture(foreign.stream);
    REQUIRE(ferrocu_free(foreign.handle, pinned) == FERROCU_OK);
    scribble_on_pinned();
    gate.open();
    capture.end_and_run();
    CHECK(contents(device) == Words(count, 2));
    must(context().synchronize());
}

TEST_CASE_FIXTURE(OwnPool, "a buffer of a borrowed stream outlives the user's own work there") {
    constexpr std::size_t large = 24 * mib;
    Foreign foreign;
    auto first = allocate(foreign.stream, large);
    const CUdeviceptr address = first.native();
    const Gate gate(foreign.stream);
    fill_by_driver(foreign.handle, address, large, 9);
    first = {};
    SUBCASE("another stream gets other memory") {
        auto second = allocate(b, large);
        CHECK(second.native() != address);
    }
    SUBCASE("the same stream gets it, and others then wait") {
        auto second = allocate(foreign.stream, large);
        CHECK(second.native() == address);
        foreign.destroy();
        must(cu::fill(b, second, 2U));
        CHECK(is_held_up(b));
        gate.open();
        CHECK(downloaded(b, must(second.slice(large - 1))) == Words{2});
    }
    SUBCASE("it comes back when the context is waited for") {
        foreign.destroy();
        gate.open();
        must(pool.trim());
        CHECK(pool.usage().reserved >= 4 * large);
        must(context().synchronize());
        must(pool.trim());
        CHECK(pool.usage().reserved == 0);
    }
    SUBCASE("it comes back before memory runs out, but not during a capture") {
        foreign.destroy();
        pool.set_limit(pool.usage().reserved);
        const OutsideCapture capture(b);
        CHECK(fails(WordBuffer::allocate(b, pool, large), Kind::out_of_memory));
        gate.open();
        capture.end_and_run();
        CHECK(allocate(b, large).size() == large);
    }
}

TEST_CASE_FIXTURE(OwnPool,
                  "running out of memory spares a capture that was seen on a borrowed stream") {
    const Foreign foreign;
    auto data = words_of(foreign.stream, count, 1);
    CHECK(allocate(foreign.stream, 8 * mib).native() != 0);
    pool.set_limit(pool.usage().reserved);
    const OutsideCapture capture(foreign.stream);
    must(cu::fill(foreign.stream, data, 2U));
    CHECK(fails(WordBuffer::allocate(b, pool, 8 * mib), Kind::out_of_memory));
    capture.end_and_run();
    CHECK(WordBuffer::allocate(b, pool, 8 * mib));
}

TEST_CASE("memory of a borrowed stream is given back when everything is dropped") {
    ON_MACHINE() {
        const auto own = must(cu::Context::primary(gpu()));
        CUstream handle = foreign_stream(own);
        const auto stream = must(cu::Stream::borrow(handle));
        CHECK(must(WordBuffer::allocate(stream, count)).native() != 0);
        const auto guard = must(own.enter());
        must(api().stream_destroy(handle));
    }
    CHECK(driver_holds());
}

TEST_CASE_FIXTURE(OwnPool, "a buffer outlives a kernel that has only its address") {
    auto first = allocate(a);
    auto sink = allocate(a);
    const CUdeviceptr address = first.native();
    std::optional<cu::Graph> graph;
    const Gate gate(b);
    SUBCASE("in a struct") {
        must(kernel.set_in.launch(b, one_block, Destination{count - 5, first.as_ptr() + 5}, 9U));
    }
    SUBCASE("as a pointer") {
        must(kernel.mix.launch(b, one_block, sink, first.as_ptr(), count));
    }
    SUBCASE("in a graph") {
        graph = must(cu::Graph::capture(a, [&] {
            return kernel.set_in.launch(a, one_block, Destination{count, first.as_ptr()}, 9U);
        }));
    }
    first = {};
    CHECK(allocate(a).native() != address);
}

TEST_CASE_FIXTURE(OwnPool, "an address is found in a vector that grew in place") {
    auto vector = must(cu::DeviceVector<unsigned>::allocate(a, 4 * mib));
    unsigned* const start = vector.as_ptr();
    must(kernel.set_in.launch(b, one_block, Destination{0, start + 6 * mib}, 9U));
    must(vector.resize(8 * mib));
    const Gate gate(b);
    must(kernel.set_in.launch(b, one_block, Destination{1, start + 6 * mib}, 2U));
    const OpenSoon soon(gate);
    CHECK(downloaded(a, must(vector.slice(6 * mib, 1))) == Words{2});
}

TEST_CASE_FIXTURE(OwnPool, "a graph holds what was allocated during its capture") {
    const auto graph = must(cu::Graph::capture(a, [&] {
        fill_by_driver(a.native(), allocate(a).native(), count, 9);
        return cu::Result<>();
    }));
    auto later = allocate(a);
    must(cu::fill(a, later, 2U));
    must(graph.launch(a));
    CHECK(downloaded(a, later) == Words(count, 2));
}

TEST_CASE_FIXTURE(OwnPool, "the temporaries of a capture share memory") {
    auto sum = words_of(a, count, 0);
    unsigned expected = 0;
    const auto graph = must(cu::Graph::capture(a, [&] {
        must(b.wait_for(a));
        for (unsigned round = 1; round <= 10; ++round) {
            auto scratch = allocate(a);
            must(cu::fill(a, scratch, round));
            must(kernel.mix.launch(b, one_block, scratch, sum, count));
            expected = 3 * expected + round;
        }
        return a.wait_for(b);
    }));
    CHECK(pool.usage().live == count * sizeof(unsigned));
    must(graph.launch(a));
    CHECK(contents(sum) == Words(count, expected));
}

TEST_CASE_FIXTURE(OwnPool, "a graph's temporaries never overwrite what was put in from outside") {
    auto result = words_of(a, count, 0);
    WordBuffer input;
    SUBCASE("a buffer from another line shares nothing") {
        const auto graph = must(cu::Graph::capture(a, [&] {
            must(cu::fill(a, must(WordBuffer::allocate(a, count)), 9U));
            input = must(WordBuffer::allocate(a, count));
            return cu::copy(a, input, result);
        }));
        fill_by_driver(a.native(), input.native(), count, 2);
        must(graph.launch(a));
        CHECK(contents(result) == Words(count, 2));
    }
    SUBCASE("memory that was written during the capture is not shared") {
        const auto graph = must(cu::Graph::capture(a, [&] {
            input = allocate(a);
            must(cu::fill(b, input, 2U));
            must(cu::copy(a, std::exchange(input, {}), result));
            return cu::fill(a, allocate(a), 9U);
        }));
        must(graph.launch(a));
        must(graph.launch(a));
        CHECK(contents(result) == Words(count, 2));
    }
    SUBCASE("a later write to shared memory makes the launch fail") {
        const auto graph = must(cu::Graph::capture(a, [&] {
            must(cu::fill(a, allocate(a), 9U));
            input = allocate(a);
            return cu::copy(a, input, result);
        }));
        SUBCASE("by a fill") {
            must(graph.launch(a));
            must(cu::fill(a, input, 2U));
        }
        SUBCASE("through a pointer") {
            must(kernel.set_in.launch(a, one_block, Destination{count, input.as_ptr()}, 2U));
        }
        CHECK(fails(graph.launch(a), Kind::capture, "allocate it before the capture"));
    }
}

TEST_CASE_FIXTURE(OwnPool, "a graph expires when a vector that it uses moves") {
    auto vector = must(cu::DeviceVector<unsigned>::allocate(a, count));
    const auto graph = must(cu::Graph::capture(a, [&] { return cu::fill(a, vector, 2U); }));
    must(graph.launch(a));
    SUBCASE("by growing") {
        must(vector.resize(100 * count));
    }
    SUBCASE("inside another capture") {
        must(cu::Graph::capture(a, [&] { return vector.resize(100 * count, cu::Contents::drop); }));
    }
    SUBCASE("by shrinking") {
        vector.clear();
        must(vector.shrink_to_fit());
    }
    CHECK(fails(graph.launch(a), Kind::expired, "moved"));
}

TEST_CASE("the pool of a context that other code destroyed gives nothing") {
    CUcontext handle = foreign_context();
    const auto borrowed = must(cu::Context::borrow(handle));
    const auto stream = must(cu::Stream::create(borrowed));
    must(WordBuffer::allocate(stream, count));
    must(cu::PinnedBuffer<unsigned>::allocate(borrowed, count));
    must(api().ctx_destroy(handle));
    CHECK(fails(WordBuffer::allocate(stream, count), Kind::expired));
    CHECK(fails(cu::PinnedBuffer<unsigned>::allocate(borrowed, count), Kind::expired));
}

TEST_CASE("the standard pool lasts as long as anything of its context") {
    IN_NEW_PROCESS()
    const auto open = [] { return must(cu::Context::primary(gpu())); };
    std::vector<WordBuffer> results(100);
    cu::PinnedBuffer<char> pinned;
    {
        const auto first = open();
        must(cu::Allocator::standard(first)).set_limit(64 * mib);
        pinned = must(cu::PinnedBuffer<char>::allocate(first, 1));
        must(WordBuffer::allocate(must(cu::Stream::create(first)), 12 * mib));
    }
    for (WordBuffer& result : results) {
        result = must(WordBuffer::allocate(must(cu::Stream::create(open())), count));
    }
    const auto last = open();
    const auto usage = must(cu::Allocator::standard(last)).usage();
    CHECK(usage.live == results.size() * count * sizeof(unsigned));
    CHECK(usage.reserved <= 32 * mib);
    CHECK(fails(WordBuffer::allocate(must(cu::Stream::create(last)), 64 * mib), Kind::out_of_memory,
                "limit 64 MiB"));
}
