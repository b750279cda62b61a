// Whether an operation costs more after a long run, or among many streams.
#include "../output.hpp"

#include <malloc.h>

#include "history.hpp"
#include "race.hpp"

namespace cli {
namespace {

constexpr std::size_t early = 1000;
constexpr std::size_t late = 100'000;

struct Reading {
    Figure time;
    Figure heap;
};

cu::Result<Reading> read_after(history::Workload& workload, std::size_t steps, const char* name) {
    for (std::size_t i = 0; i < steps; ++i) {
        FERROCU_TRY(workload.step());
    }
    constexpr std::size_t probes = 20;
    const auto probe = [&]() -> cu::Result<> {
        for (std::size_t i = 0; i < probes; ++i) {
            FERROCU_TRY(workload.probe());
        }
        return {};
    };
    std::vector<Sample> samples(16);
    for (Sample& sample : samples) {
        sample = FERROCU_TRY(time_of(probe, probes));
    }
    return Reading{summarise(name, samples), {name, static_cast<double>(mallinfo2().uordblks)}};
}

cu::Result<> bench_long_run(Bench& bench, const cu::Context& context, const history::Kind& kind) {
    const std::string work = concat("After 100,000 ", kind.name);
    if (!bench.wants(work)) {
        return {};
    }
    Progress::show(work);
    auto workload = FERROCU_TRY(kind.make(context));
    const Reading before = FERROCU_TRY(read_after(*workload, early, "after 1,000"));
    const Reading after = FERROCU_TRY(read_after(*workload, late - early, "ferrocu"));
    bench.add({bench.topic, work, 0, Unit::seconds, after.time, {before.time}});
    if (!kind.accumulates) {
        bench.add({bench.topic, work + ": heap", 0, Unit::bytes, after.heap, {before.heap}});
    }
    workload.reset();
    return context.synchronize();
}

cu::Result<> bench_live_streams(Bench& bench, const cu::Context& context, std::size_t threads,
                                bool shares) {
    constexpr std::size_t operations = 4096;
    const auto contender = [&](std::string name, std::size_t count) -> cu::Result<Contender> {
        const auto streams = FERROCU_TRY(history::LiveStreams::create(context, count, shares));
        return Contender{
            std::move(name),
            [=] { return time_of([&] { return streams.run(threads, operations); }, operations); }};
    };
    // One stream hands nothing over.
    const std::size_t fewest = shares ? 2 : 1;
    for (const std::size_t count : {8, 9, 32, 128}) {
        Race race{.work = concat(shares ? "Fill one buffer" : "Create, fill, drop", " on ", count,
                                 " streams", threads > 1 ? concat(", ", threads, " threads") : ""),
                  .ours = {},
                  .baselines = {},
                  .repeats = 5,
                  .pauses = false};
        if (bench.wants(race.work)) {
            race.ours = FERROCU_TRY(contender("ferrocu", count));
            race.baselines.push_back(FERROCU_TRY(contender(concat("on ", fewest), fewest)));
            FERROCU_TRY(bench.run(race));
        }
    }
    return {};
}

} // namespace

cu::Result<> bench_history(Bench& bench) {
    const cu::Context context = FERROCU_TRY(bench.stream()).context();
    for (const bool shares : {false, true}) {
        for (const std::size_t threads : {1, 8}) {
            FERROCU_TRY(bench_live_streams(bench, context, threads, shares));
        }
    }
    for (const history::Kind& kind : history::kinds) {
        FERROCU_TRY(bench_long_run(bench, context, kind));
    }
    return {};
}

} // namespace cli
