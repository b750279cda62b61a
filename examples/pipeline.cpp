// Works through an array in chunks, so that one chunk's upload, another's kernel and a third's
// download run at the same time. The data is in plain vectors, and nothing is pinned: the library
// shares the input and owns each output while it is filled, so one thread can queue everything.
#include "kernels.fatbin.h"

#include <ferrocu/try.hpp>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <numeric>
#include <vector>

import ferrocu;
namespace cu = ferrocu;

namespace {

using Floats = std::vector<float>;

constexpr std::size_t total = 5'000'000;
constexpr std::size_t chunk = std::size_t{1} << 19;
constexpr std::size_t stages = 3;

cu::Result<cu::PendingCopy<Floats>> queue_chunk(const cu::Stream& stream, const cu::Kernel& scale,
                                                const cu::SharedSpan<float>& input, Floats output) {
    auto data = FERROCU_TRY(cu::upload_async(stream, input));
    FERROCU_TRY(scale.launch(stream, cu::Grid::covering(data.size()), data, data.size(), 2.0F));
    output.resize(data.size());
    // `data` is dropped with its work still queued. The stream's next chunk reuses its memory.
    return cu::copy_async(stream, data, std::move(output));
}

cu::Result<> run() {
    auto context = FERROCU_TRY(cu::Context::primary(FERROCU_TRY(cu::Device::best())));
    auto scale =
        FERROCU_TRY(FERROCU_TRY(cu::Module::load(context, kernels_fatbin)).kernel("scale"));
    std::vector<cu::Stream> streams;
    while (streams.size() < stages) {
        streams.push_back(FERROCU_TRY(cu::Stream::create(context)));
    }

    const auto values = std::make_shared<Floats>(total);
    std::iota(values->begin(), values->end(), 1.0F);
    const cu::SharedSpan<float> input(values);

    // Two chunks for each stream are under way, while this thread adds up the oldest.
    const std::size_t chunks = (total + chunk - 1) / chunk;
    std::vector<cu::PendingCopy<Floats>> results(2 * stages);
    double sum = 0;
    for (std::size_t i = 0; i < chunks + results.size(); ++i) {
        auto& result = results[i % results.size()];
        Floats output;
        if (i >= results.size()) {
            output = FERROCU_TRY(result.get());
            sum = std::accumulate(output.begin(), output.end(), sum);
        }
        if (i < chunks) {
            const auto part =
                FERROCU_TRY(input.slice(i * chunk, std::min(chunk, total - i * chunk)));
            // A vector that is used again has its pages already, and fills several times as fast.
            result = FERROCU_TRY(queue_chunk(streams[i % stages], scale, part, std::move(output)));
        }
    }

    std::printf("%zu chunks on %zu streams\n", chunks, stages);
    std::printf("the sum is %.0f\n", sum);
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
