#include "supplies.hpp"

using namespace test;
using cu::MemoryKind;

namespace {

template <class T>
concept Indexable = requires(T& memory) { memory[0]; };

static_assert(!Indexable<cu::DeviceSpan<int>> && !Indexable<cu::DeviceBuffer<int>>);
static_assert(Indexable<cu::PinnedSpan<int>> && Indexable<cu::ManagedBuffer<int>>);
static_assert(!std::is_constructible_v<std::span<int>, cu::DeviceSpan<int>&>);
static_assert(std::is_convertible_v<cu::DeviceSpan<int>, cu::DeviceSpan<const int>>);
static_assert(!std::is_convertible_v<cu::DeviceSpan<const int>, cu::DeviceSpan<int>>);
static_assert(!std::is_copy_constructible_v<Bytes> && std::is_nothrow_move_constructible_v<Bytes>);
static_assert(!std::is_convertible_v<const cu::DeviceBuffer<int>&, cu::DeviceSpan<int>>);
static_assert(!std::is_convertible_v<cu::PinnedBuffer<int>&, cu::DeviceSpan<int>>);
static_assert(!cu::Element<std::string>);

} // namespace

TEST_CASE("every kind of buffer is aligned, holds its bytes and knows where it is") {
    const auto stream = new_stream();
    const auto bytes = noise(1001);
    for_each_supply([&](const cu::Allocator& allocator, const auto& make) {
        const auto neighbour = must(make(stream, 1));
        auto buffer = must(make(stream, bytes.size()));
        CHECK(buffer.size() == bytes.size());
        CHECK(buffer.native() % 256 == 0);
        must(cu::copy(stream, bytes, buffer));
        CHECK(contents(buffer) == bytes);

        const auto found = must(cu::inspect(buffer.as_ptr() + 1000));
        CHECK(found.kind == allocator.kind());
        CHECK(found.device == (found.kind == MemoryKind::pinned ? cu::Processor() : gpu()));
        CHECK(current_context() == nullptr);
    });
    CHECK(must(cu::inspect(bytes.data())).kind == MemoryKind::pageable);
    CHECK_FALSE(must(cu::inspect(nullptr)).device.has_value());
}

TEST_CASE("zero elements succeed in every kind of memory, with no driver call") {
    const auto stream = new_stream();
    for_each_supply([&](const cu::Allocator& /*allocator*/, const auto& make) {
        const auto use_nothing = [&] {
            auto buffer = must(make(stream, 0));
            CHECK(buffer.empty());
            must(cu::fill(stream, buffer, 1));
            must(cu::fill(buffer, 1));
            must(cu::copy(stream, std::vector<std::uint8_t>(), buffer));
            CHECK(contents(must(buffer.slice(0))).empty());
            CHECK(must(cu::Registration<int>::create(context(), {})).empty());
        };
        use_nothing();
        CHECK((ferrocu_sim() == nullptr || calls_in(nullptr, use_nothing) == 0));
    });
}

TEST_CASE("sizes that overflow or cannot fit are errors that leave everything usable") {
    const auto stream = new_stream();
    for_each_supply([&](const cu::Allocator& allocator, const auto& make) {
        CHECK(fails(make(stream, SIZE_MAX - 3), Kind::invalid_argument, "overflows"));
        CHECK(fails(make(stream, std::size_t{1} << 60U), Kind::out_of_memory, "allocate 1 EiB"));
        CHECK(allocator.usage().live < gib);
        auto buffer = must(make(stream, 4));
        must(cu::fill(stream, buffer, 1));
        CHECK(is_all(buffer, 1));
    });
    CHECK(fails(cu::DeviceBuffer<double>::allocate(stream, SIZE_MAX / sizeof(double) + 1),
                Kind::invalid_argument, "elements of 8 B"));
}

TEST_CASE("slices count in elements, and are checked") {
    auto buffer = must(cu::DeviceBuffer<int>::allocate(context(), 6));
    must(cu::fill(buffer, 0));
    const auto middle = must(buffer.slice(1, 4));
    CHECK(middle.size_bytes() == 16);
    CHECK(middle.as_ptr() == buffer.as_ptr() + 1);
    must(cu::fill(must(middle.slice(2)), 7));
    CHECK(contents(buffer) == std::vector{0, 0, 0, 7, 7, 0});
    CHECK(must(middle.slice(4)).empty());
    CHECK(fails(middle.slice(5), Kind::invalid_argument, "at 5: there are only 4"));
    CHECK(fails(middle.slice(2, 3), Kind::invalid_argument, "take 3 elements at 2"));
    CHECK(fails(middle.slice(2, SIZE_MAX), Kind::invalid_argument));
    CHECK(fails(middle.slice(SIZE_MAX, 2), Kind::invalid_argument));
}

TEST_CASE("a cast needs whole and aligned elements") {
    auto buffer = must(Bytes::allocate(context(), 16));
    must(cu::fill(must(buffer.span().cast<std::uint32_t>()), 0x05050505U));
    CHECK(is_all(buffer, 5));
    CHECK(fails(must(buffer.slice(0, 6)).cast<int>(), Kind::invalid_argument, "divide evenly"));
    CHECK(fails(must(buffer.slice(2, 8)).cast<int>(), Kind::invalid_argument, "aligned to 4"));
}

TEST_CASE("a span follows its buffer through moves and sharing, and expires with it") {
    const auto stream = new_stream();
    for_each_supply([&](const cu::Allocator& /*allocator*/, const auto& make) {
        auto buffer = must(make(stream, 64));
        const auto span = must(buffer.slice(8));
        auto moved = std::move(buffer);
        auto shared = std::move(moved).into_shared();
        auto second_owner = shared;
        shared.reset();
        must(cu::fill(stream, span, 1));
        CHECK(is_all(span, 1));

        second_owner.reset();
        auto successor = must(make(stream, 64));
        must(cu::fill(stream, successor, 2));
        CHECK(fails(cu::fill(stream, span, 3), Kind::expired, "its buffer was dropped"));
        CHECK(fails(cu::fill(span, 3), Kind::expired));
        CHECK(fails(cu::note_use(stream, span), Kind::expired));
        CHECK(is_all(successor, 2));
    });
}

TEST_CASE("a span expires safely even when its whole pool is gone") {
    cu::DeviceSpan<std::uint8_t> span;
    {
        auto buffer = must(Bytes::allocate(must(cu::Allocator::pool(context())), 8));
        span = buffer.span();
    }
    const auto other = must(Bytes::allocate(must(cu::Allocator::pool(context())), 8));
    CHECK(fails(cu::fill(span, 1), Kind::expired));
}

TEST_CASE("an untracked span reaches memory that other code allocated") {
    CUdeviceptr address = 0;
    {
        const auto guard = must(context().enter());
        must(api().mem_alloc(&address, 8));
    }
    const auto span = must(cu::DeviceSpan<int>::untracked(reinterpret_cast<int*>(address), 2));
    must(cu::fill(span, 4));
    CHECK(is_all(span, 4));
    const auto guard = must(context().enter());
    must(api().mem_free(address));

    int on_host = 0;
    CHECK(fails(cu::fill(must(cu::DeviceSpan<int>::untracked(&on_host, 1)), 1),
                Kind::invalid_argument, "not in device memory"));
    CHECK(fails(cu::DeviceSpan<int>::untracked(nullptr, 1), Kind::invalid_argument, "null"));
    CHECK(fails(cu::DeviceSpan<int>::untracked(&on_host, SIZE_MAX / 2), Kind::invalid_argument));
}

TEST_CASE("a buffer converts to its span, which is still tracked") {
    auto buffer = must(cu::DeviceBuffer<int>::allocate(context(), 3));
    const cu::DeviceSpan<int> written = buffer;
    const cu::DeviceSpan<const int> read = buffer;
    must(cu::fill(written, 7));
    CHECK(contents(read) == std::vector{7, 7, 7});
    buffer = {};
    CHECK(fails(cu::fill(written, 8), cu::ErrorKind::expired));
}
