// Long and large work on a GPU, with every byte verified.
#include <ferrocu_sim.h>

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "load.hpp"

namespace {

constexpr int rounds = 12;
constexpr int warm_up_rounds = 4;
constexpr double mib = 1 << 20U;

/// Something that a leak would make grow.
struct Gauge {
    const char* name;
    std::function<double()> read;
    /// Caches keep the most that chance has asked of them, so they may pass their warm-up peak by
    /// this factor and this much more.
    double factor;
    double slack;
    double warm_peak = 0;
    double later_peak = 0;
};

double entries_in(const char* folder) {
    return static_cast<double>(std::distance(std::filesystem::directory_iterator(folder), {}));
}

double resident_mib() {
    malloc_trim(0);
    double pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return pages * getpagesize() / mib;
}

cu::Result<> run_steadily(const cu::Context& context, double seconds) {
    // Left to itself, malloc keeps up to 64 MiB of this program's own arrays for each thread.
    mallopt(M_MMAP_THRESHOLD, 1 << 20U);
    const cu::Device device = context.device();
    const auto pool = FERROCU_TRY(cu::Allocator::standard(context));
    const auto pinned = FERROCU_TRY(cu::Allocator::standard(context, cu::MemoryKind::pinned));
    const auto pool_mib = [&] { return static_cast<double>(pool.usage().reserved) / mib; };
    const auto pinned_mib = [&] {
        return static_cast<double>(pinned.usage().reserved + cu::staging_usage().pinned_bytes) /
               mib;
    };
    const auto gpu_mib = [&] {
        return static_cast<double>(device.properties().total_memory -
                                   device.free_memory().value_or(0)) /
               mib;
    };
    // The library's caches stand apart, so that their slack cannot hide a leak in the rest.
    std::array<Gauge, 7> gauges{{
        {"pool MiB", pool_mib, 1.25, 64},
        {"pinned MiB", pinned_mib, 1.25, 64},
        {"other GPU MiB", [&] { return gpu_mib() - pool_mib(); }, 1, 16},
        {"other resident MiB", [&] { return resident_mib() - pinned_mib(); }, 1, 32},
        {"heap MiB", [] { return static_cast<double>(mallinfo2().uordblks) / mib; }, 1, 16},
        {"threads", [] { return entries_in("/proc/self/task"); }, 1, 0},
        {"descriptors", [] { return entries_in("/proc/self/fd"); }, 1, 0},
    }};
    // Long enough, on a GPU, for vectors to grow in place and for transfers to go round a ring.
    load::Mix mix{.longest = std::size_t{ferrocu_sim() != nullptr ? 1U : 40U} << 18U};
    for (int round = 0; round < rounds; ++round, ++mix.seed) {
        const auto totals =
            FERROCU_TRY(load::run_mixed(context, mix, cu::Seconds(seconds / rounds)));
        FERROCU_TRY(context.synchronize());
        std::printf("round %2d: %8ju steps, %8.0f MiB verified", round + 1, totals.steps,
                    static_cast<double>(totals.verified_bytes) / mib);
        for (Gauge& gauge : gauges) {
            const double value = gauge.read();
            double& peak = round < warm_up_rounds ? gauge.warm_peak : gauge.later_peak;
            peak = std::max(peak, value);
            std::printf(", %.0f %s", value, gauge.name);
        }
        std::printf("%s\n", round < warm_up_rounds ? " (warm-up)" : "");
    }
    for (const Gauge& gauge : gauges) {
        FERROCU_TRY(load::require(gauge.later_peak <= gauge.warm_peak * gauge.factor + gauge.slack,
                                  gauge.name, "it grew after the warm-up"));
    }
    return {};
}

} // namespace

int main(int count, char** arguments) {
    setvbuf(stdout, nullptr, _IOLBF, 0);
    double seconds = 120;
    const std::map<std::string, std::function<cu::Result<>(const cu::Context&)>> parts{
        {"mixed", [&](const cu::Context& context) { return run_steadily(context, seconds); }},
        {"transfer", load::run_transfer},
        {"huge", load::run_huge},
        {"history", load::run_history},
    };
    std::vector<std::string> chosen;
    for (const std::string& word : std::vector<std::string>(arguments + 1, arguments + count)) {
        char* end = nullptr;
        if (parts.contains(word)) {
            chosen.push_back(word);
        } else if (seconds = std::strtod(word.c_str(), &end);
                   *end != '\0' || std::isnan(seconds) || seconds <= 0 || seconds >= 1e9) {
            std::fputs("Usage: load [SECONDS] [mixed] [transfer] [huge] [history]\n"
                       "By default it runs all four, and the mixed load takes 120 seconds.\n",
                       stderr);
            return 2;
        }
    }
    if (chosen.empty()) {
        chosen = {"mixed", "transfer", "huge", "history"};
    }

    const auto context = cu::Device::best().and_then(cu::Context::primary);
    std::size_t failed = 0;
    for (const std::string& name : chosen) {
        std::printf("== %s\n", name.c_str());
        if (const auto result = context.and_then(parts.at(name)); !result) {
            std::printf("FAILED: %s\n", result.error().message().c_str());
            ++failed;
        }
    }
    std::printf("%zu passed, %zu failed\n", chosen.size() - failed, failed);
    return failed == 0 ? 0 : 1;
}
