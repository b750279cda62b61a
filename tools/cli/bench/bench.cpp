// Runs the chosen topics, and reports them.
#include "../output.hpp"

#include <ferrocu_sim.h>

#include <sched.h>

#include <array>
#include <cmath>
#include <cstdio>

#include "race.hpp"

namespace cli {
namespace {

struct Topic {
    const char* name;
    cu::Result<> (*run)(Bench&);
};

// "first" forks, which is possible only before this process has used the driver.
constexpr std::array topics{Topic{"first", bench_first},   Topic{"transfer", bench_transfer},
                            Topic{"burst", bench_burst},   Topic{"queued", bench_queued},
                            Topic{"sweep", bench_sweep},   Topic{"memory", bench_memory},
                            Topic{"shapes", bench_shapes}, Topic{"compile", bench_compile},
                            Topic{"file", bench_file},     Topic{"history", bench_history}};

cu::Result<> confine(unsigned cores) {
    cpu_set_t allowed;
    CPU_ZERO(&allowed);
    sched_getaffinity(0, sizeof allowed, &allowed);
    const int available = CPU_COUNT(&allowed);
    for (int cpu = CPU_SETSIZE - 1; CPU_COUNT(&allowed) > static_cast<int>(cores); --cpu) {
        CPU_CLR(cpu, &allowed);
    }
    if (available < static_cast<int>(cores) ||
        sched_setaffinity(0, sizeof allowed, &allowed) != 0) {
        return cu::fail(cu::ErrorKind::invalid_argument, concat("use ", cores, " cores"),
                        concat("this process has ", available));
    }
    return {};
}

std::string format_time(double seconds) {
    return seconds < 1e-6   ? format_number(seconds * 1e9) + " ns"
           : seconds < 1e-3 ? format_number(seconds * 1e6) + " us"
                            : format_number(seconds * 1e3) + " ms";
}

std::string format_cost(const Row& row, const Figure& figure) {
    if (row.unit == Unit::requests) {
        return concat(std::lround(figure.cost));
    }
    if (row.unit == Unit::bytes) {
        return format_size(static_cast<std::size_t>(figure.cost));
    }
    return row.bytes >= mib
               ? format_number(static_cast<double>(row.bytes) / figure.cost / 1e9) + " GB/s"
               : format_time(figure.cost);
}

Line line_of(const Row& row) {
    const auto named = [&](const Figure& figure) {
        return format_cost(row, figure) + " " + figure.name;
    };
    const auto percent = [](double share) { return concat(std::lround(100 * share), "%"); };
    const Figure& baseline = row.baselines.front();
    return {row.work,
            format_cost(row, row.ours),
            row.unit != Unit::seconds ? "" : percent(row.ours.spread),
            row.unit != Unit::seconds ? "" : format_time(row.ours.cpu),
            baseline.cpu == 0 ? "" : format_number(row.ours.cpu / baseline.cpu) + "x",
            named(baseline),
            row.ours.cost == 0 ? "" : format_number(baseline.cost / row.ours.cost) + "x",
            row.limit ? named(*row.limit) : "",
            row.limit ? percent(row.limit->cost / row.ours.cost) : ""};
}

Record record_of(const Row& row) {
    constexpr std::array units{"seconds", "bytes", "requests"};
    Record record{{"topic", row.topic},
                  {"work", row.work},
                  {"bytes", static_cast<long long>(row.bytes)},
                  {"unit", std::string(units.at(static_cast<std::size_t>(row.unit)))}};
    const auto add = [&](const std::string& role, const Figure& figure) {
        record.insert(record.end(), {{role, figure.cost},
                                     {role + "_name", figure.name},
                                     {role + "_spread", figure.spread},
                                     {role + "_cpu", figure.cpu},
                                     {role + "_first", figure.first}});
    };
    add("ours", row.ours);
    for (std::size_t i = 0; i < row.baselines.size(); ++i) {
        add(i == 0 ? "baseline" : concat("baseline", i + 1), row.baselines[i]);
    }
    if (row.ours.cost != 0) {
        record.emplace_back("ratio", row.baselines.front().cost / row.ours.cost);
    }
    if (row.limit) {
        add("limit", *row.limit);
        record.emplace_back("share_of_limit", row.limit->cost / row.ours.cost);
    }
    return record;
}

cu::Result<> report(const Bench& bench) {
    const auto gpu = FERROCU_TRY(cu::Device::find(bench.options.device)).description();
    const auto driver = cu::detail::format_version(FERROCU_TRY(cu::driver::version()));
    const unsigned cores = cu::detail::usable_cores();
    std::vector<Record> records(bench.rows.size());
    std::ranges::transform(bench.rows, records.begin(), record_of);
    if (bench.options.json) {
        print_json({{"gpu", gpu}, {"driver", driver}, {"cores", static_cast<long long>(cores)}},
                   "rows", records);
    } else {
        std::printf("%s; CUDA %s; %u cores\n", gpu.c_str(), driver.c_str(), cores);
    }
    return {};
}

cu::Result<> measure(Bench& bench) {
    const BenchOptions& options = bench.options;
    if (ferrocu_sim() != nullptr) {
        return cu::fail(cu::ErrorKind::unsupported, "run the benchmark",
                        "the simulator's speed says nothing about a GPU's; use a real one");
    }
    if (options.cores != 0) {
        FERROCU_TRY(confine(options.cores));
    }
    const Progress progress;
    for (const Topic& topic : topics) {
        if (options.topics.empty() || std::ranges::count(options.topics, topic.name) != 0) {
            bench.topic = topic.name;
            FERROCU_TRY(topic.run(bench));
        }
    }
    if (bench.rows.empty()) {
        return cu::fail(cu::ErrorKind::invalid_argument, "run the benchmark",
                        "no row has " + cu::detail::quote(options.only) + " in its name");
    }
    return {};
}

} // namespace

void Bench::add(const Row& row) {
    rows.push_back(row);
    if (!options.json) {
        const std::vector<std::size_t> widths{52, 10, 6, 8, 9, 26, 7, 20, 8};
        Progress::show("");
        if (rows.size() == 1) {
            print_line({"Work", "ferrocu", "Spread", "CPU", "CPU ratio", "Baseline", "Ratio",
                        "Limit", "Of limit"},
                       widths);
        }
        print_line(line_of(row), widths);
        std::fflush(stdout);
    }
}

std::vector<std::string> bench_topics() {
    std::vector<std::string> names(topics.size());
    std::ranges::transform(topics, names.begin(), &Topic::name);
    return names;
}

int bench(const BenchOptions& options) {
    Bench bench(options);
    const auto measured = measure(bench);
    // What was measured before a failure is still worth having.
    const auto reported = bench.rows.empty() ? measured : report(bench);
    const auto& result = measured ? reported : measured;
    return result ? 0 : complain(result.error().message());
}

} // namespace cli
