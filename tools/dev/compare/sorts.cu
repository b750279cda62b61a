// A loop of small sorts, with Thrust's own temporaries and with ferrocu's. docs/performance.md says
// how to build it.
#include <ferrocu/ferrocu.hpp>
#include <ferrocu/thrust.hpp>

#include <thrust/sort.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <functional>
#include <vector>

namespace cu = ferrocu;

namespace {

constexpr int sorts = 200;
constexpr std::size_t runs = 15;

cu::Result<> race(const cu::Stream& stream, std::size_t count) {
    auto keys = FERROCU_TRY(cu::DeviceBuffer<int>::allocate(stream, count * sorts));
    const std::array<std::function<void(int*)>, 3> ways{
        [&](int* at) { thrust::sort(cu::thrust_policy(stream), at, at + count); },
        [&](int* at) { thrust::sort(thrust::cuda::par.on(stream.native()), at, at + count); },
        [&](int* at) {
            thrust::sort(thrust::cuda::par_nosync.on(stream.native()), at, at + count);
        }};
    std::array<std::vector<double>, ways.size()> micros;
    // The first run of each is a warm-up.
    for (std::size_t run = 0; run <= runs; ++run) {
        for (std::size_t way = 0; way < ways.size(); ++way) {
            FERROCU_TRY(cu::fill_random(stream, keys, 0, 1 << 30, run));
            FERROCU_TRY(stream.synchronize());
            const auto start = std::chrono::steady_clock::now();
            for (int i = 0; i < sorts; ++i) {
                ways[way](keys.as_ptr() + i * count);
            }
            FERROCU_TRY(stream.synchronize());
            const std::chrono::duration<double, std::micro> taken =
                std::chrono::steady_clock::now() - start;
            if (run != 0) {
                micros[way].push_back(taken.count() / sorts);
            }
            const auto last =
                FERROCU_TRY(cu::download(stream, FERROCU_TRY(keys.slice(keys.size() - count))));
            if (!std::is_sorted(last.begin(), last.end())) {
                return cu::fail(cu::ErrorKind::other, "sort", "the keys are out of order");
            }
        }
    }
    for (auto& each : micros) {
        std::sort(each.begin(), each.end());
    }
    const double ours = micros[0][runs / 2];
    std::printf("%8zu keys: ferrocu %.1f us, par %.1f us (%.2fx), par_nosync %.1f us (%.2fx)\n",
                count, ours, micros[1][runs / 2], micros[1][runs / 2] / ours, micros[2][runs / 2],
                micros[2][runs / 2] / ours);
    return {};
}

cu::Result<> run() {
    const auto context = FERROCU_TRY(cu::Context::primary(FERROCU_TRY(cu::Device::best())));
    const auto stream = FERROCU_TRY(cu::Stream::create(context));
    const auto entered = FERROCU_TRY(context.enter());
    for (const std::size_t count : {1'000, 10'000, 100'000, 1'000'000}) {
        FERROCU_TRY(race(stream, count));
    }
    return {};
}

} // namespace

int main() {
    const cu::Result<> done = run();
    if (!done) {
        std::fprintf(stderr, "%s\n", done.error().message().c_str());
    }
    return done ? 0 : 1;
}
