// Pinned, registered and managed memory.
#include <sys/mman.h>

#include <memory_resource>
#include <numeric>

#include "supplies.hpp"

using namespace test;
using cu::MemoryKind;
using Registered = cu::Registration<std::uint8_t>;

namespace {

MemoryKind kind_at(const void* pointer) {
    return must(cu::inspect(pointer)).kind;
}

cu::Allocator pinned_cache() {
    return must(cu::Allocator::standard(context(), MemoryKind::pinned));
}

int range_attribute(const cu::ManagedBuffer<int>& memory, CUmem_range_attribute which) {
    const cu::driver::Entry<PFN_cuMemRangeGetAttribute_v8000> get("cuMemRangeGetAttribute", 8000);
    const auto guard = must(context().enter());
    int value = 99;
    must(get(&value, sizeof value, which, memory.native(), memory.size_bytes()));
    return value;
}

} // namespace

TEST_CASE("a large pinned buffer takes what was asked for, and goes back when it is dropped") {
    // The simulator may share a small machine.
    const std::size_t size = (ferrocu_sim() != nullptr ? 64 * mib : 2 * gib) + 1;
    must(context().synchronize());
    const std::size_t before = pinned_cache().usage().reserved;
    auto buffer = must(PinnedBytes::allocate(context(), size));
    const std::uint8_t* last = &buffer[size - 1];
    CHECK(buffer.native() % (2 * mib) == 0);
    CHECK(pinned_cache().usage().reserved == before + size);
    CHECK(kind_at(last) == MemoryKind::pinned);
    CHECK(kind_at(last + cu::detail::host_page_size()) == MemoryKind::pageable);
    buffer = {};
    CHECK(pinned_cache().usage().reserved == before);
    CHECK(kind_at(last) == MemoryKind::pageable);
}

TEST_CASE("small pinned buffers are cached, and rounded by at most a sixteenth") {
    for (const std::size_t size : {64 * kib + 1, mib + 1, 8 * mib + 1}) {
        const std::size_t before = pinned_cache().usage().live;
        auto buffer = must(PinnedBytes::allocate(context(), size));
        CHECK(pinned_cache().usage().live - before <= size + size / 16);
        const std::uint8_t* data = buffer.data();
        buffer = {};
        CHECK(kind_at(data) == MemoryKind::pinned);
        const std::size_t reserved = pinned_cache().usage().reserved;
        buffer = must(PinnedBytes::allocate(context(), size));
        CHECK(pinned_cache().usage().reserved == reserved);
    }
}

TEST_CASE("threads reuse each other's cached pinned memory, also beside a large buffer") {
    IN_NEW_PROCESS()
    const auto large = must(PinnedBytes::allocate(context(), 128 * mib));
    // Each size is a new record, on a new thread.
    for (std::size_t size = 9 * mib; size <= 16 * mib; size += mib) {
        std::thread([size] { CHECK(PinnedBytes::allocate(context(), size)); }).join();
    }
    CHECK(pinned_cache().usage().cached <= 32 * mib);
}

TEST_CASE("where registration is unsupported, the driver allocates pinned memory") {
    SIMULATOR_ONLY();
    const Faults faults("cuMemHostRegister:1+:NOT_SUPPORTED");
    CHECK(calls_in("cuMemFreeHost", [] {
              CHECK(kind_at(must(PinnedBytes::allocate(context(), 17 * mib)).data()) ==
                    MemoryKind::pinned);
          }) == 1);
}

TEST_CASE("standard containers live in pinned memory") {
    const std::size_t before = pinned_cache().usage().live;
    cu::PinnedResource pinned(context());
    {
        std::pmr::vector<int> values(&pinned);
        for (int value = 0; value < 10'000; ++value) {
            values.push_back(value);
        }
        CHECK(kind_at(values.data()) == MemoryKind::pinned);
        auto buffer = must(cu::DeviceBuffer<int>::allocate(context(), values.size()));
        must(cu::copy(new_stream(), values, buffer));
        std::ranges::fill(values, 0);
        CHECK(contents(buffer).back() == 9999);
    }
    for (const std::size_t alignment : {std::size_t{1}, 4 * kib, mib}) {
        void* pointer = pinned.allocate(0, alignment);
        CHECK(reinterpret_cast<std::uintptr_t>(pointer) % alignment == 0);
        CHECK(kind_at(pointer) == MemoryKind::pinned);
        pinned.deallocate(pointer, 0, alignment);
    }
    CHECK_THROWS_AS(std::ignore = pinned.allocate(SIZE_MAX / 2, 512), std::bad_alloc);
    CHECK(pinned_cache().usage().live == before);
    CHECK_FALSE(pinned.is_equal(cu::PinnedResource(context())));
}

TEST_CASE("a registration pins exactly its bytes, and refuses any that are pinned") {
    auto memory = noise(3000);
    const auto part = [&](std::size_t offset, std::size_t count) {
        return Registered::create(context(), std::span(memory).subspan(offset, count));
    };
    auto first = must(part(1001, 1000));
    for (const std::size_t offset : {2U, 1001U, 2000U}) {
        CHECK(fails(part(offset, 1000), Kind::already_registered, "pin 1000 B at 0x"));
    }
    CHECK(part(2001, 999).has_value());
    CHECK(kind_at(first.data()) == MemoryKind::pinned);
    auto buffer = must(Bytes::allocate(context(), first.size()));
    must(cu::copy(first, buffer));
    CHECK(std::ranges::equal(contents(buffer), first));
    first = {};
    CHECK(part(0, 3000).has_value());

    auto pinned = must(PinnedBytes::allocate(context(), 8));
    CHECK(fails(Registered::create(context(), pinned), Kind::already_registered));
}

TEST_CASE("read-only memory can be registered as const") {
    if (must(gpu().attribute(CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED)) == 0) {
        SKIP("needs read-only registration");
    }
    void* pages =
        mmap(nullptr, 64 * kib, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(pages != MAP_FAILED);
    std::memset(pages, 4, 64 * kib);
    REQUIRE(mprotect(pages, 64 * kib, PROT_READ) == 0);
    auto buffer = must(Bytes::allocate(context(), 64 * kib));
    const std::span bytes(static_cast<const std::uint8_t*>(pages), 64 * kib);
    must(cu::copy(must(cu::Registration<const std::uint8_t>::create(context(), bytes)), buffer));
    CHECK(is_all(buffer, 4));
    munmap(pages, 64 * kib);
}

TEST_CASE("a registration is used in stream order, and ending it waits for that") {
    const auto stream = new_stream();
    std::vector<std::uint8_t> memory(kib);
    auto registered = must(Registered::create(context(), memory));
    const auto span = registered.span();
    const Gate gate(stream);
    must(cu::fill(stream, registered, 9));
    CHECK(memory.back() == 0);
    const OpenSoon opener(gate);
    registered = {};
    CHECK(memory.back() == 9);
    CHECK(kind_at(memory.data()) == MemoryKind::pageable);
    CHECK(fails(cu::fill(stream, span, 1), Kind::expired));
}

TEST_CASE("ending a registration adds no wait to the driver's") {
    SIMULATOR_ONLY()
    std::vector<std::uint8_t> memory(kib);
    auto registered = must(Registered::create(context(), memory));
    const auto used = new_stream();
    must(cu::fill(used, registered, 9));
    must(used.synchronize());
    CUstream foreign = foreign_stream();
    {
        const Gate gate(context(), foreign);
        // The driver's call fails before it waits, so any wait at the gate would be the library's.
        const Faults faults("cuMemHostUnregister:1+:CONTEXT_IS_DESTROYED");
        CHECK(calls_in("cuMemHostUnregister", [&] { registered = {}; }) > 0);
    }
    const auto guard = must(context().enter());
    must(api().mem_host_unregister(memory.data()));
    must(api().stream_destroy(foreign));
}

// NOLINTBEGIN(bugprone-use-after-move)
TEST_CASE("host memory that was moved from is empty, and a moved context or stream still works") {
    std::vector<std::uint8_t> memory(kib);
    cu::Context owner = context();
    auto stream = new_stream();
    const std::pair kept(std::move(owner), std::move(stream));
    auto registered = must(Registered::create(owner, memory));
    auto managed = must(cu::ManagedBuffer<int>::allocate(owner, 4));
    const std::pair taken(std::move(registered), std::move(managed));
    CHECK((registered.empty() && registered.data() == nullptr && managed.empty()));
    must(cu::fill(stream, registered, 1));
    must(cu::prefetch(stream, managed, gpu()));
    must(cu::advise(managed, cu::Advice::read_mostly));
    must(cu::withdraw_advice(managed, cu::Advice::read_mostly));
    cu::PinnedResource resource(owner);
    CHECK(std::pmr::vector<int>(4, 7, &resource).back() == 7);
}
// NOLINTEND(bugprone-use-after-move)

TEST_CASE("managed memory is shared with the host, and takes prefetches and advice") {
    const auto stream = new_stream();
    auto buffer = must(cu::ManagedBuffer<int>::allocate(context(), 16 * kib));
    std::iota(buffer.begin(), buffer.end(), 0);
    must(cu::fill(stream, must(buffer.slice(1)), 3));
    must(stream.synchronize());
    CHECK((buffer[0] == 0 && buffer[1] == 3));
    if (must(gpu().attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)) == 0) {
        SKIP("needs a GPU that follows hints");
    }
    for (const cu::Processor& to : {cu::Processor(gpu()), cu::Processor(cu::host)}) {
        const int expected = to ? to->native() : CU_DEVICE_CPU;
        must(cu::prefetch(stream, buffer, to));
        must(stream.synchronize());
        CHECK(range_attribute(buffer, CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION) == expected);
        for (const auto& [advice, which] :
             {std::pair(cu::Advice::preferred_location, CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION),
              std::pair(cu::Advice::accessed_by, CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY)}) {
            must(cu::advise(buffer, advice, to));
            CHECK(range_attribute(buffer, which) == expected);
            must(cu::withdraw_advice(buffer, advice, to));
            CHECK(range_attribute(buffer, which) == CU_DEVICE_INVALID);
        }
    }
    must(cu::advise(buffer, cu::Advice::read_mostly));
    CHECK(range_attribute(buffer, CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY) == 1);
    must(cu::withdraw_advice(buffer, cu::Advice::read_mostly));
    CHECK(range_attribute(buffer, CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY) == 0);
}

TEST_CASE("hints accept an empty span, and refuse an expired one or a capture") {
    const auto stream = new_stream();
    auto buffer = must(cu::ManagedBuffer<int>::allocate(context(), 4));
    const auto span = buffer.span();
    must(cu::prefetch(stream, must(span.slice(4)), gpu()));
    must(cu::advise(cu::ManagedSpan<int>(), cu::Advice::read_mostly));
    const OutsideCapture capture(stream);
    CHECK(fails(cu::prefetch(stream, span, gpu()), Kind::capture));
    capture.end_and_run();
    buffer = {};
    CHECK(fails(cu::prefetch(stream, span, cu::host), Kind::expired));
    CHECK(fails(cu::advise(span, cu::Advice::read_mostly), Kind::expired));
}
