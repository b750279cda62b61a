// Dropping a buffer is safe while work that uses it is still queued.
#include "supplies.hpp"

using namespace test;

namespace {

constexpr std::size_t size = 64 * kib;

/// Drops a buffer while `reader`, behind a gate, has yet to read it, and overwrites its successors.
template <class Make, class Read>
void check_late_read(
    const Make& make, const cu::Stream& reader, const Read& read,
    const std::function<void()>& after_drop = [] {}) {
    const auto home = new_stream();
    auto landing = must(Bytes::allocate(context(), size));
    auto buffer = must(make(home, size));
    must(cu::fill(home, buffer, 1));
    must(home.synchronize());

    const Gate gate(reader);
    read(buffer, landing);
    buffer = {};
    after_drop();
    std::vector<decltype(buffer)> successors;
    for (int count = 0; count < 8; ++count) {
        must(cu::fill(home, successors.emplace_back(must(make(home, size))), 2));
    }
    must(home.synchronize());
    gate.open();
    CHECK(is_all(landing, 1));
}

auto copying_on(const cu::Stream& stream) {
    return [&](auto& from, auto& to) { must(cu::copy(stream, from, to)); };
}

} // namespace

TEST_CASE("a dropped buffer is not reused or trimmed while another stream has yet to read it") {
    for (const auto& reader : {new_stream(), must(cu::Stream::default_of(context()))}) {
        for_each_supply([&](const cu::Allocator& allocator, const auto& make) {
            check_late_read(make, reader, copying_on(reader), [&] { must(allocator.trim()); });
        });
    }
}

TEST_CASE("one call notes a use by outside code") {
    const auto reader = new_stream();
    for_each_supply([&](const cu::Allocator& /*allocator*/, const auto& make) {
        check_late_read(make, reader, [&](auto& from, auto& to) {
            const auto guard = must(context().enter());
            must(api().memcpy_async(to.native(), from.native(), size, reader.native()));
            must(cu::note_use(reader, from, to));
        });
    });
}

TEST_CASE("a borrowed stream may vanish, and its handle be reused, with its reads still queued") {
    for_each_supply([&](const cu::Allocator& allocator, const auto& make) {
        CUstream handle = foreign_stream();
        const auto reader = must(cu::Stream::borrow(handle));
        check_late_read(make, reader, copying_on(reader), [&] {
            must(api().stream_destroy(handle));
            handle = foreign_stream();
            must(must(cu::Stream::borrow(handle)).synchronize());
            must(allocator.trim());
        });
        must(api().stream_destroy(handle));
    });
}

TEST_CASE("a late write to a dropped buffer does not land in its successor") {
    const auto home = new_stream();
    const auto other = new_stream();
    for_each_supply([&](const cu::Allocator& /*allocator*/, const auto& make) {
        const Gate gate(home);
        must(cu::fill(home, must(make(home, size)), 1));
        // It may be the same memory, since it is made with the same stream.
        auto successor = must(make(home, size));
        must(cu::fill(other, successor, 2));
        const OpenSoon opener(gate);
        must(other.synchronize());
        must(home.synchronize());
        CHECK(is_all(successor, 2));
    });
}

TEST_CASE("a new stream is not handed the busy memory of a dropped one") {
    const auto pool = must(cu::Allocator::pool(context()));
    std::optional old = new_stream();
    const Gate gate(*old);
    auto buffer = must(Bytes::allocate(*old, pool, 2 * mib));
    must(cu::fill(*old, buffer, 1));
    const CUdeviceptr busy = buffer.native();
    old.reset();
    buffer = {};
    must(pool.trim());
    CHECK(must(Bytes::allocate(new_stream(), pool, 2 * mib)).native() != busy);
    gate.open();
    must(context().synchronize());
    must(pool.trim());
    CHECK(pool.usage().reserved == 0);
}

TEST_CASE("a buffer's own stream needs no noting, even when the pool is dropped too") {
    const auto stream = new_stream();
    auto landing = must(Bytes::allocate(context(), size));
    auto buffer = must(Bytes::allocate(stream, must(cu::Allocator::pool(context())), size));
    const Gate gate(stream);
    {
        const auto guard = must(context().enter());
        must(api().memset_d8_async(buffer.native(), 6, size, stream.native()));
        must(api().memcpy_async(landing.native(), buffer.native(), size, stream.native()));
    }
    buffer = {};
    gate.open();
    must(stream.synchronize());
    CHECK(is_all(landing, 6));
}

TEST_CASE("a large pinned source outlives its buffer until the upload has read it") {
    const auto stream = new_stream();
    auto target = must(Bytes::allocate(stream, 17 * mib));
    auto source = must(PinnedBytes::allocate(context(), target.size()));
    std::memset(source.data(), 1, source.size());
    const Gate gate(stream);
    must(cu::copy(stream, source, target));
    source = {};
    source = must(PinnedBytes::allocate(context(), target.size()));
    std::memset(source.data(), 2, source.size());
    gate.open();
    CHECK(is_all(must(target.slice(16 * mib)), 1));
}

TEST_CASE("no drop waits for a stalled stream that never used the buffer") {
    const auto stream = new_stream();
    const auto stalled = new_stream();
    for_each_supply([&](const cu::Allocator& allocator, const auto& make) {
        const std::size_t live = allocator.usage().live;
        auto buffer = must(make(stream, size));
        const Gate gate(stalled);
        buffer = {};
        must(stream.synchronize());
        must(allocator.trim());
        CHECK(allocator.usage().live == live);
    });
}

TEST_CASE("first use, growth, drops and trimming leave a capture intact") {
    const auto stream = new_stream();
    auto result = must(Bytes::allocate(stream, size));
    int value = 0;
    for_each_supply([&](const cu::Allocator& allocator, const auto& make) {
        auto earlier = must(make(stream, size));
        must(cu::fill(stream, earlier, 0));
        const OutsideCapture capture(stream);
        auto pooled = must(Bytes::allocate(stream, must(cu::Allocator::pool(context())), size));
        earlier = {};
        must(make(new_stream(), 4 * mib));
        must(allocator.trim());
        must(cu::fill(stream, pooled, static_cast<std::uint8_t>(++value)));
        must(cu::copy(stream, pooled, result));
        capture.end_and_run();
        CHECK(is_all(result, value));
    });
}

TEST_CASE("a borrowed stream may be captured unannounced") {
    CUstream handle = foreign_stream();
    const auto stream = must(cu::Stream::borrow(handle));
    auto kept = must(Bytes::allocate(stream, size));
    auto dropped = must(Bytes::allocate(context(), size));
    must(cu::fill(stream, dropped, 1));
    const OutsideCapture capture(stream);
    must(cu::fill(stream, kept, 2));
    dropped = {};
    capture.end_and_run();
    CHECK(is_all(kept, 2));
    must(api().stream_destroy(handle));
}

TEST_CASE("in synchronous mode an operation waits, unless it is captured") {
    IN_NEW_PROCESS("FERROCU_SYNC= Yes");
    const auto stream = new_stream();
    auto buffer = must(Bytes::allocate(stream, size));
    const auto waits = [&] {
        const Gate gate(stream);
        const OpenSoon opener(gate);
        must(cu::fill(stream, buffer, 1));
        return opener.has_opened();
    };
    CHECK(waits());
    const OutsideCapture capture(stream);
    must(cu::fill(stream, buffer, 2));
    capture.end_and_run();
    CHECK(is_all(buffer, 2));

    cu::set_synchronous(false);
    const Gate gate(stream);
    must(cu::fill(stream, buffer, 3));
    gate.open();
    cu::set_synchronous(std::nullopt);
    CHECK(waits());
}

TEST_CASE("a bad FERROCU_SYNC is named before anything is queued") {
    ON_MACHINE("FERROCU_SYNC=sometimes");
    const auto stream = new_stream();
    auto buffer = must(Bytes::allocate(stream, 1));
    must(cu::fill(buffer, 0));
    CHECK(fails(cu::fill(stream, buffer, 1), Kind::invalid_setting, "FERROCU_SYNC: \"sometimes\""));
    CHECK(is_all(buffer, 0));
    cu::set_synchronous(true);
    CHECK(cu::fill(stream, buffer, 1).has_value());
}

TEST_CASE("a registration's drop waits for a copy or a graph from before a capture") {
    const auto stream = new_stream();
    std::vector<int> values(1000, 7);
    auto pinned = must(cu::Registration<int>::create(context(), values));
    auto device = must(cu::DeviceBuffer<int>::allocate(stream, values.size()));
    const auto upload = [&] { return cu::copy(stream, pinned, device); };
    std::optional<cu::Graph> replay;
    SUBCASE("a copy") {
        must(upload());
    }
    SUBCASE("a graph") {
        must(replay.emplace(must(cu::Graph::capture(stream, upload))).launch(stream));
    }
    const auto guard = must(context().enter());
    must(api().stream_begin_capture(stream.native(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    pinned = {};
    CHECK(must(cu::inspect(values.data())).kind == cu::MemoryKind::pageable);
    std::ranges::fill(values, 0);
    CUgraph graph = nullptr;
    must(api().stream_end_capture(stream.native(), &graph));
    must(api().graph_destroy(graph));
    CHECK(contents(device) == std::vector(1000, 7));
}
