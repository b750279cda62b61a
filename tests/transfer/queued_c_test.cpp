// Queued copies and timed waits through ferrocu.h.
#include <ferrocu.h>

#include <cmath>
#include <future>

#include "watched.hpp"

using namespace test;

namespace {

using Handle = std::unique_ptr<ferrocu_pending, void (*)(ferrocu_pending*)>;

Handle queue(CUstream stream, const void* from, void* to, std::size_t bytes, unsigned flags = 0,
             ferrocu_copy_callback callback = nullptr, void* user_data = nullptr) {
    ferrocu_pending* pending = nullptr;
    const ferrocu_status status =
        ferrocu_copy_async(stream, from, to, bytes, flags, callback, user_data, &pending);
    REQUIRE_MESSAGE(status == FERROCU_OK, ferrocu_last_error());
    return {pending, ferrocu_pending_release};
}

/// Notes the calls of a callback.
struct Calls {
    static void add(ferrocu_status status, void* data) {
        auto& calls = *static_cast<Calls*>(data);
        calls.status = status;
        calls.thread = std::this_thread::get_id();
        ++calls.count;
    }

    ferrocu_status status = FERROCU_OTHER;
    std::thread::id thread;
    std::atomic<int> count = 0;
};

} // namespace

TEST_CASE("in C, pageable memory is used in stream order, as pinned memory is") {
    const auto stream = new_stream();
    const auto guard = must(context().enter());
    CUstream handle = stream.native();
    for (const std::size_t size : {std::size_t{5}, mib, past_a_lap}) {
        INFO("size: ", size);
        auto first = device_bytes(stream, size);
        auto second = device_bytes(stream, size);
        Bytes source(size);
        Bytes between(size);
        Bytes last(size);
        const Gate gate(stream);
        queue(handle, source.data(), first.as_ptr(), size);
        queue(handle, first.as_ptr(), between.data(), size);
        queue(handle, between.data(), second.as_ptr(), size);
        queue(handle, second.as_ptr(), last.data(), size);
        std::ranges::copy(sample(size), source.begin());
        gate.open();
        // The driver's own wait is enough.
        must(api().stream_synchronize(handle));
        CHECK(same(last, sample(size)));
    }
}

TEST_CASE("a later copy of the same host memory waits for a queued one, on any stream") {
    const auto stream = new_stream();
    const auto other = new_stream();
    auto source = must(cu::upload(stream, sample(mib)));
    auto target = device_bytes(other, mib);
    const std::array<std::function<void(Bytes&)>, 4> uploads{
        [&](Bytes& host) { must(cu::copy(other, host, target)); },
        [&](Bytes& host) { queue(other.native(), host.data(), target.as_ptr(), mib); },
        [&](Bytes& host) {
            must(cu::copy_box(other, host, {{kib, kib}}, target, {{kib, kib}}, {100, kib}));
        },
        [&](Bytes& host) {
            cu::Batch batch;
            for (std::size_t at = 0; at < 800; at += 100) {
                must(batch.add(std::span(host).subspan(at, 100), must(target.slice(at, 100))));
            }
            must(cu::copy(other, batch));
        }};
    for (const auto& upload : uploads) {
        Bytes host(mib);
        must(cu::fill(target, Byte{0}));
        const Gate gate(stream);
        queue(stream.native(), source.as_ptr(), host.data(), mib, FERROCU_COPY_EXCLUSIVE);
        const OpenSoon soon(gate);
        upload(host);
        CHECK(same(std::span<const Byte>(contents(target)).first(100), sample(100)));
    }
}

TEST_CASE("the callback comes once, on another thread, before a wait ends") {
    CUstream stream = foreign_stream();
    auto device = must(cu::upload(new_stream(), sample(mib)));
    auto pinned = must(cu::PinnedBuffer<Byte>::allocate(context(), mib));
    Bytes pageable(mib);
    for (const unsigned flags : {0U, FERROCU_COPY_EXCLUSIVE}) {
        for (const std::span<Byte> host : {std::span(pageable), std::span(pinned.data(), mib)}) {
            std::ranges::fill(host, 0);
            Calls calls;
            const Gate gate(context(), stream);
            const Handle pending =
                queue(stream, device.as_ptr(), host.data(), mib, flags, Calls::add, &calls);
            int is_done = 1;
            CHECK(ferrocu_pending_wait_for(pending.get(), 0.002, &is_done) == FERROCU_OK);
            CHECK((is_done == 0 && calls.count == 0));
            gate.open();
            CHECK(ferrocu_pending_wait(pending.get()) == FERROCU_OK);
            CHECK((calls.count == 1 && calls.status == FERROCU_OK));
            CHECK(calls.thread != std::this_thread::get_id());
            CHECK(same(host, sample(mib)));
            CHECK(ferrocu_pending_wait_for(pending.get(), 0, &is_done) == FERROCU_OK);
            CHECK(is_done == 1);
        }
    }
    CHECK(ferrocu_stream_destroy(stream) == FERROCU_OK);
}

TEST_CASE("there is a callback with nothing to move, and with staging off") {
    const auto stream = new_stream();
    auto device = device_bytes(stream, mib);
    const StagingLimit off(0);
    for (const std::size_t size : {std::size_t{0}, mib}) {
        Calls calls;
        queue(stream.native(), sample(mib).data(), device.as_ptr(), size, 0, Calls::add, &calls);
        CHECK(eventually([&] { return calls.count == 1; }));
        CHECK(calls.status == FERROCU_OK);
    }
    CHECK(same(contents(device), sample(mib)));
}

TEST_CASE("a callback may queue another copy, and wait for it") {
    struct Chain {
        cu::Stream stream = new_stream();
        cu::DeviceBuffer<Byte> device = device_bytes(stream, mib);
        Bytes back = Bytes(mib);
        std::promise<bool> has_succeeded{};
    } chain;
    const auto download = [](ferrocu_status status, void* data) {
        auto& [stream, device, back, has_succeeded] = *static_cast<Chain*>(data);
        ferrocu_pending* pending = nullptr;
        const bool is_good = status == FERROCU_OK &&
                             ferrocu_copy_async(stream.native(), device.as_ptr(), back.data(), mib,
                                                0, nullptr, nullptr, &pending) == FERROCU_OK &&
                             ferrocu_pending_wait(pending) == FERROCU_OK;
        ferrocu_pending_release(pending);
        has_succeeded.set_value(is_good);
    };
    const Handle first = queue(chain.stream.native(), sample(mib).data(), chain.device.as_ptr(),
                               mib, 0, download, &chain);
    CHECK(ferrocu_pending_wait(first.get()) == FERROCU_OK);
    CHECK(chain.has_succeeded.get_future().get());
    CHECK(same(chain.back, sample(mib)));
}

TEST_CASE("whichever call fails, there is either an error or one callback, and no stream waits") {
    SIMULATOR_ONLY()
    auto device = must(cu::upload(new_stream(), sample(mib)));
    for (const char* spec :
         {"cuStreamBatchMemOp:1", "cuStreamBatchMemOp:2", "cuStreamBatchMemOp:3+",
          "cuStreamBatchMemOp:1+:NOT_SUPPORTED", "cuMemcpyDtoHAsync:2", "cuEventRecord:1+"}) {
        INFO("failing: ", std::string(spec));
        const auto stream = new_stream();
        Calls calls;
        Bytes host(mib);
        ferrocu_pending* pending = nullptr;
        std::optional<Faults> faults(spec);
        const bool is_queued =
            ferrocu_copy_async(stream.native(), device.as_ptr(), host.data(), mib, 0, Calls::add,
                               &calls, &pending) == FERROCU_OK;
        faults.reset();
        must(stream.synchronize());
        const bool has_way_round = std::string(spec).ends_with("ED") || spec[2] == 'E';
        REQUIRE(is_queued == has_way_round);
        CHECK((!is_queued || ferrocu_pending_wait(pending) == FERROCU_OK));
        ferrocu_pending_release(pending);
        CHECK(calls.count == (is_queued ? 1 : 0));
        CHECK((!is_queued || same(host, sample(mib))));
    }
}

TEST_CASE("a queued copy's bad arguments are refused, with no callback") {
    const auto stream = new_stream();
    auto device = device_bytes(stream, 256);
    Bytes host(512);
    Calls calls;
    const auto is_refused = [&](const void* from, std::size_t bytes, unsigned flags,
                                ferrocu_copy_callback callback, const char* words) {
        return ferrocu_copy_async(stream.native(), from, device.as_ptr(), bytes, flags, callback,
                                  &calls, nullptr) == FERROCU_INVALID_ARGUMENT &&
               std::string(ferrocu_last_error()).find(words) != std::string::npos;
    };
    CHECK(is_refused(nullptr, 1, 0, Calls::add, "source"));
    CHECK(is_refused(device.as_ptr() + 1, 2, 0, Calls::add, "overlap"));
    CHECK(is_refused(host.data(), 1, 6, Calls::add, "unknown bits: 6"));
    CHECK(is_refused(host.data(), 1, FERROCU_COPY_EXCLUSIVE, nullptr, "callback or a handle"));
    int is_done = 7;
    CHECK(ferrocu_pending_wait(nullptr) == FERROCU_INVALID_ARGUMENT);
    CHECK(ferrocu_pending_wait_for(nullptr, 0, &is_done) == FERROCU_INVALID_ARGUMENT);
    ferrocu_pending_release(nullptr);
    must(stream.synchronize());
    CHECK((calls.count == 0 && is_done == 7));
}

TEST_CASE("streams and events can be waited for with a limit, from C++ and C") {
    using namespace std::chrono_literals;
    const auto stream = new_stream();
    const Gate gate(stream);
    const auto event = must(stream.record());
    must(stream.call([] { return cu::Result<>(cu::fail(Kind::other, "call", "it says no")); }));
    int is_done = 1;
    CHECK_FALSE(must(stream.synchronize_for(0s)));
    const auto start = std::chrono::steady_clock::now();
    CHECK_FALSE(must(event.synchronize_for(3ms)));
    CHECK(std::chrono::steady_clock::now() - start >= 3ms);
    CHECK(ferrocu_stream_synchronize_for(stream.native(), 0.001, &is_done) == FERROCU_OK);
    CHECK(std::exchange(is_done, 1) == 0);
    CHECK(ferrocu_event_synchronize_for(event.native(), -1, &is_done) == FERROCU_OK);
    CHECK(is_done == 0);
    CHECK(fails(stream.synchronize_for(cu::Seconds(std::nan(""))), Kind::invalid_argument));
    CHECK(ferrocu_event_synchronize_for(nullptr, 0, &is_done) == FERROCU_INVALID_ARGUMENT);
    CHECK(ferrocu_stream_synchronize_for(stream.native(), 0, nullptr) == FERROCU_INVALID_ARGUMENT);
    {
        const OpenSoon soon(gate);
        CHECK(must(event.synchronize_for(cu::Seconds(HUGE_VAL))));
        CHECK(soon.has_opened());
    }
    CHECK(fails(stream.synchronize_for(1h), Kind::other, "it says no"));
    CHECK(ferrocu_event_synchronize_for(event.native(), 60, &is_done) == FERROCU_OK);
    CHECK(std::exchange(is_done, 0) == 1);
    CHECK(ferrocu_stream_synchronize_for(stream.native(), 60, &is_done) == FERROCU_OK);
    CHECK(is_done == 1);

    const OutsideCapture capture(stream);
    CHECK(fails(stream.synchronize_for(1s), Kind::capture));
    capture.end_and_run();
}
