// Copies that come back to back, for which the workers stay awake.
#include <future>
#include <random>

#include "engine.hpp"

using namespace test;
using namespace std::chrono_literals;

namespace {

/// Makes this thread's next copy part of a burst, however slow the machine is. After a short one,
/// it has a small ring.
void pretend_burst(std::size_t earlier = mib) {
    const auto later = cu::detail::Clock::now() + 1h;
    auto& burst = cu::detail::BurstMember::of_this_thread();
    burst = {};
    burst.add(earlier, later, later + 250us);
}

/// Moves an array up and down in pieces of random sizes, with no wait between them.
bool trips_in_pieces(unsigned seed, std::size_t total, std::size_t longest) {
    std::mt19937 random(seed);
    const auto stream = *cu::Stream::create(context());
    auto device = *cu::DeviceBuffer<Byte>::allocate(stream, total);
    const auto sent = sample(total, seed);
    Bytes back(total);
    for (const bool is_upload : {true, false}) {
        for (std::size_t at = 0, size = 0; at < total; at += size) {
            size = std::min(1 + random() % (longest >> random() % 6), total - at);
            const auto there = *device.slice(at, size);
            pretend_burst(random() % 2 == 0 ? mib : gib);
            if (!(is_upload ? cu::copy(stream, sent.subspan(at, size), there)
                            : cu::copy(stream, there, std::span(back).subspan(at, size)))) {
                return false;
            }
        }
    }
    return same(back, sent);
}

} // namespace

TEST_CASE("a burst is made of copies with no longer a gap than the last one took") {
    cu::detail::Burst burst;
    const cu::detail::Clock::time_point zero(1h);
    CHECK(burst.before(zero) == 0);
    burst.add(mib, zero, zero + 100us);
    CHECK(burst.before(zero + 199us) == mib);
    CHECK(burst.before(zero + 200us) == 0);
    burst.add(kib, zero + 150us, zero + 151us);
    CHECK(burst.before(zero + 190us) == mib + kib);
    // The workers must be asleep within a millisecond, whatever the copy took.
    burst.add(gib, zero + 1s, zero + 1020ms);
    CHECK(burst.before(zero + 1020ms) == gib);
    CHECK(burst.longest_gap() == 250us);
    // One that waited for a kernel ends it.
    burst.add(256 * kib, zero + 1020ms, zero + 1021ms);
    CHECK(burst.before(zero + 1021ms) == 0);
}

TEST_CASE("bursts move the right bytes, and the workers then fall asleep") {
    NEEDS_STAGING()
    for (const std::size_t longest : {128 * kib, 700 * kib, 12 * mib}) {
        INFO("pieces of up to ", longest);
        CHECK(trips_in_pieces(1, std::min(80 * longest, longest_trip), longest));
        CHECK(workers_fall_asleep());
    }
}

TEST_CASE("a burst that fills the ring of a stalled stream waits, and overwrites nothing") {
    NEEDS_STAGING()
    for (const std::size_t size : {40 * kib, 130 * kib}) {
        const auto stream = new_stream();
        auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, 3 * small_ring / size * size));
        const Gate gate(stream);
        const OpenSoon soon(gate);
        for (std::size_t at = 0; at < device.size(); at += size) {
            pretend_burst();
            must(cu::copy(stream, sample(size, at), must(device.slice(at, size))));
        }
        CHECK(soon.has_opened());
        CHECK(same(contents(device), sample(device.size())));
    }
}

TEST_CASE("a queued copy moves while another stream's burst has all the workers") {
    NEEDS_STAGING()
    const StagingLimit two(2);
    const auto stream = new_stream();
    auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, mib));
    const auto source = must(cu::upload(new_stream(), sample(100 * kib)));
    const auto other = new_stream();
    const auto upload = [&] {
        pretend_burst();
        must(cu::copy(stream, sample(mib), device));
    };
    upload();
    auto pending = must(cu::download_async(other, source));
    const auto deadline = std::chrono::steady_clock::now() + 20s;
    while (!must(pending.is_done()) && std::chrono::steady_clock::now() < deadline) {
        upload();
    }
    CHECK(must(pending.is_done()));
    CHECK(same(must(pending.get()), sample(100 * kib)));
}

TEST_CASE("bursts of several threads at once move the right bytes") {
    NEEDS_STAGING()
    std::array<std::future<bool>, 3> trips;
    for (unsigned seed = 0; auto& trip : trips) {
        trip = std::async(std::launch::async, trips_in_pieces, ++seed, 12 * mib, mib);
    }
    for (auto& trip : trips) {
        CHECK(trip.get());
    }
}

TEST_CASE("a short copy takes workers in a burst, and none by itself") {
    IN_NEW_PROCESS()
    NEEDS_STAGING()
    if (cu::detail::usable_cores() < 2) {
        SKIP("needs two cores");
    }
    const auto stream = new_stream();
    auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, 256 * kib));
    for (int i = 0; i < 8; ++i) {
        std::this_thread::sleep_for(1ms);
        CHECK(round_trip(stream, device.span()));
    }
    CHECK(cu::staging_usage().workers == 0);
    pretend_burst();
    CHECK(round_trip(stream, device.span(), 1));
    CHECK(cu::staging_usage().workers != 0);
}
