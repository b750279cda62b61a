// What the engine costs while it waits, and while it has nothing to do.
#include <ctime>
#include <deque>
#include <future>

#include "engine.hpp"

#include <ferrocu/stream.detail.hpp>
#include <ferrocu/tracking.hpp>
#include <ferrocu/transfer.detail.hpp>

using namespace test;
using namespace std::chrono_literals;

namespace {

/// The share of one core that this process uses while this thread sleeps.
double load() {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(200ms);
    return static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC / 0.2;
}

/// A transfer on a thread and a stream of its own, which is stalled until `finish`.
class Stalled {
public:
    Stalled(bool is_upload, std::size_t size)
        : device_(must(cu::DeviceBuffer<Byte>::allocate(stream_, size))), host_(size) {
        if (is_upload) {
            std::memcpy(host_.data(), sample(size).data(), size);
        } else {
            must(cu::copy(stream_, sample(size), device_));
            must(stream_.synchronize());
        }
        run_ = [this, is_upload] {
            return is_upload ? cu::copy(stream_, host_, device_)
                             : cu::copy(stream_, device_, host_);
        };
    }

    void start() {
        gate_.emplace(stream_);
        result_ = std::async(std::launch::async, run_);
    }

    bool has_returned() const { return result_.wait_for(0s) == std::future_status::ready; }
    void open() { gate_.reset(); }

    /// Whether both sides end with the right bytes.
    bool finish() {
        open();
        return result_.get() && same(host_, sample(host_.size())) && same(contents(device_), host_);
    }

private:
    cu::Stream stream_ = new_stream();
    cu::DeviceBuffer<Byte> device_;
    Bytes host_;
    std::function<cu::Result<>()> run_;
    std::future<cu::Result<>> result_;
    std::optional<Gate> gate_;
};

/// Transfers that must get through while others are stalled.
class Bystander {
public:
    /// On a thread, so that being held up fails the test and does not hang it.
    bool gets_through() {
        result_ = std::async(std::launch::async, [this] {
            bool is_right = true;
            for (const std::size_t size : {4 * kib, 100 * kib, mib, device_.size()}) {
                is_right = is_right && round_trip(stream_, *device_.slice(0, size), size % 1000);
            }
            return is_right;
        });
        return result_.wait_for(20s) == std::future_status::ready && result_.get();
    }

private:
    cu::Stream stream_ = new_stream();
    cu::DeviceBuffer<Byte> device_ = must(cu::DeviceBuffer<Byte>::allocate(stream_, 5 * mib));
    std::future<bool> result_;
};

void check_many_stalled(std::size_t count, std::size_t size) {
    Bystander bystander;
    std::deque<Stalled> stalled;
    for (std::size_t i = 0; i < count; ++i) {
        stalled.emplace_back(i % 2 == 0, size);
    }
    for (Stalled& transfer : stalled) {
        transfer.start();
    }
    std::this_thread::sleep_for(100ms);
    CHECK(workers_fall_asleep());
    CHECK(bystander.gets_through());
    CHECK(cu::staging_usage().pinned_bytes <= 513 * mib);
    for (Stalled& transfer : stalled) {
        transfer.open();
    }
    for (Stalled& transfer : stalled) {
        CHECK(transfer.finish());
    }
}

} // namespace

TEST_CASE("the workers sleep when there is nothing to copy") {
    REQUIRE(round_trip(new_stream(), 8 * mib));
    CHECK(workers_fall_asleep());
    CHECK(load() < 0.1);
}

TEST_CASE("a stalled transfer holds no workers and does not hold up other streams") {
    NEEDS_STAGING()
    for (const bool is_upload : {true, false}) {
        INFO("upload: ", is_upload);
        Bystander bystander;
        Stalled stalled(is_upload, large_ring + 3 * mib);
        stalled.start();
        CHECK(eventually([] { return load() < 0.25; }));
        CHECK(cu::detail::busy_workers() == 0);
        CHECK(bystander.gets_through());
        CHECK_FALSE(stalled.has_returned());
        CHECK(stalled.finish());
    }
}

TEST_CASE("a stalled transfer of any size lets others through") {
    NEEDS_STAGING()
    for (const std::size_t size : {std::size_t{4}, 200 * kib, mib + 1}) {
        INFO("size: ", size);
        check_many_stalled(2, size);
    }
}

TEST_CASE("many stalled transfers let others through, within the pinned limit") {
    NEEDS_STAGING()
    // A GPU has 32 hardware queues, and streams that share one wait for each other.
    IN_NEW_PROCESS()
    check_many_stalled(ferrocu_sim() != nullptr ? 31 : 18, small_ring + 100 * kib);
}

TEST_CASE("an upload that fits the ring returns at once, and its source can be reused") {
    NEEDS_STAGING()
    const auto stream = new_stream();
    auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, 8 * mib));
    Bytes source(4 * mib);
    const Gate gate(stream);
    for (const std::size_t at : {std::size_t{0}, 4 * mib}) {
        std::memcpy(source.data(), sample(4 * mib, at).data(), 4 * mib);
        must(cu::copy(stream, source, must(device.slice(at, 4 * mib))));
    }
    std::memset(source.data(), 0, source.size());
    // Its ring is still full, so another stream must not be given it.
    CHECK(round_trip(new_stream(), 20 * mib, 5));
    gate.open();
    CHECK(same(contents(device), sample(8 * mib)));
}

TEST_CASE("it also does so where a burst begins or ends, which changes the length of a lap") {
    NEEDS_STAGING()
    for (const std::size_t in_burst : {std::size_t{0}, 4 * mib}) {
        const auto stream = new_stream();
        auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, 8 * mib));
        const Gate gate(stream);
        for (const std::size_t at : {std::size_t{0}, 4 * mib}) {
            auto& burst = cu::detail::BurstMember::of_this_thread() = {};
            if (const auto later = cu::detail::Clock::now() + 1h; at == in_burst) {
                burst.add(4 * mib, later, later);
            }
            must(cu::copy(stream, sample(4 * mib, at), must(device.slice(at, 4 * mib))));
        }
        gate.open();
        CHECK(same(contents(device), sample(8 * mib)));
    }
}

TEST_CASE("pinned memory after a row of pageable copies is still left to the stream") {
    NEEDS_STAGING()
    const auto stream = new_stream();
    const auto guard = must(context().enter());
    for (const std::size_t size : {100 * kib, 3 * mib}) {
        INFO("size: ", size);
        auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, size));
        auto pinned = must(cu::PinnedBuffer<Byte>::allocate(context(), size));
        REQUIRE(round_trip(stream, device.span(), 1));
        const Gate gate(stream);
        // As the C layer copies, and behind a gate, so that waiting would hang.
        auto target = cu::detail::target_of(stream);
        target.host_rule = cu::detail::HostRule::driver;
        must(cu::detail::submit_copy(target, cu::detail::region_of(device),
                                     {pinned.native(), size}));
        // The ring has a download queued, so another stream must not be given it.
        CHECK(round_trip(new_stream(), size, 2));
        gate.open();
        must(stream.synchronize());
        CHECK(same(pinned, sample(size, 1)));
        CHECK(round_trip(stream, device.span(), 3));
    }
}
