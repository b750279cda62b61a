// What a long-running program repeats must not come to cost more.
#include <ferrocu_sim.h>

#include <malloc.h>

#include <algorithm>
#include <cstdio>

#include "../../tools/cli/bench/history.hpp"
#include "load.hpp"

namespace load {
namespace {

/// The best of several, since noise only adds.
cu::Result<double> microseconds_for(const std::function<cu::Result<>()>& work,
                                    std::size_t repeats) {
    double best = 1e18;
    for (int round = 0; round < 5; ++round) {
        const auto start = std::chrono::steady_clock::now();
        for (std::size_t i = 0; i < repeats; ++i) {
            FERROCU_TRY(work());
        }
        const cu::Seconds taken = std::chrono::steady_clock::now() - start;
        best = std::min(best, taken.count() * 1e6 / static_cast<double>(repeats));
    }
    return best;
}

cu::Result<> require_flat(const char* what, double before, double after, double factor) {
    return require(ferrocu_sim() != nullptr || after <= factor * before, what, "it became slower");
}

cu::Result<> run_long(const cu::Context& context, const history::Kind& kind) {
    const std::array<std::size_t, 2> totals = ferrocu_sim() != nullptr
                                                  ? std::array<std::size_t, 2>{50, 100}
                                                  : std::array<std::size_t, 2>{1000, 100'000};
    std::array<double, 2> times{};
    std::array<std::size_t, 2> heap{};
    auto workload = FERROCU_TRY(kind.make(context));
    for (std::size_t stage = 0, steps = 0; stage < totals.size(); ++stage) {
        for (; steps < totals[stage]; ++steps) {
            FERROCU_TRY(workload->step());
        }
        times[stage] =
            FERROCU_TRY(microseconds_for([&] { return workload->probe(); }, totals[0] / 20));
        heap[stage] = mallinfo2().uordblks;
        std::printf("%6zu %s: %.1f us, %zu KiB of heap\n", steps, kind.name, times[stage],
                    heap[stage] >> 10U);
    }
    workload.reset();
    FERROCU_TRY(context.synchronize());
    FERROCU_TRY(
        require(kind.accumulates || heap[1] <= heap[0] + (1U << 20U), kind.name, "the heap grew"));
    return require_flat(kind.name, times[0], times[1], 2);
}

cu::Result<> run_live_streams(const cu::Context& context, std::size_t threads) {
    const std::size_t operations = ferrocu_sim() != nullptr ? 16 : 8192;
    double before = 0;
    for (std::size_t count = 1; count <= 128; count *= 2) {
        const auto streams = FERROCU_TRY(history::LiveStreams::create(context, count, false));
        const double each =
            FERROCU_TRY(microseconds_for([&] { return streams.run(threads, operations); }, 1)) /
            static_cast<double>(operations);
        std::printf("%6zu live streams, %zu threads: %.1f us\n", count, threads, each);
        FERROCU_TRY(require_flat("live streams", count == 1 ? each : before, each, 2));
        before = each;
    }
    return {};
}

} // namespace

cu::Result<> run_history(const cu::Context& context) {
    const auto guard = FERROCU_TRY(context.enter());
    for (const std::size_t threads : {1, 8}) {
        FERROCU_TRY(run_live_streams(context, threads));
    }
    for (const history::Kind& kind : history::kinds) {
        FERROCU_TRY(run_long(context, kind));
    }
    return {};
}

} // namespace load
