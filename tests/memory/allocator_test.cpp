#include <stdexcept>

#include "supplies.hpp"

using namespace test;

TEST_CASE("every allocator counts live, peak, cached and reserved bytes") {
    const auto stream = new_stream();
    for_each_supply([&](const cu::Allocator& allocator, const auto& make) {
        must(allocator.trim());
        allocator.reset_peak();
        const auto before = allocator.usage();
        auto kept = must(make(stream, 4 * kib));
        must(make(stream, 4 * mib));
        const auto usage = allocator.usage();
        CHECK(usage.live == before.live + 4 * kib);
        CHECK(usage.peak == usage.live + 4 * mib);
        CHECK(usage.reserved == usage.live + usage.cached);
        allocator.reset_peak();
        CHECK(allocator.usage().peak == usage.live);

        kept = {};
        must(context().synchronize());
        must(allocator.trim());
        CHECK(allocator.usage().live == before.live);
        CHECK(allocator.usage().reserved == before.reserved);
    });
}

TEST_CASE("a leak report names the line of each live buffer") {
    const auto stream = new_stream();
    for (const auto& allocator :
         {must(cu::Allocator::pool(context())), must(cu::Allocator::plain(context()))}) {
        const auto unlisted = must(Bytes::allocate(stream, allocator, 1));
        allocator.track_sites(true);
        must(Bytes::allocate(stream, allocator, 1));
        const unsigned line = __LINE__ + 1;
        auto leaked = must(cu::DeviceBuffer<int>::allocate(stream, allocator, 25));
        allocator.track_sites(false);

        const auto report = allocator.live_allocations();
        REQUIRE(report.size() == 1);
        CHECK(report[0].address == leaked.as_ptr());
        CHECK(report[0].bytes == 100);
        CHECK(report[0].site.line() == line);
        CHECK(std::string(report[0].site.file_name()) == __FILE__);
        leaked = {};
        CHECK(allocator.live_allocations().empty());
    }
}

TEST_CASE("trimming gives back what is cached, and keeps what is live") {
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    std::array<Bytes, 3> buffers;
    std::ranges::generate(buffers, [&] { return must(Bytes::allocate(stream, pool, 64 * mib)); });
    const auto middle = must(buffers[1].slice(0, 16));
    must(cu::fill(stream, middle, 8));
    must(stream.synchronize());
    buffers[0] = {};
    buffers[2] = {};
    CHECK(pool.usage().cached == 128 * mib);
    const std::size_t free = must(gpu().free_memory());
    must(pool.trim());
    CHECK(pool.usage().cached == 0);
    CHECK(must(gpu().free_memory()) >= free + 120 * mib);
    CHECK(is_all(middle, 8));
    CHECK(must(Bytes::allocate(stream, pool, 64 * mib)).native() < buffers[1].native());
}

TEST_CASE("a limit refuses with the request and the accounts, and can be lifted") {
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    pool.set_limit(8 * mib);
    const auto kept = must(Bytes::allocate(stream, pool, 5 * mib));
    const auto refused = Bytes::allocate(stream, pool, 4 * mib);
    CHECK(fails(refused, Kind::out_of_memory,
                "allocate 4 MiB on GPU 0: out of memory (5 MiB live, 1 MiB cached, "));
    CHECK(fails(refused, Kind::out_of_memory, " free, limit 8 MiB)"));
    CHECK(Bytes::allocate(stream, pool, 3 * mib).has_value());
    pool.set_limit(std::nullopt);
    CHECK(Bytes::allocate(stream, pool, 4 * mib).has_value());
}

TEST_CASE("two streams in turn under a tight limit never run out") {
    const std::array streams{new_stream(), new_stream()};
    for_each_supply([&](const cu::Allocator& allocator, const auto& make) {
        must(allocator.trim());
        allocator.set_limit(allocator.usage().reserved + 4 * mib);
        for (std::size_t round = 0; round < 12; ++round) {
            auto buffer = must(make(streams.at(round % 2), (2 + round % 3) * mib));
            must(cu::fill(streams.at(round / 2 % 2), must(buffer.slice(0, 8)), 1));
        }
        const auto held = must(make(streams[0], 3 * mib));
        CHECK(fails(make(streams[1], 3 * mib), Kind::out_of_memory, "limit"));
        allocator.set_limit(std::nullopt);
    });
}

TEST_CASE("a request is retried up to the limit that a pool really has") {
    const auto pool = must(cu::Allocator::pool(context()));
    pool.set_limit(3 * mib);
    const auto stream = new_stream();
    const Gate gate(stream);
    must(Bytes::allocate(stream, pool, 4 * mib));
    const OpenSoon opener(gate);
    CHECK(Bytes::allocate(new_stream(), pool, 4 * mib).has_value());
    CHECK(opener.has_opened());
}

TEST_CASE("a full GPU takes back every cache, and waits for dropped buffers, before it refuses") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100/256MiB");
    const auto stream = new_stream();
    const auto all = supplies();
    const auto first_four = std::span(all).first(4);
    for (const Supply& earlier : first_four) {
        for (const Supply& later : first_four) {
            INFO(earlier.name, " then ", later.name);
            auto buffer = must(earlier.make<char, cu::MemoryKind::device>(stream, 150 * mib));
            const Gate gate(stream);
            must(cu::fill(stream, must(buffer.slice(0, 8)), 1));
            buffer = {};
            const OpenSoon opener(gate);
            must(later.make<char, cu::MemoryKind::device>(new_stream(), 150 * mib));
            // The driver's pool can make the second stream wait instead of the host.
            CHECK((opener.has_opened() || &earlier == &later));
        }
    }
    const auto kept = must(Bytes::allocate(stream, 100 * mib));
    const auto refused = Bytes::allocate(stream, 100 * mib);
    REQUIRE(
        fails(refused, Kind::out_of_memory,
              "allocate 100 MiB on GPU 0: out of memory (100 MiB live, 0 B cached, 92 MiB free)"));
    CHECK(refused.error().code() == CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(Bytes::allocate(stream, 92 * mib).has_value());
}

TEST_CASE("a buffer keeps the user's resource alive, and gives its memory back after its work") {
    const auto stream = new_stream();
    auto arena = std::make_shared<Arena>(context());
    const std::weak_ptr watched = arena;
    auto buffer = must(Bytes::allocate(stream, must(cu::Allocator::custom(context(), arena)), 100));
    Arena& resource = *arena;
    arena.reset();
    const Gate gate(stream);
    must(cu::fill(stream, buffer, 1));
    buffer = {};
    REQUIRE_FALSE(watched.expired());
    CHECK(resource.blocks() == 1);
    gate.open();
    must(stream.synchronize());
    CHECK(watched.expired());
}

TEST_CASE("a full resource gets its dropped buffers back before it is given up on") {
    const auto stream = new_stream();
    const auto custom = must(cu::Allocator::custom(context(), std::make_shared<Arena>(context())));
    const Gate gate(stream);
    must(Bytes::allocate(stream, custom, 40 * mib));
    const OpenSoon opener(gate);
    const auto second = must(Bytes::allocate(stream, custom, 40 * mib));
    CHECK(opener.has_opened());
    CHECK(fails(Bytes::allocate(stream, custom, 40 * mib), Kind::out_of_memory, "40 MiB live"));
}

TEST_CASE("a resource that throws gives an error, and leaves the accounts as they were") {
    struct Thrower final : cu::MemoryResource {
        cu::Result<void*> allocate(std::size_t bytes) override {
            if (bytes == 1) {
                throw std::runtime_error("no licence");
            }
            if (bytes == 2) {
                throw std::bad_alloc();
            }
            throw bytes;
        }
        void deallocate(void* /*pointer*/, std::size_t /*bytes*/) noexcept override { ++freed; }
        int freed = 0;
    };
    const auto resource = std::make_shared<Thrower>();
    const auto custom = must(cu::Allocator::custom(context(), resource));
    CUcontext current = current_context();
    CHECK(fails(Bytes::allocate(custom, 1), Kind::other, "resource threw \"no licence\""));
    CHECK(fails(Bytes::allocate(custom, 2), Kind::out_of_memory, "allocate 2 B"));
    CHECK(fails(Bytes::allocate(new_stream(), custom, 3), Kind::other, "threw an exception"));
    CHECK(custom.usage().reserved == 0);
    CHECK(custom.usage().peak == 0);
    CHECK(resource->freed == 0);
    CHECK(current_context() == current);
}

TEST_CASE("a network card can be given pool and vector memory, where the GPU allows") {
    const auto stream = new_stream();
    const auto guard = must(context().enter());
    const auto is_capable = [](CUdeviceptr address) {
        auto which = CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE;
        int value = 0;
        void* output = &value;
        must(api().pointer_get_attributes(1, &which, &output, address));
        return value != 0;
    };
    const bool is_supported =
        must(gpu().attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)) != 0;
    CHECK(is_capable(must(Bytes::allocate(stream, kib)).native()) == is_supported);
    CHECK(is_capable(must(cu::DeviceVector<char>::allocate(stream, 16 * mib)).native()) ==
          is_supported);
}

TEST_CASE("a GPU that no network card can reach still has a pool") {
    ON_MACHINE("FERROCU_SIM_GPUS=rtx5090");
    REQUIRE(must(gpu().attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)) ==
            0);
    CHECK(Bytes::allocate(new_stream(), kib).has_value());
}

// NOLINTBEGIN(bugprone-use-after-move, clang-analyzer-cplusplus.Move, performance-move-const-arg)
TEST_CASE("a moved-from buffer is empty, and a moved-from allocator still works") {
    const auto stream = new_stream();
    for_each_supply([&](cu::Allocator allocator, const auto& make) {
        auto buffer = must(make(stream, kib));
        auto taken = std::move(buffer);
        CHECK((buffer.empty() && buffer.as_ptr() == nullptr && buffer.unordered().empty()));
        CHECK(fails(buffer.slice(0, 1), Kind::invalid_argument));
        buffer.set_ordered(false);
        must(cu::fill(stream, buffer, 1));
        must(cu::note_use(stream, buffer));
        CHECK(fails(cu::copy(stream, buffer, taken), Kind::invalid_argument));
        CHECK(std::move(buffer).into_shared()->empty());
        buffer = std::move(taken);
        CHECK(buffer.size() == kib);

        const cu::Allocator other = std::move(allocator);
        CHECK(allocator == other);
        CHECK(allocator.usage().live >= kib);
        must(allocator.trim());
    });
}
// NOLINTEND(bugprone-use-after-move, clang-analyzer-cplusplus.Move, performance-move-const-arg)

TEST_CASE("a dropped pool keeps only what its buffers need, and ends with the last") {
    SIMULATOR_ONLY();
    must(context().synchronize());
    const auto before = ferrocu_sim()->usage();
    Bytes survivor;
    {
        const auto pool = must(cu::Allocator::pool(context()));
        survivor = must(Bytes::allocate(pool, kib));
        must(Bytes::allocate(pool, gib));
    }
    CHECK(ferrocu_sim()->usage().device_bytes == before.device_bytes + 2 * mib);
    must(cu::fill(survivor, 1));
    survivor = {};
    CHECK(driver_holds(before));
}

TEST_CASE("an allocator refuses the wrong kind of buffer and the wrong stream") {
    const auto pinned = must(cu::Allocator::standard(context(), cu::MemoryKind::pinned));
    CHECK(fails(Bytes::allocate(pinned, 1), Kind::invalid_argument, "gives pinned memory"));
    CHECK(fails(cu::Allocator::standard(context(), cu::MemoryKind::pageable),
                Kind::invalid_argument));
    CHECK(fails(cu::Allocator::custom(context(), nullptr), Kind::invalid_argument));

    const auto foreign = must(cu::Stream::create(must(cu::Context::create(gpu()))));
    const auto drivers = must(cu::Allocator::driver_pool(context()));
    for (const auto& allocator : {must(cu::Allocator::standard(context())), drivers}) {
        CHECK(fails(Bytes::allocate(foreign, allocator, 1), Kind::invalid_argument,
                    "another context"));
    }
    CHECK(fails(Bytes::allocate(drivers, 1), Kind::invalid_argument, "needs a stream"));
    const auto stream = new_stream();
    const OutsideCapture capture(stream);
    CHECK(fails(Bytes::allocate(stream, drivers, 1), Kind::capture));
    capture.end_and_run();
}
