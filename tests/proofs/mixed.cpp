#include "kernels.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <mutex>
#include <optional>
#include <random>
#include <span>
#include <thread>
#include <vector>

#include "load.hpp"

namespace load {
namespace {

using Word = std::uint32_t;
using Words = std::span<const Word>;
using Buffer = cu::DeviceBuffer<Word>;

/// A buffer whose upload may still be queued, left for another thread to read and drop.
struct Parcel {
    Buffer buffer;
    cu::Stream stream;
    Words expected;
};

struct Shared {
    cu::Context context;
    cu::Kernel scale;
    std::size_t longest;
    /// Every array is some part of this.
    std::vector<Word> known;
    std::mutex mutex{};
    std::optional<Parcel> parcel{};
};

class Worker {
public:
    Worker(Shared& shared, const cu::Stream& stream, std::uint64_t seed)
        : shared_(shared), stream_(stream), random_(seed) {}

    cu::Result<Totals> work(std::chrono::steady_clock::time_point end,
                            const std::atomic<bool>& has_failed) {
        constexpr std::array steps{&Worker::pageable, &Worker::through_pinned, &Worker::box,
                                   &Worker::batch,    &Worker::grow,           &Worker::launch,
                                   &Worker::swap,     &Worker::change_stream};
        for (const auto step : steps) {
            FERROCU_TRY((this->*step)());
        }
        totals_.steps = steps.size();
        for (; !has_failed && std::chrono::steady_clock::now() < end; ++totals_.steps) {
            FERROCU_TRY((this->*steps[below(steps.size())])());
        }
        return totals_;
    }

private:
    std::size_t below(std::size_t limit) { return random_() % limit; }

    /// From 1 to `most`, with each power of two about as likely as the next.
    std::size_t length(std::size_t most) {
        return 1 + below(std::max<std::size_t>(1, most >> below(std::bit_width(most))));
    }

    Words sample(std::size_t count) {
        return Words(shared_.known).subspan(below(shared_.known.size() - count), count);
    }

    Words sample() { return sample(length(shared_.longest)); }

    template <class Memory, class Expected>
    cu::Result<> verify(const char* step, const Memory& memory, const Expected& expected) {
        const auto found = FERROCU_TRY(cu::download(stream_, memory));
        totals_.verified_bytes += found.size_bytes();
        return require(found.size() == expected.size() &&
                           std::memcmp(found.data(), expected.data(), found.size_bytes()) == 0,
                       step, "the bytes are wrong");
    }

    cu::Result<> pageable() {
        const Words words = sample();
        return verify("pageable copy", FERROCU_TRY(cu::upload(stream_, words)), words);
    }

    /// Each link of the chain is dropped with its work still queued.
    cu::Result<> through_pinned() {
        const Words words = sample();
        auto last = FERROCU_TRY(Buffer::allocate(stream_, words.size()));
        {
            auto pinned =
                FERROCU_TRY(cu::PinnedBuffer<Word>::allocate(shared_.context, words.size()));
            std::ranges::copy(words, pinned.begin());
            auto middle =
                FERROCU_TRY(below(64) == 0 ? Buffer::allocate(shared_.context, words.size())
                                           : Buffer::allocate(stream_, words.size()));
            FERROCU_TRY(cu::copy(stream_, pinned, middle));
            FERROCU_TRY(cu::copy(stream_, middle, last));
        }
        return verify("pinned copy", last, words);
    }

    cu::Result<> box() {
        const std::size_t width = length(shared_.longest / 64);
        const std::size_t height = length(shared_.longest / 8 / width);
        const cu::Dim3 shape(width, height, 1 + below(8));
        const cu::Origin at{below(shape.x), below(shape.y), below(shape.z)};
        const cu::Dim3 extent(length(shape.x - at.x), shape.y - at.y, shape.z - at.z);
        const Words volume = sample(shape.x * shape.y * shape.z);
        std::vector<Word> expected;
        for (std::size_t z = at.z; z < shape.z; ++z) {
            for (std::size_t y = at.y; y < shape.y; ++y) {
                const Words row = volume.subspan((z * shape.y + y) * shape.x + at.x, extent.x);
                expected.insert(expected.end(), row.begin(), row.end());
            }
        }
        auto packed = FERROCU_TRY(Buffer::allocate(stream_, expected.size()));
        if (below(2) == 0) {
            FERROCU_TRY(cu::copy_box(stream_, volume, {shape, at}, packed, {extent}, extent));
        } else {
            const auto source = FERROCU_TRY(cu::upload(stream_, volume));
            FERROCU_TRY(cu::copy_box(stream_, source, {shape, at}, packed, {extent}, extent));
        }
        return verify("box", packed, expected);
    }

    /// Puts an array together from pieces, some on the host and some on the GPU.
    cu::Result<> batch() {
        const Words words = sample();
        const auto source = FERROCU_TRY(cu::upload(stream_, words));
        auto whole = FERROCU_TRY(Buffer::allocate(stream_, words.size()));
        cu::Batch pieces;
        for (std::size_t at = 0, count = 0; at < words.size(); at += count) {
            count = std::min(length(words.size() / 16 + 1), words.size() - at);
            const auto to = FERROCU_TRY(whole.slice(at, count));
            FERROCU_TRY(below(2) == 0 ? pieces.add(words.subspan(at, count), to)
                                      : pieces.add(FERROCU_TRY(source.slice(at, count)), to));
        }
        FERROCU_TRY(cu::copy(stream_, pieces));
        return verify("batch", whole, words);
    }

    cu::Result<> grow() {
        const Words words = sample();
        auto vector = FERROCU_TRY(cu::DeviceVector<Word>::allocate(stream_));
        while (vector.size() < words.size()) {
            const std::size_t count =
                std::min(1 + below(words.size() / 2 + 1), words.size() - vector.size());
            FERROCU_TRY(vector.append(words.subspan(vector.size(), count)));
        }
        if (below(4) == 0) {
            FERROCU_TRY(vector.shrink_to_fit());
        }
        return verify("growth", vector, words);
    }

    cu::Result<> launch() {
        // Few enough that each is exact as a float.
        std::vector<float> expected(length(std::min<std::size_t>(shared_.longest, 1U << 20U)));
        const std::size_t start = below(1000);
        for (std::size_t i = 0; i < expected.size(); ++i) {
            expected[i] = static_cast<float>(3 * (start + i));
        }
        auto data =
            FERROCU_TRY(cu::make_series(stream_, expected.size(), static_cast<float>(start)));
        FERROCU_TRY(shared_.scale.launch(stream_, cu::Grid::covering(data.size()), data,
                                         data.size(), 3.0F));
        return verify("launch", data, expected);
    }

    cu::Result<> swap() {
        const Words words = sample();
        auto uploaded = FERROCU_TRY(cu::upload(stream_, words));
        std::optional<Parcel> parcel({std::move(uploaded), stream_, words});
        {
            const std::scoped_lock lock(shared_.mutex);
            parcel.swap(shared_.parcel);
        }
        if (!parcel) {
            return {};
        }
        FERROCU_TRY(stream_.wait_for(parcel->stream));
        const auto taken = FERROCU_TRY(cu::upload(stream_, parcel->buffer));
        parcel->buffer = {};
        return verify("another thread's buffer", taken, parcel->expected);
    }

    /// Now and then leaves the stream behind, with work on it and on a buffer that is dropped.
    cu::Result<> change_stream() {
        FERROCU_TRY(cu::make_filled(stream_, length(shared_.longest), Word{0xdeadbeef}));
        if (below(16) == 0) {
            stream_ = FERROCU_TRY(cu::Stream::create(shared_.context));
        }
        return {};
    }

    Shared& shared_;
    cu::Stream stream_;
    std::mt19937_64 random_;
    Totals totals_;
};

} // namespace

cu::Result<Totals> run_mixed(const cu::Context& context, const Mix& mix, cu::Seconds duration) {
    const auto code = FERROCU_TRY(cu::Module::load(context, test::fatbin_image()));
    const auto scale = FERROCU_TRY(code.kernel("scale"));
    Shared shared{context, scale, mix.longest, std::vector<Word>(2 * mix.longest)};
    for (std::size_t i = 0; i < shared.known.size(); ++i) {
        shared.known[i] = static_cast<Word>(scramble(i + mix.seed));
    }
    const auto end = std::chrono::steady_clock::now() +
                     std::chrono::duration_cast<std::chrono::nanoseconds>(duration);
    std::vector<cu::Result<Totals>> results(mix.threads);
    std::atomic<bool> has_failed = false;
    {
        std::vector<std::jthread> threads;
        threads.reserve(mix.threads);
        for (unsigned i = 0; i < mix.threads; ++i) {
            threads.emplace_back([&, i] {
                results[i] = cu::Stream::create(context).and_then([&](const cu::Stream& stream) {
                    return Worker(shared, stream, mix.seed * mix.threads + i).work(end, has_failed);
                });
                if (!results[i]) {
                    has_failed = true;
                }
            });
        }
    }
    Totals sum;
    for (const auto& result : results) {
        const Totals totals = FERROCU_TRY(result);
        sum.steps += totals.steps;
        sum.verified_bytes += totals.verified_bytes;
    }
    return sum;
}

} // namespace load
