// Copies of owned and shared host memory, which return at once.
#include <cmath>
#include <deque>
#include <future>
#include <memory_resource>
#include <random>
#include <string>

#include "watched.hpp"

using namespace test;
using namespace std::chrono_literals;

static_assert(cu::OwningRange<Bytes> && cu::OwningRange<std::string> &&
              cu::OwningRange<cu::HostArray<float>> && cu::OwningRange<Watched>);
static_assert(!cu::OwningRange<Bytes&> && !cu::OwningRange<const Bytes> &&
              !cu::OwningRange<std::span<Byte>> && !cu::OwningRange<std::string_view> &&
              !cu::OwningRange<std::pmr::vector<Byte>> && !cu::OwningRange<cu::SharedSpan<Byte>> &&
              !cu::OwningRange<cu::PinnedBuffer<Byte>>);
static_assert(std::convertible_to<std::shared_ptr<std::array<Byte, 2>>, cu::SharedSpan<Byte>> &&
              !std::convertible_to<std::shared_ptr<std::span<Byte>>, cu::SharedSpan<Byte>> &&
              !std::convertible_to<std::shared_ptr<std::pmr::vector<Byte>>, cu::SharedSpan<Byte>>);

namespace {

bool queued_round_trip(const cu::Stream& stream, std::size_t size, std::size_t offset = 0) {
    const auto trip = [&]() -> cu::Result<bool> {
        auto device = FERROCU_TRY(cu::upload_async(stream, sample_vector(size, offset)));
        auto back = FERROCU_TRY(cu::copy_async(stream, device, Bytes(size)));
        return same(FERROCU_TRY(back.get()), sample(size, offset));
    };
    return trip().value_or(false);
}

} // namespace

TEST_CASE("queued copies move the right bytes at any size, and give the container back") {
    const auto stream = new_stream();
    for (const std::size_t size : {std::size_t{0}, std::size_t{1}, 4 * kib, 100 * kib + 1,
                                   256 * kib + 1, 3 * mib - 7, longest_trip}) {
        INFO("size: ", size);
        auto device = device_bytes(stream, size);
        Bytes source = sample_vector(size, 3);
        const Byte* address = source.data();
        auto up = must(cu::copy_async(stream, std::move(source), device));
        auto down = must(cu::copy_async(stream, device, Bytes(size)));
        auto fresh = must(cu::download_async(stream, device));
        CHECK(same(must(fresh.get()), sample(size, 3)));
        CHECK(same(must(down.get()), sample(size, 3)));
        CHECK(must(up.is_done()));
        const Bytes back = must(up.get());
        CHECK(back.data() == address);
        CHECK(same(back, sample(size, 3)));
        CHECK(same(contents(device), sample(size, 3)));
    }
}

TEST_CASE("they return behind a stalled stream, and can be polled and waited for with a limit") {
    const auto stream = new_stream();
    auto device = device_bytes(stream, past_a_lap);
    const Gate gate(stream);
    auto up = must(cu::copy_async(stream, sample_vector(past_a_lap), device));
    auto down = must(cu::copy_async(stream, device, Bytes(past_a_lap)));
    must(cu::fill(stream, device, Byte{9}));
    auto later = must(cu::download_async(stream, must(device.slice(5, 100))));
    CHECK_FALSE(must(up.is_done()));
    CHECK_FALSE(must(down.wait_for(5ms)));
    CHECK_FALSE(must(later.wait_for(-1s)));
    CHECK(fails(later.wait_for(cu::Seconds(std::nan(""))), Kind::invalid_argument, "not a number"));
    // All but the one that watches for the stream.
    CHECK(eventually([] { return cu::detail::busy_workers() <= 1; }));
    CHECK(queued_round_trip(new_stream(), 3 * mib));
    CHECK(round_trip(new_stream(), 3 * mib));

    const OpenSoon soon(gate);
    CHECK(must(down.wait_for(cu::Seconds(HUGE_VAL))));
    CHECK(soon.has_opened());
    CHECK(same(must(down.get()), sample(past_a_lap)));
    CHECK(all_are(must(later.get()), 9));
    CHECK(fails(down.wait(), Kind::expired, "given its memory back"));
    CHECK(fails(cu::PendingCopy<Bytes>().reclaim(), Kind::expired));
    CHECK(workers_fall_asleep());
}

TEST_CASE("a shared container is uploaded whole or in parts, and let go afterwards") {
    const auto stream = new_stream();
    auto shared = std::make_shared<const Bytes>(sample_vector(3 * mib));
    const std::weak_ptr<const Bytes> watch = shared;
    auto parts = device_bytes(stream, 3 * mib);
    auto again = device_bytes(stream, 3 * mib);
    const Gate gate(stream);
    const auto whole = must(cu::upload_async(stream, shared));
    must(cu::copy_async(stream, shared, again));
    {
        const cu::SharedSpan<Byte> all(std::move(shared));
        for (std::size_t at = 0; at < all.size(); at += mib) {
            must(cu::copy_async(stream, must(all.slice(at, mib)), must(parts.slice(at, mib))));
        }
        CHECK(fails(all.slice(mib, 3 * mib), Kind::invalid_argument));
    }
    CHECK_FALSE(watch.expired());
    gate.open();
    CHECK(same(contents(whole), sample(3 * mib)));
    CHECK(same(contents(parts), sample(3 * mib)));
    CHECK(same(contents(again), sample(3 * mib)));
    CHECK(eventually([&] { return watch.expired(); }));
    CHECK(must(cu::upload_async(stream, std::shared_ptr<const Bytes>())).empty());
}

TEST_CASE("a short string is copied from where it was moved to") {
    const auto stream = new_stream();
    const auto device = must(cu::upload_async(stream, std::string("short")));
    CHECK(must(must(cu::copy_async(stream, device, std::string(5, ' '))).get()) == "short");
}

TEST_CASE("a refused copy leaves the container with the caller") {
    const auto stream = new_stream();
    auto device = device_bytes(stream, 100);
    Bytes host = sample_vector(101);
    // NOLINTBEGIN(bugprone-use-after-move): that is the point
    CHECK(fails(cu::copy_async(stream, std::move(host), device), Kind::invalid_argument, "101"));
    CHECK(fails(cu::copy_async(stream, device, std::move(host)), Kind::invalid_argument, "101"));
    REQUIRE(same(host, sample(101)));
    host.pop_back();
    const OutsideCapture capture(stream);
    CHECK(fails(cu::copy_async(stream, std::move(host), device), Kind::capture, "pinned"));
    CHECK(fails(cu::download_async(stream, device), Kind::capture));
    capture.end_and_run();
    const auto stale = device.span();
    device = {};
    CHECK(fails(cu::copy_async(stream, std::move(host), stale), Kind::expired));
    CHECK(same(host, sample(100)));
    // NOLINTEND(bugprone-use-after-move)
}

TEST_CASE("queued copies are ordered with other streams' uses of the buffer") {
    const auto first = new_stream();
    const auto second = new_stream();
    auto device = device_bytes(first, 2 * mib);
    const Gate gate(first);
    must(cu::copy_async(first, sample_vector(2 * mib), device));
    auto down = must(cu::download_async(second, device));
    must(cu::fill(first, device, Byte{1}));
    CHECK_FALSE(must(down.wait_for(2ms)));
    gate.open();
    CHECK(same(must(down.get()), sample(2 * mib)));
    CHECK(all_are(contents(device), 1));
}

TEST_CASE("a shared source is read after an earlier callback, and before a later download") {
    const auto stream = new_stream();
    auto device = device_bytes(stream, mib);
    auto zeros = device_bytes(new_stream(), mib);
    must(cu::fill(zeros, Byte{0}));
    const auto shared = std::make_shared<Bytes>(mib);
    const Gate gate(stream);
    must(stream.call([shared] { *shared->begin() = 7; }));
    must(cu::copy_async(stream, shared, device));
    const OpenSoon soon(gate);
    must(cu::copy(new_stream(), zeros, *shared));
    CHECK(soon.has_opened());
    CHECK(contents(device).front() == 7);
    CHECK(all_are(*shared, 0));
}

TEST_CASE("a container that is pinned, in whole or in part, is copied too") {
    const auto stream = new_stream();
    const auto guard = must(context().enter());
    for (const std::size_t pinned : {mib, 4 * kib}) {
        auto device = device_bytes(stream, mib);
        Bytes host = sample_vector(mib, pinned % 77);
        must(api().mem_host_register(host.data(), pinned, 0));
        const Gate gate(stream);
        auto up = must(cu::copy_async(stream, std::move(host), device));
        CHECK_FALSE(must(up.is_done()));
        gate.open();
        host = must(up.get());
        std::ranges::fill(host, 0);
        host = must(must(cu::copy_async(stream, device, std::move(host))).get());
        CHECK(same(host, sample(mib, pinned % 77)));
        must(api().mem_host_unregister(host.data()));
    }
}

TEST_CASE("managed memory, the default stream and any limit on threads will do") {
    auto managed = must(cu::ManagedBuffer<Byte>::allocate(context(), 300 * kib));
    const auto stream = must(cu::Stream::default_of(context()));
    for (const unsigned threads : {0U, 1U, 2U}) {
        INFO("threads: ", threads);
        const StagingLimit limit(threads);
        must(cu::copy_async(stream, sample_vector(300 * kib, threads), managed));
        CHECK(same(must(must(cu::download_async(stream, managed)).get()),
                   sample(300 * kib, threads)));
        CHECK(queued_round_trip(stream, past_a_lap, threads));
    }
}

TEST_CASE("any mix of queued and waiting copies, from several threads, keeps stream order") {
    const auto common = new_stream();
    const auto play = [&](unsigned seed) -> cu::Result<bool> {
        std::mt19937 random(seed);
        const auto stream = seed % 2 == 0 ? common : FERROCU_TRY(cu::Stream::create(context()));
        Bytes model = sample_vector(6 * mib);
        auto device = FERROCU_TRY(cu::upload(stream, model));
        std::deque<std::pair<cu::PendingCopy<Bytes>, Bytes>> downloads;
        bool is_right = true;
        for (int step = 0; step < 80; ++step) {
            const std::size_t size = 1 + random() % (std::size_t{6} << (8 + random() % 13));
            const std::size_t at = random() % (model.size() - size + 1);
            const auto here = std::span(model).subspan(at, size);
            const auto there = FERROCU_TRY(device.slice(at, size));
            const auto choice = random() % 8;
            if (choice < 4) {
                Bytes sent = sample_vector(size, random() % 1000);
                std::ranges::copy(sent, here.begin());
                FERROCU_TRY(
                    choice == 0
                        ? cu::copy(stream, sent, there)
                        : cu::copy_async(stream, std::move(sent), there).map([](const auto&) {}));
            } else {
                auto pending = FERROCU_TRY(cu::copy_async(stream, there, Bytes(size)));
                downloads.emplace_back(std::move(pending), Bytes(here.begin(), here.end()));
            }
            for (; downloads.size() > (step == 79 ? 0 : 6); downloads.pop_front()) {
                is_right &= same(FERROCU_TRY(downloads[0].first.get()), downloads[0].second);
            }
        }
        return is_right;
    };
    std::vector<std::future<cu::Result<bool>>> players;
    players.reserve(4);
    for (unsigned seed = 0; seed < 4; ++seed) {
        players.push_back(std::async(std::launch::async, play, seed));
    }
    for (auto& player : players) {
        CHECK(must(player.get()));
    }
}

TEST_CASE("more stalled streams than there are rings still copy the right bytes") {
    SIMULATOR_ONLY()
    std::deque<Gate> gates;
    std::vector<cu::PendingCopy<cu::HostArray<Byte>>> pending;
    std::atomic<std::size_t> queued = 0;
    const auto device = must(cu::upload(new_stream(), sample(100 * kib)));
    std::vector<cu::Stream> streams;
    while (streams.size() < 40) {
        gates.emplace_back(streams.emplace_back(new_stream()));
    }
    {
        const std::jthread opener([&] {
            // The first stream that finds no ring makes its caller wait.
            for (std::size_t seen = 0; seen == 0 || seen != queued;) {
                seen = queued;
                std::this_thread::sleep_for(100ms);
            }
            std::ranges::for_each(gates, &Gate::open);
        });
        for (const cu::Stream& stream : streams) {
            pending.push_back(must(cu::download_async(stream, device)));
            ++queued;
        }
    }
    for (auto& each : pending) {
        CHECK(same(must(each.get()), sample(100 * kib)));
    }
    CHECK(cu::staging_usage().pinned_bytes <= 513 * mib);
}
