// Allocating device memory.
#include "../programs.hpp"

#include <barrier>
#include <cmath>
#include <random>
#include <thread>

#include "allocators.hpp"

namespace cli {
namespace {

struct Trace {
    /// How many blocks each thread keeps. With none, each is dropped as soon as it is made.
    std::size_t live = 0;
    std::size_t smallest = 4 * kib;
    std::size_t largest = 4 * kib;
    std::size_t threads = 1;
    /// How many streams each thread uses in turn.
    std::size_t streams = 1;
};

constexpr Trace mixed{1000, 256, 4 * mib};

/// One thread's part: it frees a block chosen at random, and makes one of a log-uniform size.
template <class Allocator>
class Player {
public:
    Player(Allocator allocator, const Trace& trace, std::vector<cu::Stream> streams,
           std::size_t seed)
        : allocator_(std::move(allocator)), trace_(trace), streams_(std::move(streams)),
          held_(trace.live), random_(seed) {}
    Player(const Player&) = delete;
    Player& operator=(const Player&) = delete;

    ~Player() {
        for (std::size_t slot = 0; slot < held_.size(); ++slot) {
            allocator_.give(stream_of(slot), held_[slot]);
        }
    }

    /// Draws the next moves, so that doing so is not timed. The first ones fill every slot.
    void prepare(std::size_t count) {
        std::uniform_real_distribution<double> power(std::log2(trace_.smallest),
                                                     std::log2(trace_.largest));
        const bool is_first = moves_.empty();
        moves_.resize(is_first ? std::max(count, held_.size()) : count);
        for (std::size_t i = 0; i < moves_.size() && !held_.empty(); ++i) {
            moves_[i] = {static_cast<unsigned>((is_first ? i : random_()) % held_.size()),
                         static_cast<unsigned>(std::exp2(power(random_)))};
        }
    }

    cu::Result<> play() {
        if (held_.empty()) {
            auto stream = streams_.begin();
            for (std::size_t i = moves_.size(); i > 0; --i) {
                auto held = FERROCU_TRY(allocator_.take(*stream, trace_.smallest));
                allocator_.give(*stream, held);
                stream = stream + 1 != streams_.end() ? stream + 1 : streams_.begin();
            }
            return {};
        }
        for (std::size_t i = 0; i < moves_.size(); ++i) {
            const auto [slot, bytes] = moves_[i];
            // A miss in our own table is no part of an allocator's cost.
            __builtin_prefetch(&held_[moves_[std::min(i + 8, moves_.size() - 1)].slot]);
            allocator_.give(stream_of(slot), held_[slot]);
            held_[slot] = FERROCU_TRY(allocator_.take(stream_of(slot), bytes));
        }
        return {};
    }

    [[nodiscard]] const cu::Context& context() const { return streams_.front().context(); }

private:
    struct Move {
        unsigned slot;
        unsigned bytes;
    };

    [[nodiscard]] const cu::Stream& stream_of(std::size_t slot) const {
        return streams_[slot & (streams_.size() - 1)];
    }

    Allocator allocator_;
    Trace trace_;
    std::vector<cu::Stream> streams_;
    std::vector<typename Allocator::Held> held_;
    std::vector<Move> moves_;
    std::mt19937_64 random_;
};

/// Threads that last from one run to the next, as a program's would, and play at a signal.
template <class Allocator>
class Team {
public:
    Team(std::vector<std::unique_ptr<Player<Allocator>>> players, std::size_t moves)
        : players_(std::move(players)), moves_(moves), results_(players_.size()),
          gate_(static_cast<std::ptrdiff_t>(players_.size())) {
        for (std::size_t i = 1; i < players_.size(); ++i) {
            threads_.emplace_back([this, i] {
                const auto guard = players_[i]->context().enter();
                for (gate_.arrive_and_wait(); !is_over_; gate_.arrive_and_wait()) {
                    results_[i] = players_[i]->play();
                    gate_.arrive_and_wait();
                }
            });
        }
    }
    Team(const Team&) = delete;
    Team& operator=(const Team&) = delete;

    ~Team() {
        is_over_ = true;
        gate_.arrive_and_wait();
    }

    cu::Result<Sample> run() {
        for (const auto& player : players_) {
            player->prepare(moves_);
        }
        const auto play = [&]() -> cu::Result<> {
            gate_.arrive_and_wait();
            results_.front() = players_.front()->play();
            gate_.arrive_and_wait();
            for (const auto& result : results_) {
                FERROCU_TRY(result);
            }
            return {};
        };
        return time_of(play, moves_ * players_.size());
    }

private:
    std::vector<std::unique_ptr<Player<Allocator>>> players_;
    std::size_t moves_;
    std::vector<cu::Result<>> results_;
    bool is_over_ = false;
    std::barrier<> gate_;
    std::vector<std::jthread> threads_;
};

template <class Allocator>
cu::Result<Contender> contender(Bench& bench, const std::string& name, const Allocator& allocator,
                                const Trace& trace, std::size_t moves) {
    std::vector<std::unique_ptr<Player<Allocator>>> players;
    for (std::size_t seed = 0; seed < trace.threads; ++seed) {
        std::vector<cu::Stream> streams;
        while (streams.size() < trace.streams) {
            streams.push_back(FERROCU_TRY(bench.stream()));
        }
        players.push_back(std::make_unique<Player<Allocator>>(allocator, trace, streams, seed));
    }
    const auto team = std::make_shared<Team<Allocator>>(std::move(players), moves);
    return Contender{name, [team] { return team->run(); }};
}

/// How many of 4,000 requests of 1 kB to 256 MB are refused. Blocks are dropped at random, so that
/// no more than `most_live` bytes are live.
template <class Allocator>
cu::Result<double> refusals(const Allocator& allocator, const cu::Stream& stream,
                            std::size_t most_live) {
    std::mt19937_64 random;
    std::uniform_real_distribution<double> power(std::log2(1e3), std::log2(256e6));
    std::vector<std::pair<typename Allocator::Held, std::size_t>> held;
    std::size_t live = 0;
    double refused = 0;
    cu::Result<> result;
    const auto drop_until = [&](std::size_t kept) {
        for (; live > kept; held.pop_back()) {
            std::swap(held[random() % held.size()], held.back());
            allocator.give(stream, held.back().first);
            live -= held.back().second;
        }
    };
    for (int request = 0; request < 4000 && result; ++request) {
        const auto bytes = static_cast<std::size_t>(std::exp2(power(random)));
        drop_until(most_live - bytes);
        if (auto taken = allocator.take(stream, bytes)) {
            held.emplace_back(std::move(*taken), bytes);
            live += bytes;
        } else if (taken.error().kind() == cu::ErrorKind::out_of_memory) {
            ++refused;
        } else {
            result = cu::fail(taken.error());
        }
    }
    drop_until(0);
    return result.map([&] { return refused; });
}

struct Field {
    Bench& bench;
    cu::Stream stream;
    cu::Allocator pool;
    std::vector<Rival> rivals;

    /// Leaves every allocator with nothing, for the next row.
    [[nodiscard]] cu::Result<> clear() const {
        FERROCU_TRY(stream.context().synchronize());
        for (const Rival& rival : rivals) {
            rival.empty_cache();
        }
        pool.reset_peak();
        return pool.trim();
    }

    // Each run takes some milliseconds, whoever's it is.
    [[nodiscard]] cu::Result<Contender> ours(const std::string& name, const Trace& trace) const {
        return contender(bench, name, OurPool{}, trace, 200'000);
    }

    [[nodiscard]] cu::Result<> race(const std::string& work, const Trace& trace) const {
        if (!bench.wants(work)) {
            return {};
        }
        FERROCU_TRY(clear());
        const auto pooled = FERROCU_TRY(ours("ferrocu", trace));
        Race race{
            .work = work, .ours = pooled, .baselines = {}, .repeats = trace.threads == 1 ? 15 : 5};
        for (const Rival& rival : rivals) {
            race.baselines.push_back(
                FERROCU_TRY(contender(bench, rival.name, rival, trace, 8000 / trace.threads)));
        }
        return bench.run(race);
    }

    [[nodiscard]] cu::Result<> race_crowds() const {
        FERROCU_TRY(clear());
        // The mixed trace's sizes, unless that many of them would not fit.
        const bool has_room = FERROCU_TRY(stream.context().device().free_memory()) > 60 * gib;
        const std::size_t largest = has_room ? mixed.largest : 64 * kib;
        const auto many = FERROCU_TRY(ours("ferrocu", {100'000, mixed.smallest, largest}));
        const auto fewer = FERROCU_TRY(ours("with 10,000", {10'000, mixed.smallest, largest}));
        return bench.run(
            {concat("100,000 live blocks of up to ", format_size(largest)), 0, many, {fewer}});
    }

    [[nodiscard]] cu::Result<> weigh(const std::string& work, const Trace& trace) const {
        if (!bench.wants(work)) {
            return {};
        }
        FERROCU_TRY(clear());
        const Rival& driver = rivals.front();
        const auto first = FERROCU_TRY(ours("", trace));
        const auto second = FERROCU_TRY(contender(bench, "", driver, trace, 50'000));
        for (int round = 0; round < 2; ++round) {
            FERROCU_TRY(first.run());
            FERROCU_TRY(second.run());
        }
        cuuint64_t reserved = 0;
        FERROCU_TRY(api().mem_pool_get_attribute(driver.pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                                                 &reserved));
        const cu::MemoryUsage usage = pool.usage();
        bench.add({bench.topic,
                   work,
                   0,
                   Unit::bytes,
                   Figure{"ferrocu", static_cast<double>(usage.reserved)},
                   {Figure{driver.name, static_cast<double>(reserved)}},
                   Figure{"peak live", static_cast<double>(usage.peak)}});
        return {};
    }

    [[nodiscard]] cu::Result<> count_refusals() const {
        const std::string work = "refused on the random trace, 80% full";
        FERROCU_TRY(clear());
        const std::size_t free = FERROCU_TRY(stream.context().device().free_memory());
        if (!bench.wants(work) || free < gib) {
            return {};
        }
        const std::size_t room = std::min(free, 8 * gib);
        const auto rest = FERROCU_TRY(OurPool::Held::allocate(stream.context(), free - room));
        const auto count = [&](const std::string& name,
                               const auto& allocator) -> cu::Result<Figure> {
            const double refused = FERROCU_TRY(refusals(allocator, stream, room / 5 * 4));
            FERROCU_TRY(clear());
            return Figure{name, refused};
        };
        Row row{bench.topic, work, 0, Unit::requests};
        row.ours = FERROCU_TRY(count("ferrocu", OurPool{}));
        row.baselines.push_back(FERROCU_TRY(count(rivals.front().name, rivals.front())));
        row.baselines.push_back(FERROCU_TRY(count("cuMemAlloc", Plain{})));
        bench.add(row);
        return {};
    }

    /// What a pool pays the driver the first time that it needs the memory.
    [[nodiscard]] cu::Result<> race_growth(std::size_t bytes) const {
        const auto growing = [&](const std::string& name, const auto& allocator) {
            return Contender{name, [this, allocator, bytes]() -> cu::Result<Sample> {
                                 FERROCU_TRY(clear());
                                 return time_of([&]() -> cu::Result<> {
                                     auto held = FERROCU_TRY(allocator.take(stream, bytes));
                                     allocator.give(stream, held);
                                     return {};
                                 });
                             }};
        };
        FERROCU_TRY(clear());
        if (FERROCU_TRY(stream.context().device().free_memory()) < 2 * bytes) {
            return {};
        }
        return bench.run({.work = concat("create ", format_size(bytes), " in an empty pool"),
                          .ours = growing("ferrocu", OurPool{}),
                          .baselines = {growing(rivals.front().name, rivals.front())},
                          .repeats = 3});
    }

    [[nodiscard]] cu::Result<> race_across_streams() const;
};

cu::Result<> Field::race_across_streams() const {
    constexpr std::size_t size = 64 * kib;
    static constexpr std::size_t rounds = 500;
    FERROCU_TRY(clear());
    const auto other = FERROCU_TRY(bench.stream());
    const auto event = FERROCU_TRY(cu::Event::create(stream.context()));
    auto target = FERROCU_TRY(OurPool::take(other, size));
    const auto repeated = [&](const std::string& name, const std::function<cu::Result<>()>& once) {
        const auto all = [&, once]() -> cu::Result<> {
            for (std::size_t i = 0; i < rounds; ++i) {
                FERROCU_TRY(once());
            }
            return other.synchronize();
        };
        return Contender{name, [all] { return time_of(all, rounds); }};
    };
    const auto ours = [&]() -> cu::Result<> {
        auto buffer = FERROCU_TRY(OurPool::take(stream, size));
        FERROCU_TRY(cu::fill(stream, buffer, std::byte{7}));
        FERROCU_TRY(other.wait_for(stream));
        return cu::copy(other, buffer, target);
    };
    const auto order = [&](const cu::Stream& earlier, const cu::Stream& later) -> cu::Result<> {
        FERROCU_TRY(api().event_record(event.native(), earlier.native()));
        return api().stream_wait_event(later.native(), event.native(), 0);
    };
    Race race{"create, fill, copy on another stream, drop", 0, repeated("ferrocu", ours), {}};
    for (const Rival& rival : rivals) {
        race.baselines.push_back(repeated(rival.name, [&]() -> cu::Result<> {
            CUdeviceptr buffer = FERROCU_TRY(rival.take(stream, size));
            FERROCU_TRY(api().memset_d8_async(buffer, 7, size, stream.native()));
            FERROCU_TRY(order(stream, other));
            FERROCU_TRY(api().memcpy_dtod_async(target.native(), buffer, size, other.native()));
            FERROCU_TRY(order(other, stream));
            rival.give(stream, buffer);
            return {};
        }));
    }
    return bench.run(race);
}

} // namespace

cu::Result<> bench_memory(Bench& bench) {
    const auto stream = FERROCU_TRY(bench.stream());
    const auto pool = FERROCU_TRY(cu::Allocator::standard(stream.context()));
    Field field{bench, stream, pool, {}};
    field.rivals.push_back(FERROCU_TRY(Rival::driver(stream.context().device())));
    std::vector<std::string> peers = bench.options.peers;
    if (const auto cub = find_companion("ferrocu/ferrocu-cub.so", "ferrocu-cub.so")) {
        peers.push_back(*cub);
    }
    for (const std::string& path : peers) {
        field.rivals.push_back(FERROCU_TRY(Rival::load(path)));
    }
    Trace crowd = mixed;
    crowd.threads = 8;
    Trace alternating = mixed;
    alternating.streams = 2;
    FERROCU_TRY(field.race("create and drop 4 KiB", {}));
    FERROCU_TRY(field.race("mixed trace", mixed));
    FERROCU_TRY(field.race("create and drop 4 KiB, 8 threads", {.threads = 8}));
    FERROCU_TRY(field.race("mixed trace, 8 threads", crowd));
    for (const std::size_t threads : {1U, 8U}) {
        for (const std::size_t streams : {8U, 9U, 32U, 128U}) {
            FERROCU_TRY(field.race(concat("create and drop 4 KiB, ", streams, " streams",
                                          threads == 1 ? "" : ", 8 threads"),
                                   {.threads = threads, .streams = streams}));
        }
    }
    FERROCU_TRY(field.race_across_streams());
    FERROCU_TRY(field.weigh("reserved on the mixed trace", mixed));
    FERROCU_TRY(field.weigh("reserved on the mixed trace, two streams", alternating));
    FERROCU_TRY(field.count_refusals());
    FERROCU_TRY(field.race_growth(256 * mib));
    FERROCU_TRY(field.race_growth(4 * gib));
    FERROCU_TRY(field.race_crowds());
    FERROCU_TRY(field.clear());
    return bench_pinning(bench);
}

} // namespace cli
