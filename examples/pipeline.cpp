// Works through an array in chunks, so that one chunk's upload, another's kernel and a third's
// download run at the same time. Copies of pinned memory only queue work, and each stream keeps its
// own chunks in order, so the host queues everything and waits once.
#include "kernels.hpp"

#include <ferrocu/try.hpp>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <vector>

import ferrocu;
namespace cu = ferrocu;

namespace {

constexpr std::size_t total = 5'000'000;
constexpr std::size_t chunk = std::size_t{1} << 19;
constexpr std::size_t stages = 3;

cu::Result<> queue_chunk(const cu::Stream& stream, const cu::Kernel& scale,
                         cu::PinnedSpan<const float> input, cu::PinnedSpan<float> output) {
    auto data = FERROCU_TRY(cu::upload(stream, input));
    FERROCU_TRY(scale.launch(stream, cu::Grid::covering(data.size()), data, data.size(), 2.0F));
    // `data` is dropped with its work still queued. The stream's next chunk reuses its memory.
    return cu::copy(stream, data, output);
}

cu::Result<> run() {
    auto context = FERROCU_TRY(cu::Context::primary(FERROCU_TRY(cu::Device::best())));
    auto scale =
        FERROCU_TRY(FERROCU_TRY(cu::Module::load(context, kernel_image())).kernel("scale"));
    std::vector<cu::Stream> streams;
    while (streams.size() < stages) {
        streams.push_back(FERROCU_TRY(cu::Stream::create(context)));
    }

    auto input = FERROCU_TRY(cu::PinnedBuffer<float>::allocate(context, total));
    auto output = FERROCU_TRY(cu::PinnedBuffer<float>::allocate(context, total));
    std::iota(input.begin(), input.end(), 1.0F);

    std::size_t chunks = 0;
    for (std::size_t first = 0; first < total; first += chunk) {
        const std::size_t count = std::min(chunk, total - first);
        FERROCU_TRY(queue_chunk(streams[chunks++ % stages], scale,
                                FERROCU_TRY(input.slice(first, count)),
                                FERROCU_TRY(output.slice(first, count))));
    }
    FERROCU_TRY(context.synchronize());

    std::printf("%zu chunks on %zu streams\n", chunks, stages);
    std::printf("the sum is %.0f\n", std::accumulate(output.begin(), output.end(), 0.0));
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
