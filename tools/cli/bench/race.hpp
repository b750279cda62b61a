// Measuring contenders against each other. It imports the modules, so include it last.
#pragma once

#include "../commands.hpp"

#include <cuda.h>
#include <cudaTypedefs.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <functional>
#include <memory>
#include <span>

#include <ferrocu/driver.detail.hpp>
#include <ferrocu/driver.hpp>
#include <ferrocu/ferrocu.hpp>
#include <ferrocu/support.hpp>

namespace cli {

namespace cu = ferrocu;
using cu::detail::api;
using cu::detail::concat;
using cu::detail::format_size;
using cu::detail::gib;
using cu::detail::kib;
using cu::detail::mib;

using Bytes = std::span<std::byte>;

/// Seconds on the clock, and on all the process's threads together.
struct Sample {
    double wall = 0;
    double cpu = 0;
};

/// Runs `work`, and gives the cost of each of its `operations`.
[[nodiscard]] cu::Result<Sample> time_of(const std::function<cu::Result<>()>& work,
                                         std::size_t operations = 1);

struct Contender {
    std::string name;
    std::function<cu::Result<Sample>()> run;
};

/// A contender that queues work on the stream, timed until that is done.
[[nodiscard]] Contender until_landed(std::string name, const cu::Stream& stream,
                                     std::function<cu::Result<>()> work);

/// What one contender cost: the median, in the row's unit.
struct Figure {
    std::string name;
    double cost = 0;
    /// From the first quartile to the third, over the median.
    double spread = 0;
    /// The mean CPU time.
    double cpu = 0;
    /// The warm-up run, which the rest leave out.
    double first = 0;
};

/// The first sample is the warm-up.
[[nodiscard]] Figure summarise(const std::string& name, std::vector<Sample> samples);

enum class Unit { seconds, bytes, requests };

struct Row {
    std::string topic{};
    std::string work;
    /// What each run moves, or 0 if a rate would mean nothing.
    std::size_t bytes = 0;
    Unit unit = Unit::seconds;
    Figure ours{};
    /// The fastest comes first.
    std::vector<Figure> baselines{};
    std::optional<Figure> limit{};
};

struct Race {
    std::string work;
    std::size_t bytes = 0;
    Contender ours;
    std::vector<Contender> baselines;
    std::optional<Contender> limit{};
    int repeats = 15;
    /// Whether to sleep before each run, so that waking the workers is counted.
    bool pauses = true;
    /// Fails unless ours gives the right bytes.
    std::function<cu::Result<>()> verify{};
    /// Other ways of ours. Each gets a row, whose name ends in its own.
    std::vector<Contender> variants{};
};

/// One run of the benchmark.
class Bench {
public:
    explicit Bench(const BenchOptions& given) : options(given) {}

    [[nodiscard]] bool wants(const std::string& work) const;

    /// Runs the contenders in turn, again and again, and adds a row, if that is wanted.
    [[nodiscard]] cu::Result<> run(const Race& race);

    /// Keeps a row, and prints it unless JSON was asked for.
    void add(const Row& row);

    /// A new stream in the primary context of the chosen GPU, which is current from then on.
    [[nodiscard]] cu::Result<cu::Stream> stream();

    const BenchOptions& options;
    std::string topic;
    std::vector<Row> rows;

private:
    std::optional<cu::ContextGuard> guard_;
};

/// Pinned memory from `cuMemHostAlloc`.
[[nodiscard]] cu::Result<std::shared_ptr<void>> host_alloc(std::size_t bytes);

/// Fails unless the two hold the same bytes.
[[nodiscard]] cu::Result<> expect_same(std::span<const std::byte> wanted,
                                       std::span<const std::byte> got);

[[nodiscard]] cu::Result<> bench_first(Bench& bench);
[[nodiscard]] cu::Result<> bench_transfer(Bench& bench);
[[nodiscard]] cu::Result<> bench_burst(Bench& bench);
[[nodiscard]] cu::Result<> bench_queued(Bench& bench);
[[nodiscard]] cu::Result<> bench_sweep(Bench& bench);
[[nodiscard]] cu::Result<> bench_memory(Bench& bench);
[[nodiscard]] cu::Result<> bench_pinning(Bench& bench);
[[nodiscard]] cu::Result<> bench_compile(Bench& bench);
[[nodiscard]] cu::Result<> bench_compute(Bench& bench);
[[nodiscard]] cu::Result<> bench_shapes(Bench& bench);
[[nodiscard]] cu::Result<> bench_file(Bench& bench);
[[nodiscard]] cu::Result<> bench_history(Bench& bench);

} // namespace cli
