#include "../output.hpp"

#include <ctime>
#include <numeric>
#include <random>
#include <thread>

#include "race.hpp"

namespace cli {
namespace {

/// Several times as long as an idle worker stays awake.
constexpr std::chrono::milliseconds pause{2};

double cpu_seconds() {
    timespec now{};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) / 1e9;
}

} // namespace

Figure summarise(const std::string& name, std::vector<Sample> samples) {
    Figure figure{.name = name, .first = samples.front().wall};
    samples.erase(samples.begin());
    std::ranges::sort(samples, {}, &Sample::wall);
    const std::size_t count = samples.size();
    figure.cost = samples[count / 2].wall;
    figure.spread = (samples[count - 1 - count / 4].wall - samples[count / 4].wall) / figure.cost;
    for (const Sample& sample : samples) {
        figure.cpu += sample.cpu / static_cast<double>(count);
    }
    return figure;
}

cu::Result<Sample> time_of(const std::function<cu::Result<>()>& work, std::size_t operations) {
    const double cpu = cpu_seconds();
    const auto start = std::chrono::steady_clock::now();
    FERROCU_TRY(work());
    const cu::Seconds wall = std::chrono::steady_clock::now() - start;
    const auto count = static_cast<double>(operations);
    return Sample{wall.count() / count, (cpu_seconds() - cpu) / count};
}

Contender until_landed(std::string name, const cu::Stream& stream,
                       std::function<cu::Result<>()> work) {
    return {std::move(name), [stream, work = std::move(work)] {
                return time_of([&] {
                    return work().and_then(
                        [&] { return api().stream_synchronize(stream.native()); });
                });
            }};
}

bool Bench::wants(const std::string& work) const {
    return cu::detail::normalise(work).find(cu::detail::normalise(options.only)) !=
           std::string::npos;
}

cu::Result<> Bench::run(const Race& race) {
    if (!wants(race.work) && std::ranges::none_of(race.variants, [&](const Contender& variant) {
            return wants(race.work + variant.name);
        })) {
        return {};
    }
    Progress::show(race.work);
    std::vector<Contender> field = race.baselines;
    field.push_back(race.ours);
    field.insert(field.end(), race.variants.begin(), race.variants.end());
    if (race.limit) {
        field.push_back(*race.limit);
    }
    std::vector<std::vector<Sample>> samples(field.size());
    std::vector<std::size_t> order(field.size());
    std::iota(order.begin(), order.end(), 0);
    std::minstd_rand random;
    for (int repeat = 0; repeat <= race.repeats; ++repeat) {
        // What ran last leaves its mark on the caches, so none may always follow the same one.
        std::ranges::shuffle(order, random);
        for (const std::size_t i : order) {
            if (race.pauses) {
                std::this_thread::sleep_for(pause);
            }
            samples[i].push_back(FERROCU_TRY(field[i].run()));
        }
    }
    if (race.verify) {
        FERROCU_TRY(
            race.verify().map_error([&](const auto& error) { return error.during(race.work); }));
    }

    Row row{topic, race.work, race.bytes};
    std::size_t i = 0;
    for (; i < race.baselines.size(); ++i) {
        row.baselines.push_back(summarise(field[i].name, samples[i]));
    }
    std::ranges::sort(row.baselines, {}, &Figure::cost);
    row.ours = summarise(field[i].name, samples[i]);
    if (race.limit) {
        row.limit = summarise(field.back().name, samples.back());
    }
    add(row);
    for (const Contender& variant : race.variants) {
        row.work = race.work + variant.name;
        row.ours = summarise(race.ours.name, samples[++i]);
        add(row);
    }
    return {};
}

cu::Result<cu::Stream> Bench::stream() {
    const auto context =
        FERROCU_TRY(cu::Context::primary(FERROCU_TRY(cu::Device::find(options.device))));
    if (!guard_) {
        guard_.emplace(FERROCU_TRY(context.enter()));
    }
    return cu::Stream::create(context);
}

cu::Result<std::shared_ptr<void>> host_alloc(std::size_t bytes) {
    void* pointer = nullptr;
    FERROCU_TRY(api().mem_host_alloc(&pointer, bytes, 0));
    return std::shared_ptr<void>(pointer, [](void* held) { api().mem_free_host.raw(held); });
}

cu::Result<> expect_same(std::span<const std::byte> wanted, std::span<const std::byte> got) {
    if (wanted.size() != got.size() || std::memcmp(wanted.data(), got.data(), got.size()) != 0) {
        return cu::fail(cu::ErrorKind::other, "verify the data", "the wrong bytes arrived");
    }
    return {};
}

} // namespace cli
