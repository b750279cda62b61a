// What must not hang or dangle while a stream and the workers wait for each other.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <future>

#include "launching.hpp"
#include "watched.hpp"

using namespace test;
using namespace std::chrono_literals;

TEST_CASE("everything can be dropped while queued copies wait") {
    std::atomic<int> ended = 0;
    const auto count = [&] { ++ended; };
    auto kept = device_bytes(new_stream(), past_a_lap);
    std::unique_ptr<Gate> gate;
    {
        const auto stream = new_stream();
        gate = std::make_unique<Gate>(stream);
        auto device = must(cu::upload_async(stream, Watched(sample_vector(past_a_lap), count)));
        auto down = must(cu::copy_async(stream, device, Watched(Bytes(past_a_lap), count)));
        // Assigning drops the first.
        down = must(cu::copy_async(stream, device, Watched(Bytes(past_a_lap), count)));
        must(cu::copy(stream, device, kept));
    }
    std::this_thread::sleep_for(20ms);
    CHECK(ended == 0);
    gate.reset();
    CHECK(same(contents(kept), sample(past_a_lap)));
    CHECK(eventually([&] { return ended == 3; }));
}

TEST_CASE("a copy that is done destroys its container as it is dropped") {
    bool has_ended = false;
    const auto stream = new_stream();
    auto device = device_bytes(stream, 10);
    must(
        must(cu::copy_async(stream, Watched(Bytes(10), [&] { has_ended = true; }), device)).wait());
    CHECK(has_ended);
}

TEST_CASE("a destructor that blocks, and a free that waits, hold up no copy") {
    const auto stream = new_stream();
    const auto guard = must(context().enter());
    auto device = device_bytes(stream, past_a_lap);
    std::promise<void> entered;
    std::promise<void> released;
    const auto block = [&, until = released.get_future().share()] {
        entered.set_value();
        until.wait();
    };
    {
        const Gate gate(stream);
        must(cu::copy_async(stream, Watched(Bytes(past_a_lap), block), device));
    }
    must(stream.synchronize());
    entered.get_future().wait();

    CUdeviceptr plain = 0;
    must(api().mem_alloc(&plain, 4 * mib));
    const Gate gate(stream);
    must(cu::copy_async(stream, sample_vector(past_a_lap), device));
    auto down = must(cu::copy_async(stream, device, Bytes(past_a_lap)));
    const OpenSoon soon(gate);
    must(api().mem_free(plain));
    CHECK(same(must(down.get()), sample(past_a_lap)));
    released.set_value();
}

TEST_CASE("a backlog that fills the driver's queue blocks the caller, and then drains") {
    constexpr std::size_t count = 3000;
    const auto stream = new_stream();
    auto device = device_bytes(stream, count * 4 * kib);
    const cu::SharedSpan<Byte> source(nullptr, sample(device.size()));
    const Gate gate(stream);
    const OpenSoon soon(gate);
    for (std::size_t at = 0; at < device.size(); at += 4 * kib) {
        const auto part = must(source.slice(at, 4 * kib));
        must(cu::copy_async(stream, part, must(device.slice(at, 4 * kib))));
    }
    CHECK(same(contents(device), sample(device.size())));
}

TEST_CASE("a context can end with its queued copies unfinished, and leaves nothing") {
    IN_NEW_PROCESS()
    cu::PendingCopy<cu::HostArray<Byte>> pending;
    for (int round = 0; round < 2; ++round) {
        const auto stream = must(cu::Stream::create(must(cu::Context::create(gpu()))));
        const auto device = must(cu::upload_async(stream, sample_vector(past_a_lap)));
        pending = must(cu::download_async(stream, device));
    }
    CHECK(same(must(pending.get()), sample(past_a_lap)));
    if (ferrocu_sim() != nullptr) {
        // Nothing here has waited for the first context's copies.
        CHECK(eventually([] {
            must(context().synchronize());
            return ferrocu_sim()->usage().pinned_bytes == 0;
        }));
    }
}

TEST_CASE("a fault reaches whoever waits, and frees what nobody waits for") {
    IN_NEW_PROCESS("FERROCU_SIM_LEAKS=ignore")
    const auto poke = kernel("poke");
    const auto stream = new_stream();
    auto device = device_bytes(stream, past_a_lap);
    const auto other = new_stream();
    auto second = device_bytes(other, mib);
    std::atomic<bool> has_ended = false;
    const Gate gate(stream);
    const Gate for_ever(other);
    must(launch_fault(poke, stream));
    auto up = must(cu::copy_async(stream, sample_vector(past_a_lap), device));
    auto down = must(cu::download_async(stream, device));
    must(cu::copy_async(other, Watched(Bytes(mib), [&] { has_ended = true; }), second));
    gate.open();
    CHECK(eventually([&] { return has_ended.load(); }));
    CHECK(fails(down.get(), Kind::device_fault, "from device to host memory"));
    CHECK(fails(up.is_done(), Kind::device_fault));
    CHECK(fails(up.get(), Kind::device_fault));
    CHECK(same(must(up.reclaim()), sample(past_a_lap)));
    CHECK(fails(stream.synchronize(), Kind::device_fault));
    CHECK(workers_fall_asleep());
}

TEST_CASE("a bad index in the gather that made a download's source reaches its waiter") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto stream = new_stream();
    const auto values = must(cu::upload(stream, std::vector{1, 2}));
    const auto indices = must(cu::upload(stream, std::vector{0, 5}));
    auto gathered = must(cu::DeviceBuffer<int>::allocate(stream, 2));
    auto earlier = must(cu::download_async(stream, values));
    must(cu::gather(stream, values, indices, gathered));
    auto pending = must(cu::download_async(stream, gathered));
    must(context().enter().and_then(
        [&](auto&&) { return api().stream_synchronize(stream.native()); }));
    // Asking about another download first must not hide it.
    CHECK(must(earlier.reclaim())[1] == 2);
    CHECK(fails(pending.wait(), Kind::invalid_argument, "5"));
    CHECK(fails(pending.get(), Kind::invalid_argument, "5"));
    CHECK(must(must(cu::download_async(stream, values)).get())[0] == 1);
}

TEST_CASE("a forked child cannot wait for its parent's copy, which goes on") {
    IN_NEW_PROCESS()
    const auto stream = new_stream();
    const Gate gate(stream);
    auto device = must(cu::upload_async(stream, sample_vector(past_a_lap)));
    auto pending = must(cu::copy_async(stream, device, Bytes(past_a_lap)));
    const pid_t child = fork();
    if (child == 0) {
        const bool is_refused =
            fails(pending.get(), Kind::not_permitted) &&
            fails(pending.reclaim(), Kind::not_permitted) &&
            fails(cu::copy_async(stream, device, Bytes(past_a_lap)), Kind::not_permitted);
        pending = {};
        _exit(is_refused ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
    gate.open();
    CHECK(same(must(pending.get()), sample(past_a_lap)));
}

TEST_CASE("an exit finishes the copies that move, and does not wait for ever for the rest") {
    if (!is_child()) {
        const Outcome outcome = run_this_case({"FERROCU_SIM_LEAKS=ignore"});
        expect_success(outcome);
        CHECK(outcome.says("the moving copy ended"));
        CHECK_FALSE(outcome.says("the stalled copy ended"));
        CHECK(outcome.says("a static got its bytes"));
        return;
    }
    /// Made before the first queued copy, and so destroyed after the library's exit handler.
    struct Late {
        ~Late() {
            gate.reset();
            const auto got = pending.get();
            std::puts(got && same(*got, sample(past_a_lap)) ? "a static got its bytes" : "wrong");
        }
        std::optional<Gate> gate;
        cu::PendingCopy<cu::HostArray<Byte>> pending;
    };
    const std::array streams{new_stream(), new_stream(), new_stream()};
    [[maybe_unused]] const auto made_first = sample(1);
    [[maybe_unused]] static const Gate* const for_ever = new Gate(streams[0]);
    static Late late;
    const auto upload = [](const cu::Stream& stream, const char* last_words) {
        return must(cu::upload_async(
            stream, Watched(sample_vector(past_a_lap), [=] { std::puts(last_words); })));
    };
    upload(streams[0], "the stalled copy ended");
    const auto device = must(cu::upload(streams[1], sample(past_a_lap)));
    late.gate.emplace(streams[1]);
    late.pending = must(cu::download_async(streams[1], device));
    CHECK(upload(streams[2], "the moving copy ended").size() == past_a_lap);
}
