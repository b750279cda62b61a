// Random allocations, uses and drops against a model: no overlap, no early reuse, no leak.
#include <cmath>
#include <random>
#include <utility>

#include "supplies.hpp"

using namespace test;

namespace {

/// A buffer of any kind, every word of which is `tag`.
struct Tagged {
    std::shared_ptr<void> buffer;
    CUdeviceptr address;
    std::size_t count;
    unsigned tag;
    /// The stream that wrote it. Readers wait for that, and nobody waits for readers.
    cu::Stream writer;
    std::function<cu::Result<>(const cu::Stream&, std::size_t, cu::DeviceSpan<unsigned>)> read;
};

class Model {
public:
    Model(std::vector<Supply> from, std::size_t steps)
        : supplies_(std::move(from)), expected_(steps),
          seen_(must(cu::DeviceBuffer<unsigned>::allocate(context(), steps))) {}

    /// Takes steps until they are used up. Gates are for a thread that is alone.
    void run(std::uint64_t seed, bool with_gates) {
        std::mt19937_64 random(seed);
        std::optional<Gate> gate;
        for (std::size_t step = 0; (step = next_step_++) < expected_.size();) {
            const cu::Stream stream = pick_stream(random);
            if (with_gates && step % 40 == 0) {
                gate.emplace(stream);
            }
            const auto action = random() % 100;
            const Supply& supply = supplies_[random() % supplies_.size()];
            if (action == 0) {
                must(supply.allocator.trim());
            } else if (auto taken = take(random); !taken || action < 10) {
                add(supply, stream, random, static_cast<unsigned>(step + 1));
                put_back(std::move(taken));
            } else {
                must(stream.wait_for(taken->writer));
                must(taken->read(stream, random() % taken->count, must(seen_.slice(step, 1))));
                expected_[step] = taken->tag;
                action < 50 ? put_back(std::move(taken)) : forget(*taken);
            }
        }
    }

    void check() {
        live_.clear();
        must(context().synchronize());
        const auto seen = contents(seen_);
        std::size_t reads = 0;
        for (std::size_t step = 0; step < expected_.size(); ++step) {
            if (expected_[step] != 0) {
                ++reads;
                REQUIRE(seen[step] == expected_[step]);
            }
        }
        CHECK(reads > expected_.size() / 3);
    }

private:
    cu::Stream pick_stream(std::mt19937_64& random) {
        const auto fresh = random() % 50 == 0 ? std::optional(new_stream()) : std::nullopt;
        const std::scoped_lock lock(mutex_);
        cu::Stream& stream = streams_.at(random() % streams_.size());
        return fresh ? std::exchange(stream, *fresh) : stream;
    }

    void add(const Supply& supply, const cu::Stream& stream, std::mt19937_64& random,
             unsigned tag) {
        const double most = random() % 50 == 0 ? 20 : 14;
        const auto count = static_cast<std::size_t>(
            std::exp2(std::uniform_real_distribution<double>(0, most)(random)));
        supply.with_maker<unsigned>([&](const auto& make) {
            auto buffer = must(make(stream, count));
            const auto span = buffer.span();
            claim(span.native(), span.size_bytes());
            const cu::Stream writer = random() % 4 == 0 ? pick_stream(random) : stream;
            must(cu::fill(writer, span, tag));
            put_back(Tagged{std::move(buffer).into_shared(), span.native(), count, tag, writer,
                            [span](const cu::Stream& on, std::size_t index, auto to) {
                                return cu::copy(on, must(span.slice(index, 1)), to);
                            }});
        });
    }

    void claim(CUdeviceptr address, std::size_t bytes) {
        const std::scoped_lock lock(mutex_);
        const auto above = ends_.lower_bound(address);
        CHECK((above == ends_.end() || above->first >= address + bytes));
        CHECK((above == ends_.begin() || std::prev(above)->second <= address));
        ends_[address] = address + bytes;
    }

    void forget(const Tagged& tagged) {
        const std::scoped_lock lock(mutex_);
        ends_.erase(tagged.address);
    }

    /// One of the live buffers; the fewer there are, the likelier none.
    std::optional<Tagged> take(std::mt19937_64& random) {
        const std::scoped_lock lock(mutex_);
        const std::size_t index = random() % 32;
        if (index >= live_.size()) {
            return std::nullopt;
        }
        std::swap(live_[index], live_.back());
        std::optional taken = std::move(live_.back());
        live_.pop_back();
        return taken;
    }

    void put_back(std::optional<Tagged> tagged) {
        const std::scoped_lock lock(mutex_);
        if (tagged) {
            live_.push_back(std::move(*tagged));
        }
    }

    std::vector<Supply> supplies_;
    std::vector<unsigned> expected_;
    cu::DeviceBuffer<unsigned> seen_;
    std::atomic<std::size_t> next_step_ = 0;
    std::mutex mutex_;
    std::array<cu::Stream, 4> streams_{new_stream(), new_stream(), new_stream(), new_stream()};
    std::map<CUdeviceptr, CUdeviceptr> ends_;
    std::vector<Tagged> live_;
};

void check_sequences(const std::vector<Supply>& from, std::uint64_t seed, unsigned threads) {
    INFO("seed ", seed, " on ", threads, " threads");
    const auto accounts = [&] {
        must(context().synchronize());
        std::vector<std::size_t> bytes;
        for (const Supply& supply : from) {
            must(supply.allocator.trim());
            bytes.insert(bytes.end(),
                         {supply.allocator.usage().live, supply.allocator.usage().reserved});
        }
        return bytes;
    };
    const auto before = accounts();
    {
        Model model(from, 2000);
        std::vector<std::jthread> running;
        running.reserve(threads);
        for (unsigned thread = 0; thread < threads; ++thread) {
            running.emplace_back(&Model::run, &model, 100 * seed + thread, threads == 1);
        }
        running.clear();
        model.check();
    }
    CHECK(accounts() == before);
}

} // namespace

TEST_CASE("random sequences on one pool keep to the model") {
    for (std::uint64_t seed = 1; seed <= 6; ++seed) {
        const auto pool = must(cu::Allocator::pool(context()));
        check_sequences({{"pool", pool, true}, {"the same", pool, seed % 3 != 0}}, seed,
                        seed % 2 == 0 ? 4 : 1);
    }
}

TEST_CASE("random sequences over every kind of memory keep to the model") {
    check_sequences(supplies(), 7, 1);
    check_sequences(supplies(), 8, 4);
}
