// How much memory is held for no buffer.
#include <set>

#include "supplies.hpp"

using namespace test;
using cu::MemoryKind;

TEST_CASE("a drop gives back what is cached beyond the limit, once the GPU is done with it") {
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    must(Bytes::allocate(stream, pool, 64 * mib));
    must(pool.set_cache_limit(16 * mib));
    CHECK(pool.usage().cached == 16 * mib);
    must(Bytes::allocate(stream, pool, 64 * mib));
    CHECK(pool.usage().cached == 16 * mib);

    for (const cu::Stream& user : {stream, new_stream()}) {
        const Gate gate(user);
        auto buffer = must(Bytes::allocate(stream, pool, 64 * mib));
        must(cu::fill(user, must(buffer.slice(64 * mib - 8)), 1));
        buffer = {};
        CHECK(pool.usage().cached == 64 * mib);
        gate.open();
        must(user.synchronize());
        CHECK(pool.usage().cached == 16 * mib);
    }

    must(pool.set_cache_limit(std::nullopt));
    must(Bytes::allocate(stream, pool, 64 * mib));
    CHECK(pool.usage().cached == 64 * mib);
}

TEST_CASE("within the cache's limit a pool makes no driver call") {
    SIMULATOR_ONLY();
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    must(pool.set_cache_limit(16 * mib));
    must(Bytes::allocate(stream, pool, 8 * mib));
    CHECK(calls_in(nullptr, [&] { must(Bytes::allocate(stream, pool, 8 * mib)); }) == 0);
}

TEST_CASE("a buffer that is dropped in a callback is given back later") {
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    must(pool.set_cache_limit(0));
    must(stream.call([held = must(Bytes::allocate(stream, pool, 8 * mib))] {}));
    must(stream.synchronize());
    must(stream.synchronize());
    CHECK(pool.usage().reserved == 0);
}

TEST_CASE("FERROCU_CACHE_LIMIT bounds every pool of device memory") {
    IN_NEW_PROCESS("FERROCU_CACHE_LIMIT= \"32 MiB\"\r");
    const auto stream = new_stream();
    for (const auto& pool :
         {must(cu::Allocator::standard(context())), must(cu::Allocator::pool(context())),
          must(cu::Allocator::driver_pool(context()))}) {
        must(Bytes::allocate(stream, pool, 256 * mib));
        must(stream.synchronize());
        CHECK(pool.usage().cached <= 32 * mib);
    }
}

TEST_CASE("a bad FERROCU_CACHE_LIMIT is named") {
    IN_NEW_PROCESS("FERROCU_CACHE_LIMIT=half");
    const std::string words = "read FERROCU_CACHE_LIMIT: \"half\" is no size; write a number";
    CHECK(fails(Bytes::allocate(new_stream(), 1), Kind::invalid_setting, words));
    CHECK(fails(cu::Allocator::driver_pool(context()), Kind::invalid_setting, words));
}

TEST_CASE("pinned buffers of one size pin at most a quarter more than they hold") {
    IN_NEW_PROCESS();
    const auto cache = must(cu::Allocator::standard(context(), MemoryKind::pinned));
    for (const std::size_t size : {1100 * kib, 2100 * kib, 5 * mib, 9 * mib}) {
        CAPTURE(size);
        must(cache.trim());
        std::array<PinnedBytes, 24> buffers;
        std::ranges::generate(buffers, [&] { return must(PinnedBytes::allocate(cache, size)); });
        CHECK(cache.usage().reserved <= 30 * size);
    }
}

TEST_CASE("host memory that is dropped behind a busy stream stops at 1 GiB, and is not all kept") {
    IN_NEW_PROCESS();
    const auto stream = new_stream();
    auto target = must(Bytes::allocate(stream, 8));
    const auto pinned = must(cu::Allocator::standard(context(), MemoryKind::pinned));
    const auto managed = must(cu::Allocator::standard(context(), MemoryKind::managed));
    const auto held = [&] { return pinned.usage().reserved + managed.usage().reserved; };
    const auto use_and_drop = [&](auto buffer) {
        must(cu::copy(stream, must(buffer.slice(0, 8)), target));
    };
    const auto large_managed = [&](std::size_t size) {
        use_and_drop(must(cu::ManagedBuffer<std::uint8_t>::allocate(managed, size)));
    };
    const auto cached_pinned = [&] { use_and_drop(must(PinnedBytes::allocate(pinned, 16 * mib))); };
    const auto large_pinned = [&] { use_and_drop(must(PinnedBytes::allocate(pinned, 32 * mib))); };
    const auto check = [&](const auto& one_more) {
        const Gate gate(stream);
        use_and_drop(must(PinnedBytes::allocate(pinned, gib - 64 * mib)));
        large_pinned();
        cached_pinned();
        cached_pinned();
        REQUIRE(held() == gib);
        const OpenSoon opener(gate);
        one_more();
        CHECK(opener.has_opened());
        CHECK(held() <= gib);
        must(stream.synchronize());
        must(pinned.trim());
    };
    check(cached_pinned);
    check(large_pinned);
    {
        const Gate gate(stream);
        large_managed(gib);
        // Each kind holds back only its own.
        large_pinned();
        const OpenSoon opener(gate);
        large_managed(mib);
        CHECK(opener.has_opened());
        CHECK(held() < gib);
    }
    must(context().synchronize());

    must(pinned.set_cache_limit(32 * mib));
    {
        std::array<PinnedBytes, 4> buffers;
        std::ranges::generate(buffers,
                              [&] { return must(PinnedBytes::allocate(pinned, 16 * mib)); });
    }
    CHECK(pinned.usage().reserved == 32 * mib);
}

TEST_CASE("a borrowed stream that is gone keeps only its own dropped bytes, until a context wait") {
    const auto pool = must(cu::Allocator::pool(context()));
    constexpr std::size_t streams = 200;
    std::set<CUdeviceptr> addresses;
    for (std::size_t i = 0; i < streams; ++i) {
        CUstream handle = foreign_stream();
        addresses.insert(
            must(Bytes::allocate(must(cu::Stream::borrow(handle)), pool, 4 * kib)).native());
        must(api().stream_destroy(handle));
    }
    CHECK(addresses.size() == streams);
    CHECK(pool.usage().reserved <= 8 * mib);
    must(context().synchronize());
    must(pool.trim());
    CHECK(pool.usage().reserved == 0);
}

TEST_CASE("threads that follow one another use the same cached memory") {
    const auto pool = must(cu::Allocator::pool(context()));
    const auto stream = new_stream();
    std::set<CUdeviceptr> addresses;
    for (int i = 0; i < 20; ++i) {
        std::jthread([&] {
            addresses.insert(must(Bytes::allocate(stream, pool, 4 * kib)).native());
        }).join();
    }
    CHECK(addresses.size() == 1);
}
