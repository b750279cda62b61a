// Dropping needs no host memory. The linker sends the library's `operator new` here, and leaves the
// driver's alone.
#include <new>

#include "everything.hpp"

using namespace test;

namespace {

thread_local bool is_heap_full = false;
std::atomic<std::size_t> refused = 0;

/// How many allocations the drop asked for, each of which failed.
template <class T>
std::size_t allocations_to_drop(std::optional<T>& object) {
    refused = 0;
    is_heap_full = true;
    object.reset();
    is_heap_full = false;
    return refused;
}

} // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names
extern "C" void* __real__Znwm(std::size_t bytes);

extern "C" void* __wrap__Znwm(std::size_t bytes) {
    if (is_heap_full) {
        ++refused;
        throw std::bad_alloc();
    }
    return __real__Znwm(bytes);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

TEST_CASE("a full heap is seen by the library") {
    const auto create = [owner = context()] {
        is_heap_full = true;
        const auto restore = gsl::finally([] { is_heap_full = false; });
        return cu::Event::create(owner);
    };
    CHECK_THROWS_AS(must(create()), std::bad_alloc);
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
