// A host whose heap runs out. The linker sends the library's `operator new` here, and leaves
// the driver's alone.
#include <new>

#include "../memory/supplies.hpp"
#include "everything.hpp"

using namespace test;

namespace {

/// How many allocations succeed, and how many fail after those.
thread_local std::size_t granted = 0;
thread_local std::size_t to_refuse = 0;

/// Runs `work` with such a heap, and says how many allocations were refused.
template <class Work>
std::size_t refusing(std::size_t after, std::size_t count, const Work& work) {
    granted = after;
    to_refuse = count;
    work();
    return count - std::exchange(to_refuse, 0);
}

template <class T>
std::size_t allocations_to_drop(std::optional<T>& object) {
    return refusing(0, SIZE_MAX, [&] { object.reset(); });
}

} // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names
extern "C" void* __real__Znwm(std::size_t bytes);

extern "C" void* __wrap__Znwm(std::size_t bytes) {
    if (to_refuse != 0 && granted == 0) {
        --to_refuse;
        throw std::bad_alloc();
    }
    granted -= to_refuse != 0 ? 1 : 0;
    return __real__Znwm(bytes);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

TEST_CASE("with no heap at all, allocating gives out_of_memory") {
    const auto stream = new_stream();
    for_each_supply([&](const cu::Allocator& allocator, const auto& make) {
        must(allocator.trim());
        const auto before = allocator.usage();
        std::optional<decltype(make(stream, mib))> buffer;
        refusing(0, SIZE_MAX, [&] { buffer.emplace(make(stream, mib)); });
        CHECK(fails(*buffer, Kind::out_of_memory));
        CHECK(allocator.usage().reserved == before.reserved);
        CHECK(make(stream, mib).has_value());
    });
    auto vector = must(cu::DeviceVector<char>::allocate(stream));
    cu::Result<> grown;
    refusing(0, SIZE_MAX, [&] { grown = vector.resize(32 * mib); });
    CHECK(fails(grown, Kind::out_of_memory));
    CHECK(vector.empty());
}

TEST_CASE("whichever of its records a pool cannot make, it loses no memory") {
    const auto stream = new_stream();
    std::size_t refused = 1;
    for (std::size_t after = 0; refused != 0; ++after) {
        CAPTURE(after);
        const auto pool = must(cu::Allocator::pool(context()));
        std::array<cu::Result<Bytes>, 3> buffers;
        refused = refusing(after, 1, [&] {
            buffers = {Bytes::allocate(pool, kib), Bytes::allocate(pool, 5 * mib),
                       Bytes::allocate(pool, 3 * mib)};
            buffers[1] = Bytes();
            [[maybe_unused]] const auto trimmed = pool.trim();
        });
        for (auto& buffer : buffers) {
            if (buffer) {
                must(cu::fill(stream, *buffer, 1));
            } else {
                CHECK(fails(buffer, Kind::out_of_memory, "on the host"));
            }
        }
        must(stream.synchronize());
        buffers = {};
        must(pool.trim());
        CHECK(pool.usage().reserved == 0);
    }
}

TEST_CASE("dropping a pool's buffer allocates nothing, even while other streams use it") {
    const auto stream = new_stream();
    const auto other = new_stream();
    auto device = must(Bytes::allocate(stream, 8 * mib));
    auto pinned = must(PinnedBytes::allocate(context(), 8 * mib));
    auto unused = must(Bytes::allocate(stream, kib));
    const Gate gate(other);
    must(cu::copy(other, pinned, device));
    CHECK(refusing(0, SIZE_MAX, [&] {
              device = {};
              pinned = {};
              unused = {};
          }) == 0);
}

TEST_CASE("dropping allocates nothing, whether the objects are idle or have work queued") {
    IN_NEW_PROCESS();
    for (const bool is_idle : {true, false}) {
        CAPTURE(is_idle);
        std::optional<cu::Context> owner = must(cu::Context::create(gpu()));
        std::optional<Everything> everything(*owner);
        if (is_idle) {
            must(owner->synchronize());
        }
        CHECK(allocations_to_drop(everything) == 0);
        must(owner->synchronize());
        CHECK(allocations_to_drop(owner) == 0);
    }
    if (ferrocu_sim() != nullptr) {
        CHECK(ferrocu_sim()->usage().contexts == 0);
    }
}

TEST_CASE("a drop that must be deferred allocates nothing, and is finished later") {
    IN_NEW_PROCESS();
    const auto owner = must(cu::Context::create(gpu()));
    const auto plain = must(cu::Allocator::plain(owner));
    std::optional<cu::Stream> stream = must(cu::Stream::create(owner));
    std::optional<cu::Stream> other = must(cu::Stream::create(owner));
    const Gate gate(*stream);
    std::optional<cu::Event> event = must(stream->record());
    for (int i = 0; i < 40; ++i) {
        std::optional buffer = must(cu::DeviceBuffer<int>::allocate(*stream, plain, 8));
        must(cu::fill(*stream, *buffer, 1));
        must(cu::fill(*other, *buffer, 2));
        CHECK(allocations_to_drop(buffer) == 0);
    }
    CHECK(allocations_to_drop(event) == 0);
    CHECK(allocations_to_drop(stream) == 0);
    CHECK(allocations_to_drop(other) == 0);
    CHECK(plain.usage().reserved > 0);
    gate.open();
    must(owner.synchronize());
    CHECK(plain.usage().reserved == 0);
}

TEST_CASE("after a fault, whose errors have messages, a drop survives a full heap") {
    ON_MACHINE();
    std::optional<Everything> everything(context());
    const Faults faults("*:1:ILLEGAL_ADDRESS");
    CHECK(allocations_to_drop(everything) > 0);
}
