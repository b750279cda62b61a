// Memory runs out only when the GPU is full.
#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <random>

#include "supplies.hpp"

using namespace test;

namespace {

/// Takes all of the GPU's free memory but `room`.
Bytes leave_only(std::size_t room) {
    const auto guard = must(context().enter());
    return must(Bytes::allocate(context(), must(gpu().free_memory()) - room));
}

bool has_free(std::size_t bytes) {
    const auto guard = must(context().enter());
    return must(gpu().free_memory()) >= bytes;
}

/// Fills the GPU from the pool, and drops it all.
void fill_cache(const cu::Stream& stream) {
    std::vector<Bytes> buffers;
    while (auto buffer = Bytes::allocate(stream, 16 * mib)) {
        buffers.push_back(std::move(*buffer));
    }
}

} // namespace

TEST_CASE("small buffers do not keep the memory of the large ones between them") {
    IN_NEW_PROCESS();
    if (!has_free(3 * gib)) {
        SKIP("needs 3 GiB");
    }
    const auto stream = new_stream();
    const auto rest = leave_only(2 * gib);
    using Sizes = std::pair<std::size_t, std::size_t>;
    for (const Sizes& sizes : {Sizes(15'000'000, 200 * kib), Sizes(3'000'000, 200 * kib),
                               Sizes(15'000'000, 1100 * kib)}) {
        const std::size_t large = sizes.first;
        const std::size_t small = sizes.second;
        INFO(large, " and ", small);
        std::vector<Bytes> dropped;
        std::vector<Bytes> kept;
        while (kept.size() * (large + small) < 1750 * mib) {
            dropped.push_back(must(Bytes::allocate(stream, large)));
            kept.push_back(must(Bytes::allocate(stream, small)));
        }
        dropped.clear();
        CHECK(Bytes::allocate(stream, 1536 * mib).has_value());
    }
}

TEST_CASE("random sizes are never refused while a fifth of the memory is free") {
    IN_NEW_PROCESS();
    if (!has_free(9 * gib)) {
        SKIP("needs 9 GiB");
    }
    const auto stream = new_stream();
    const auto rest = leave_only(8 * gib);
    std::mt19937_64 random;
    std::uniform_real_distribution<double> power(std::log2(1e3), std::log2(256e6));
    std::vector<Bytes> held;
    std::size_t live = 0;
    const auto ends_of = [](Bytes& buffer) {
        return std::array{must(buffer.slice(0, 1)), must(buffer.slice(buffer.size() - 1))};
    };
    for (int request = 0; request < 4000; ++request) {
        const auto size = static_cast<std::size_t>(std::exp2(power(random)));
        for (; live + size > 8 * gib / 5 * 4; held.pop_back()) {
            std::swap(held[random() % held.size()], held.back());
            live -= held.back().size();
        }
        for (const auto& end : ends_of(held.emplace_back(must(Bytes::allocate(stream, size))))) {
            must(cu::fill(stream, end, static_cast<std::uint8_t>(size)));
        }
        live += size;
    }
    for (Bytes& buffer : held) {
        for (const auto& end : ends_of(buffer)) {
            REQUIRE(is_all(end, static_cast<int>(buffer.size())));
        }
    }
}

TEST_CASE("a pool that is full of short ranges frees only as many as it needs") {
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    pool.set_limit(128 * mib);
    std::array<Bytes, 16> buffers;
    std::ranges::generate(buffers, [&] { return must(Bytes::allocate(stream, pool, 8 * mib)); });
    for (std::size_t i = 0; i < buffers.size(); i += 2) {
        buffers.at(i) = {};
    }
    const auto longer = must(Bytes::allocate(stream, pool, 16 * mib));
    CHECK(pool.usage().cached >= 32 * mib);
}

TEST_CASE("the cache of very large buffers serves small ones, and the other way round") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100/2GiB");
    const auto stream = new_stream();
    CHECK(calls_in("cuMemCreate", [&] { must(Bytes::allocate(stream, 1900 * mib)); }) <= 60);
    CHECK(calls_in(nullptr, [&] { must(Bytes::allocate(stream, 1800 * mib)); }) == 0);
    const auto small = must(Bytes::allocate(stream, kib));
    must(Bytes::allocate(stream, 200 * mib));
    const auto large = must(Bytes::allocate(stream, 1900 * mib));
    CHECK(calls_in("cuMemMap", [&] { CHECK_FALSE(Bytes::allocate(stream, gib)); }) == 0);
}

TEST_CASE("a new context gets the memory that the pool has cached") {
    IN_NEW_PROCESS();
    if (!has_free(2 * gib)) {
        SKIP("needs 2 GiB");
    }
    const auto stream = new_stream();
    const auto rest = leave_only(1536 * mib);
    fill_cache(stream);
    REQUIRE_FALSE(has_free(ferrocu_sim() != nullptr ? 32 * mib : 256 * mib));
    CHECK(cu::Context::create(gpu()).has_value());
}

TEST_CASE("every call that runs out of GPU memory empties the caches, and tries again") {
    SIMULATOR_ONLY();
    constexpr const char* ptx = ".version 7.0\n.target sm_70\n.address_size 64\n"
                                ".visible .entry idle() { ret; }";
    const auto idle = [](const ferrocu_sim_launch*, void**) {};
    REQUIRE(ferrocu_sim()->define_kernel("idle", idle, nullptr, 0) == 0);
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    const auto module = must(cu::Module::load(context(), ptx));
    const auto kernel = must(module.kernel("idle"));
    const auto launch = [&] { return kernel.launch(stream, cu::Grid{}); };
    const auto graph = must(cu::Graph::capture(stream, launch));
    const auto check = [&](const std::string& function, const auto& call) {
        CAPTURE(function);
        must(Bytes::allocate(stream, pool, mib));
        must(stream.synchronize());
        const Faults faults(function + ":1:OUT_OF_MEMORY");
        CHECK(call().has_value());
        CHECK(pool.usage().reserved == 0);
    };
    check("cuCtxCreate", [] { return cu::Context::create(gpu()); });
    check("cuDevicePrimaryCtxRetain", [] { return cu::Context::primary(gpu()); });
    if (api().green_ctx_create.is_available()) {
        check("cuGreenCtxCreate", [] { return cu::Context::partition(gpu(), 8); });
    }
    check("cuStreamCreateWithPriority", [] { return cu::Stream::create(context()); });
    check("cuEventCreate", [] { return cu::Event::create(context()); });
    check("cuLibraryLoadData", [&] { return cu::Module::load(context(), ptx); });
    check("cuLibraryGetModule", [&] { return cu::Module::load(context(), ptx); });
    check("cuLaunchKernel", launch);
    check("cuGraphInstantiateWithFlags", [&] { return cu::Graph::capture(stream, launch); });
    check("cuGraphLaunch", [&] { return graph.launch(stream); });
    check("cuMemPoolCreate", [] { return cu::Allocator::driver_pool(context()); });

    const Faults always("cuEventCreate:1+");
    CHECK(fails(cu::Event::create(context()), Kind::out_of_memory));
}

TEST_CASE("the temporaries of a capture fit where they would with no capture") {
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    pool.set_limit(512 * mib);
    const auto graph = must(cu::Graph::capture(stream, [&] {
        for (int round = 0; round < 40; ++round) {
            auto temporary = must(Bytes::allocate(stream, pool, 32 * mib));
            must(cu::fill(stream, must(temporary.slice(0, 8)), 1));
        }
        return cu::Result<>();
    }));
    must(graph.launch(stream));
    CHECK(pool.usage().reserved == 32 * mib);
}

TEST_CASE("pools and vectors work with fewer addresses than the GPU has memory, and leave most") {
    IN_NEW_PROCESS();
    const auto stream = new_stream();
    const auto addresses_used = [] {
        std::size_t pages = 0;
        std::ifstream("/proc/self/statm") >> pages;
        return pages * static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    };
    const std::size_t before = addresses_used();
    const rlimit limit{before + 32 * gib, before + 32 * gib};
    REQUIRE(setrlimit(RLIMIT_AS, &limit) == 0);
    auto small = must(Bytes::allocate(stream, 256));
    must(cu::fill(stream, small, 3));
    auto vector = must(cu::DeviceVector<char>::allocate(stream, 16 * mib));
    must(vector.resize(64 * mib));
    // A sanitizer takes terabytes, and then the limit says little about what is left.
    CHECK((before > 256 * gib || addresses_used() < before + 8 * gib + before / 8));
    // The simulator takes each address twice, so there these need those of the earlier ones.
    for (std::size_t size = 2 * gib; size < 7 * gib && has_free(size); size += gib) {
        must(Bytes::allocate(stream, size));
    }
    CHECK(is_all(small, 3));
}
