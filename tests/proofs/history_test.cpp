// Cost does not grow with history. It is counted in driver calls and objects, never timed.
#include "../../tools/cli/bench/history.hpp"
#include "probes.hpp"

#include <ferrocu/tracking.hpp>

using namespace test;

namespace {

void repeat(std::size_t count, const std::function<cu::Result<>()>& work) {
    for (std::size_t i = 0; i < count; ++i) {
        must(work());
    }
}

} // namespace

TEST_CASE("driver calls, events and timelines do not grow with what came before") {
    ON_MACHINE();
    const auto guard = must(context().enter());
    for (const history::Kind& kind : history::kinds) {
        CAPTURE(std::string(kind.name));
        auto workload = must(kind.make(context()));
        const auto after = [&](std::size_t steps) {
            repeat(steps, [&] { return workload->step(); });
            return std::array<std::uint64_t, 3>{
                calls_in(nullptr, [&] { repeat(50, [&] { return workload->probe(); }); }),
                ferrocu_sim()->usage().events, cu::detail::Timeline::all(nullptr).size()};
        };
        const auto early = after(100);
        const auto late = after(400);
        CHECK(late[0] <= early[0] * 3 / 2);
        CHECK(late[1] <= early[1] + 16);
        CHECK(late[2] <= early[2] + 16);
        CHECK(late[2] < 64);
        workload.reset();
        must(context().synchronize());
    }
}

TEST_CASE("every kind of repeated work leaves the right values, on a GPU too") {
    const auto guard = must(context().enter());
    for (const history::Kind& kind : history::kinds) {
        auto workload = must(kind.make(context()));
        repeat(80, [&] { return workload->step(); });
        must(workload->probe());
    }
    must(context().synchronize());
    CHECK(must(cu::Allocator::standard(context())).usage().live == 0);
}

TEST_CASE("a wait asks about only a few of the streams that releases wait for, and all end") {
    ON_MACHINE();
    const auto idle = new_stream();
    const auto first = new_stream();
    const auto before = ferrocu_sim()->usage();
    const Gate gate(first);
    // They keep their streams' timelines.
    std::vector<history::Buffer> buffers;
    for (int i = 0; i < 200; ++i) {
        const auto behind = new_stream();
        buffers.push_back(must(history::Buffer::allocate(behind, 1)));
        must(behind.wait_for(first));
    }
    CHECK(calls_in("cuEventQuery", [&] { must(idle.synchronize()); }) <= 16);
    gate.open();
    must(context().synchronize());
    CHECK(cu::detail::Timeline::all(nullptr).size() == 2);
    CHECK(ferrocu_sim()->usage().streams == before.streams);
    CHECK(ferrocu_sim()->usage().events < 200);
}

TEST_CASE("streams that take turns to write one buffer each wait once, however many there are") {
    SIMULATOR_ONLY()
    for (const std::size_t count : {2, 9, 128}) {
        CAPTURE(count);
        const auto streams = must(history::LiveStreams::create(context(), count, true));
        constexpr std::size_t operations = 384;
        CHECK(calls_in("cuStreamWaitEvent", [&] { must(streams.run(1, operations)); }) <=
              operations);
    }
}
