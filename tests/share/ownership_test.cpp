// Handles and memory that pass between ferrocu and other code.
#include <future>
#include <stdexcept>
#include <utility>

#include "authored.hpp"

using namespace test;

namespace {

/// Runs `work`, and on the simulator checks that it has freed all that it made.
void expect_no_leak(const std::function<void()>& work) {
    // The first run makes what the library keeps, such as a stream's events.
    work();
    must(context().synchronize());
    const auto before = ferrocu_sim() != nullptr ? ferrocu_sim()->usage() : ferrocu_sim_usage();
    work();
    must(context().synchronize());
    CHECK((ferrocu_sim() == nullptr || driver_holds(before)));
}

int* driver_memory(std::size_t count) {
    const auto entered = must(context().enter());
    CUdeviceptr address = 0;
    must(api().mem_alloc(&address, count * sizeof(int)));
    return reinterpret_cast<int*>(address);
}

bool is_allocated(const void* pointer) {
    must(context().synchronize());
    return must(cu::inspect(pointer)).kind != cu::MemoryKind::pageable;
}

} // namespace

TEST_CASE("a released handle outlives its object, and an adopted one ends with it") {
    const auto invalid = Kind::invalid_argument;
    const auto stream = new_stream();
    auto data = on_gpu(stream, std::vector{0});
    must(cu::fill(stream, data, 0));
    expect_no_leak([&] {
        auto event = must(cu::Event::create(context()));
        CUevent event_handle = must(event.release());
        CHECK(fails(event.release(), invalid, "borrowed"));
        event = must(cu::Event::adopt(context(), event_handle));
        must(stream.record(event));

        auto module = must(cu::Module::load(context(), fatbin_image()));
        CUlibrary library = must(module.release());
        CHECK(fails(module.release(), invalid, "borrowed"));
        module = must(cu::Module::adopt(context(), library));
        must(context().synchronize());
        must(module.kernel("scale"));

        auto graph = must(cu::Graph::capture(stream, [&] { return cu::fill(stream, data, 3); }));
        CUgraphExec executable = must(graph.release());
        CHECK(fails(graph.release(), invalid, "borrowed"));
        graph = must(cu::Graph::adopt(context(), executable));
        must(context().synchronize());
        must(graph.launch(stream));
    });
    CHECK(contents(data)[0] == 3);
    CHECK(fails(cu::Event::adopt(context(), nullptr), invalid, "null"));
    CHECK(fails(cu::Module::adopt(context(), nullptr), invalid, "null"));
    CHECK(fails(cu::Graph::adopt(context(), nullptr), invalid, "null"));
}

TEST_CASE("a released stream may be destroyed under its work, and its buffers stay safe") {
    auto stream = new_stream();
    auto data = on_gpu(stream, std::vector{0});
    {
        const auto copy = stream; // NOLINT(performance-unnecessary-copy-initialization)
        CHECK(fails(stream.release(), Kind::invalid_argument, "copies"));
    }
    const Gate gate(stream);
    must(cu::fill(stream, data, 4));
    CUstream handle = must(stream.release());
    CHECK(fails(stream.release(), Kind::invalid_argument, "borrowed"));
    stream = new_stream();
    must(api().stream_destroy(handle));
    const OpenSoon soon(gate);
    CHECK(must(cu::read_value(stream, data)) == 4);
}

TEST_CASE("an adopted stream and context are destroyed with their last copies") {
    expect_no_leak([] {
        const auto stream = must(cu::Stream::adopt(foreign_stream()));
        CHECK(stream.context() == context());
        auto adopted = must(cu::Context::adopt(foreign_context()));
        CHECK(fails(cu::Context::adopt(adopted.native()), Kind::invalid_argument, "already"));
    });
    CHECK(fails(cu::Stream::adopt(CU_STREAM_LEGACY), Kind::invalid_argument, "default"));
    CHECK(fails(cu::Context::adopt(context().native()), Kind::invalid_argument, "primary"));
    CHECK(fails(cu::Context(context()).release(), Kind::invalid_argument, "primary"));
}

TEST_CASE("a released context's pool notices its end") {
    auto own = must(cu::Context::create(gpu()));
    const auto stream = must(cu::Stream::create(own));
    must(cu::DeviceBuffer<int>::allocate(stream, 1));
    must(api().ctx_destroy(must(own.release())));
    CHECK(fails(cu::DeviceBuffer<int>::allocate(stream, 1), Kind::expired));
}

TEST_CASE("a blocking stream waits for the default stream") {
    const auto legacy = must(cu::Stream::default_of(context()));
    const auto blocking = must(cu::Stream::create(context(), {.blocking = true}));
    const auto apart = new_stream();
    auto data = on_gpu(apart, std::vector{0, 0});
    {
        const Gate gate(legacy);
        must(cu::write_value(blocking, 1, data, 0));
        must(cu::write_value(apart, 2, data, 1));
        must(apart.synchronize());
        CHECK_FALSE(must(blocking.synchronize_for(std::chrono::milliseconds(50))));
    }
    CHECK(contents(data) == std::vector{1, 2});
    const auto graph =
        must(cu::Graph::capture(blocking, [&] { return cu::fill(blocking, data, 5); }));
    must(graph.launch(blocking));
    CHECK(must(cu::read_value(blocking, data, 1)) == 5);
    CHECK(fails(cu::read_value(blocking, data, 2), Kind::invalid_argument, "only 2"));
    if (const auto part = cu::Context::partition(gpu(), 8)) {
        CHECK(fails(cu::Stream::create(*part, {.blocking = true}), Kind::invalid_argument,
                    "partition"));
    }
}

TEST_CASE("a buffer adopts the driver's memory, and releases it once its work is done") {
    using Buffer = cu::DeviceBuffer<int>;
    const auto invalid = Kind::invalid_argument;
    const auto stream = new_stream();
    int* pointer = driver_memory(1024);
    CHECK(fails(Buffer::adopt(pointer + 1, 1), invalid, "starts at"));
    CHECK(fails(Buffer::adopt(pointer, gib), invalid, "ends after"));
    CHECK(fails(cu::PinnedBuffer<int>::adopt(pointer, 1), invalid,
                "it is device memory, not pinned"));
    auto buffer = must(Buffer::adopt(pointer, 1024));
    CHECK(fails(Buffer::adopt(pointer, 1024), invalid, "already"));
    const auto span = buffer.span();
    {
        const Gate gate(stream);
        must(cu::fill(stream, buffer, 6));
        const OpenSoon soon(gate);
        CHECK(must(buffer.release()) == pointer);
        CHECK(soon.has_opened());
    }
    CHECK((buffer.empty() && is_allocated(pointer)));
    CHECK(fails(cu::fill(span, 0), Kind::expired));
    CHECK(contents(must(Buffer::adopt(pointer, 1024))) == std::vector(1024, 6));
    CHECK_FALSE(is_allocated(pointer));

    auto pooled = must(Buffer::allocate(stream, 1));
    CHECK(fails(pooled.release(), invalid, "Allocator::plain"));
    CHECK(pooled.size() == 1);
    const auto plain = must(cu::Allocator::plain(context()));
    const std::size_t reserved = plain.usage().reserved;
    auto held = must(Buffer::allocate(context(), 1));
    std::optional graph =
        must(cu::Graph::capture(stream, [&] { return cu::fill(stream, held, 1); }));
    CHECK(fails(held.release(), invalid, "a graph"));
    graph.reset();
    must(context().synchronize());
    pointer = must(held.release());
    CHECK((plain.usage().reserved == reserved && is_allocated(pointer)));
    must(Buffer::adopt(pointer, 1));
}

TEST_CASE("adopted memory is freed by its function, once, after the GPU has finished with it") {
    const auto stream = new_stream();
    const auto other = new_stream();
    int* pointer = driver_memory(8);
    int frees = 0;
    {
        const Gate gate(other);
        must(cu::fill(other,
                      must(cu::DeviceBuffer<int>::adopt(stream, pointer + 4, 4, [&] { ++frees; })),
                      7));
        must(stream.synchronize());
        CHECK(frees == 0);
    }
    must(context().synchronize());
    CHECK(frees == 1);
    must(cu::DeviceBuffer<int>::adopt(stream, pointer, 1,
                                      [&] { ++frees, throw std::runtime_error("oops"); }));
    [[maybe_unused]] const auto reported = context().synchronize();
    must(context().synchronize());
    CHECK(frees == 2);
    must(cu::DeviceBuffer<int>::adopt(pointer, 8));
}

TEST_CASE("adopted memory is used only after the work that its stream has queued") {
    int* pointer = driver_memory(1);
    cu::DeviceBuffer<int> buffer;
    CHECK(waits_for(
        [&](const cu::Stream& on) {
            return cu::DeviceBuffer<int>::adopt(on, pointer, 1, [] {}).map([&](auto made) {
                buffer = std::move(made);
            });
        },
        [&](const cu::Stream& on) { return cu::fill(on, buffer, 1); }));
    buffer = {};
    must(cu::DeviceBuffer<int>::adopt(pointer, 1));
}

TEST_CASE("the function that frees adopted memory can wait for a thread that calls the library") {
    const auto stream = new_stream();
    int* pointer = driver_memory(2);
    const auto held = new_stream();
    const Gate keeps_a_release_pending(held);
    must(cu::DeviceBuffer<int>::adopt(held, pointer + 1, 1, [] {}));
    // Trimming runs the releases that are ready.
    const auto pool = must(cu::Allocator::pool(context()));
    std::future<void> other;
    bool has_returned = false;
    {
        const Gate gate(stream);
        must(cu::DeviceBuffer<int>::adopt(stream, pointer, 1, [&] {
            other = std::async(std::launch::async, [&] { CHECK(pool.trim()); });
            has_returned = other.wait_for(std::chrono::seconds(20)) == std::future_status::ready;
        }));
    }
    must(stream.synchronize());
    CHECK(has_returned);
    must(cu::DeviceBuffer<int>::adopt(pointer, 2));
}

TEST_CASE("updating a borrowed graph leaves its owner's as it was") {
    const auto stream = new_stream();
    auto data = on_gpu(stream, std::vector{0});
    const auto own = must(cu::Graph::capture(stream, [&] { return cu::fill(stream, data, 1); }));
    const auto borrowed = must(cu::Graph::borrow(context(), own.native()));
    CHECK_FALSE(must(borrowed.update(stream, [&] { return cu::fill(stream, data, 2); })));
    CHECK(borrowed.native() != own.native());
    must(own.launch(stream));
    CHECK(must(cu::read_value(stream, data)) == 1);
}

TEST_CASE("memory tells its context and its GPU, and a buffer casts") {
    const auto own = must(cu::Context::create(gpu()));
    auto buffer = must(cu::DeviceBuffer<int>::allocate(own, 4));
    CHECK((must(buffer.context()) == own && must(buffer.device()) == gpu()));
    CHECK(must(must(cu::DeviceSpan<int>::untracked(buffer.as_ptr(), 1)).context()) == own);
    CHECK(must(buffer.cast<short>()).size() == 8);
    static_assert(std::same_as<decltype(std::as_const(buffer).cast<short>()),
                               cu::Result<cu::DeviceSpan<const short>>>);
    const auto span = buffer.span();
    buffer = {};
    CHECK(fails(span.context(), Kind::expired));
    CHECK(fails(buffer.device(), Kind::invalid_argument, "no memory"));
}

TEST_CASE("note_use takes a range of buffers") {
    const auto stream = new_stream();
    std::vector<cu::DeviceBuffer<int>> buffers;
    buffers.push_back(on_gpu(stream, std::vector{0}));
    buffers.push_back(on_gpu(stream, std::vector{0}));
    CHECK(waits_for([&](const cu::Stream& on) { return cu::note_use(on, buffers); },
                    [&](const cu::Stream& on) { return cu::fill(on, buffers[1], 1); }));
}

TEST_CASE("a lent buffer is ready on that stream, and outlasts all its later work") {
    const auto home = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    auto buffer = must(cu::DeviceBuffer<int>::allocate(home, pool, 1));
    const int* address = buffer.as_ptr();
    CHECK(waits_for([&](const cu::Stream& on) { return cu::fill(on, buffer, 1); },
                    [&](const cu::Stream& on) { return cu::lend(on, buffer); }));
    const auto user = new_stream();
    must(cu::lend(user, buffer));
    must(user.synchronize());
    const Gate gate(user);
    buffer = {};
    for (int i = 0; i < 200; ++i) {
        CHECK(must(cu::DeviceBuffer<int>::allocate(home, pool, 1)).as_ptr() != address);
    }
}
