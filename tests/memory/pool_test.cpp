#include <barrier>
#include <cmath>
#include <deque>
#include <random>

#include "supplies.hpp"

#include <ferrocu/stream.detail.hpp>

using namespace test;

namespace {

/// Keeps 1,000 blocks of 256 B to 4 MiB, log-uniform, and replaces them at random.
class MixedTrace {
public:
    explicit MixedTrace(std::uint64_t seed = 1) : random_(seed) {}

    void run(const cu::Allocator& pool, std::span<const cu::Stream> streams, std::size_t steps) {
        for (std::size_t step = 0; step < steps; ++step) {
            const std::size_t slot = filled_ < live_.size() ? filled_++ : random_() % live_.size();
            live_[slot] = {};
            const auto size = static_cast<std::size_t>(std::exp2(exponent_(random_)));
            live_[slot] = must(Bytes::allocate(streams[slot % streams.size()], pool, size));
        }
    }

private:
    std::mt19937_64 random_;
    std::uniform_real_distribution<double> exponent_{8, 22};
    std::array<Bytes, 1000> live_;
    std::size_t filled_ = 0;
};

/// Makes buffers and fills them on one stream, copies them on another, and drops them.
void cross_streams(const cu::Stream& first, const cu::Stream& second, const cu::Allocator& pool) {
    auto target = must(Bytes::allocate(context(), 64 * kib));
    for (int round = 0; round < 1000; ++round) {
        auto buffer = must(Bytes::allocate(first, pool, target.size()));
        must(cu::fill(first, buffer, static_cast<std::uint8_t>(round)));
        must(second.wait_for(first));
        must(cu::copy(second, buffer, target));
    }
    CHECK(is_all(target, 999));
}

} // namespace

TEST_CASE("on one stream a warm pool makes no driver call, and its operations record no event") {
    SIMULATOR_ONLY();
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    must(Bytes::allocate(stream, pool, gib));
    must(Bytes::allocate(stream, 4 * kib));
    must(PinnedBytes::allocate(context(), 64 * kib));
    const Gate gate(stream);
    const auto churn = [&] {
        MixedTrace().run(pool, {&stream, 1}, 5000);
        for (int round = 0; round < 1000; ++round) {
            must(Bytes::allocate(stream, 4 * kib));
            must(PinnedBytes::allocate(context(), 64 * kib));
        }
    };
    const auto fill_and_drop = [&] {
        for (int round = 0; round < 100; ++round) {
            must(cu::fill(stream, must(Bytes::allocate(stream, pool, kib)), 1));
        }
    };
    CHECK(calls_in(nullptr, churn) == 0);
    CHECK(calls_in("cuEventRecord", fill_and_drop) == 0);
}

TEST_CASE("a stream reuses its own memory at once, with work still queued on it") {
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    const CUdeviceptr first = must(Bytes::allocate(stream, pool, mib)).native();
    const Gate gate(stream);
    for (int round = 0; round < 10; ++round) {
        auto buffer = must(Bytes::allocate(stream, pool, mib));
        CHECK(buffer.native() == first);
        must(cu::fill(stream, buffer, 1));
    }
}

TEST_CASE("large blocks split and merge, and growth extends the free end") {
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    const CUdeviceptr start = must(Bytes::allocate(stream, pool, 96 * mib)).native();
    {
        std::array<Bytes, 12> parts;
        std::ranges::generate(parts, [&] { return must(Bytes::allocate(stream, pool, 8 * mib)); });
        CHECK(pool.usage().reserved == 96 * mib);
    }
    for (std::size_t size = 96 * mib; size <= 256 * mib; size += 32 * mib) {
        CHECK(must(Bytes::allocate(stream, pool, size)).native() == start);
        CHECK(pool.usage().reserved == size);
    }
    auto across = must(Bytes::allocate(stream, pool, 100 * mib));
    const auto seam = must(across.slice(96 * mib - 8, 16));
    must(cu::fill(stream, seam, 5));
    CHECK(is_all(seam, 5));
}

TEST_CASE("the mixed trace reserves at most 1.25 times its peak, also on two streams in turn") {
    const std::array streams{new_stream(), new_stream()};
    const auto pool = must(cu::Allocator::pool(context()));
    std::uint64_t seed = 0;
    for (const std::size_t count : {2U, 1U}) {
        CAPTURE(count);
        must(pool.trim());
        pool.reset_peak();
        MixedTrace(++seed).run(pool, std::span(streams).first(count), 400'000);
        const auto usage = pool.usage();
        CHECK(usage.peak > 400 * mib);
        CHECK(static_cast<double>(usage.reserved) / static_cast<double>(usage.peak) <= 1.25);
    }
}

TEST_CASE("what one stream or thread has freed serves the next") {
    const auto pool = must(cu::Allocator::pool(context()));
    const auto shared = new_stream();
    std::vector<cu::Stream> kept;
    for (int round = 0; round < 20; ++round) {
        must(Bytes::allocate(kept.emplace_back(new_stream()), pool, 64 * mib));
        must(Bytes::allocate(new_stream(), pool, 64 * mib));
        std::thread([&] { must(Bytes::allocate(shared, pool, 64 * mib)); }).join();
    }
    CHECK(pool.usage().reserved == 64 * mib);
}

TEST_CASE("a producer whose buffers another thread drops does not grow the pool") {
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    for (int round = 0; round < 50; ++round) {
        std::thread([](Bytes /*dropped*/) {}, must(Bytes::allocate(stream, pool, 2 * mib))).join();
    }
    CHECK(pool.usage().reserved == 2 * mib);
}

TEST_CASE("buffers that cross streams come back without anyone waiting") {
    const auto first = new_stream();
    const auto second = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    cross_streams(first, second, pool);
    CHECK(pool.usage().reserved < 32 * mib);
}

TEST_CASE("a buffer that crosses streams costs one record on each, and seldom a query") {
    SIMULATOR_ONLY();
    const auto first = new_stream();
    const auto second = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    const auto cross = [&] { cross_streams(first, second, pool); };
    cross();
    CHECK(calls_in("cuEventRecord", cross) < 2050);
    CHECK(calls_in("cuEventQuery", cross) < 300);
    CHECK(calls_in("cuStreamQuery", cross) < 50);
}

TEST_CASE("eight streams on the mixed trace seldom need each other's memory") {
    SIMULATOR_ONLY();
    const auto pool = must(cu::Allocator::pool(context()));
    std::vector<cu::Stream> streams;
    std::deque<MixedTrace> traces;
    for (std::uint64_t seed = 0; seed < 8; ++seed) {
        streams.push_back(new_stream());
        traces.emplace_back(seed);
    }
    const auto play = [&] {
        for (std::size_t turn = 0; turn < 160; ++turn) {
            traces[turn % 8].run(pool, {&streams[turn % 8], 1}, 1000);
        }
    };
    play();
    CHECK(calls_in("cuStreamQuery", play) < 160);
}

TEST_CASE("any number of streams in turn soon make no driver call, on one thread or on eight") {
    SIMULATOR_ONLY();
    const auto pool = must(cu::Allocator::pool(context()));
    std::vector<cu::Stream> streams;
    while (streams.size() < 128) {
        streams.push_back(new_stream());
    }
    for (const auto& row : {std::pair(1, 4 * kib), std::pair(1, mib), std::pair(8, 4 * kib)}) {
        const int threads = row.first;
        const std::size_t size = row.second;
        INFO(threads, " threads, ", size, " bytes");
        std::uint64_t calls = 0;
        std::barrier turn(threads, [&]() noexcept { calls = ferrocu_sim()->calls(nullptr); });
        const auto go_round = [&] {
            for (int round = 0; round < 8; ++round) {
                turn.arrive_and_wait();
                for (const cu::Stream& stream : streams) {
                    must(Bytes::allocate(stream, pool, size));
                }
            }
        };
        must(pool.trim());
        {
            std::vector<std::jthread> team(static_cast<std::size_t>(threads));
            std::ranges::generate(team, [&] { return std::jthread(go_round); });
        }
        CHECK(ferrocu_sim()->calls(nullptr) == calls);
    }
}

TEST_CASE("the cost of a short-lived stream does not grow with the number before it") {
    SIMULATOR_ONLY();
    const std::array pools{must(cu::Allocator::pool(context())),
                           must(cu::Allocator::pool(context()))};
    std::vector<Bytes> kept;
    bool keeps_buffers = false;
    SUBCASE("its buffers, from two pools, are dropped") {}
    SUBCASE("its buffers are kept") {
        keeps_buffers = true;
    }
    std::vector<std::weak_ptr<cu::detail::Timeline>> timelines;
    const auto play = [&] {
        for (int round = 0; round < 250; ++round) {
            const auto stream = new_stream();
            timelines.push_back(cu::detail::timeline_of(stream).weak_from_this());
            for (const cu::Allocator& pool : pools) {
                must(cu::fill(stream, kept.emplace_back(must(Bytes::allocate(stream, pool, kib))),
                              1));
            }
            must(stream.synchronize());
            kept.resize(keeps_buffers ? kept.size() : 0);
        }
    };
    const std::uint64_t first = calls_in(nullptr, play);
    play();
    CHECK(calls_in(nullptr, play) <= first);
    CHECK(pools[0].usage().reserved <= (keeps_buffers ? 32 : 2) * mib);
    if (!keeps_buffers) {
        CHECK(std::ranges::count_if(timelines, [](auto& each) { return !each.expired(); }) <= 4);
    }
}

TEST_CASE("a borrowed stream's last reference ends outside the shard's lock") {
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    auto other = must(Bytes::allocate(stream, pool, kib));
    CUstream handle = foreign_stream();
    bool has_ended = false;
    {
        auto buffer = must(Bytes::allocate(stream, pool, kib));
        const auto borrowed = must(cu::Stream::borrow(handle));
        const Gate gate(borrowed);
        must(cu::fill(borrowed, buffer, 1));
        // The timeline's destructor calls the driver. This stands in for it, and needs the lock.
        auto& uses = cu::detail::region_of(buffer).block->uses;
        REQUIRE(uses.size() == 1);
        uses[0].timeline = {uses[0].timeline.get(), [&, real = uses[0].timeline](auto*) {
                                other = {};
                                has_ended = true;
                            }};
        buffer = {};
    }
    must(context().synchronize());
    CHECK_FALSE(has_ended);
    must(pool.trim());
    CHECK(has_ended);
    must(api().stream_destroy(handle));
}

TEST_CASE("short-lived streams leave no events or memory behind in a pool") {
    SIMULATOR_ONLY();
    const auto pool = must(cu::Allocator::pool(context()));
    const std::uint64_t before = ferrocu_sim()->usage().events;
    for (int round = 0; round < 200; ++round) {
        const auto stream = new_stream();
        must(cu::fill(stream, must(Bytes::allocate(stream, pool, kib)), 1));
        must(new_stream().wait_for(stream));
        must(context().synchronize());
    }
    CHECK(ferrocu_sim()->usage().events < before + 5);
    CHECK(pool.usage().reserved <= 4 * mib);
}
