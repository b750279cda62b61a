#include "stand_in.hpp"
#include "words.fatbin.h"

#include "words.hpp"

namespace test {
namespace {

using namespace stand_in;

void mix(Launch /*launch*/, void** arguments) {
    const auto count = value<std::size_t>(arguments[2]);
    const auto from = elements<unsigned>(arguments[0], count);
    const auto to = elements<unsigned>(arguments[1], count);
    for (std::size_t i = 0; i < std::min(from.size(), to.size()); ++i) {
        to[i] = 3 * to[i] + from[i];
    }
}

void set_in(Launch /*launch*/, void** arguments) {
    auto to = value<Destination>(arguments[0]);
    std::ranges::fill(elements<unsigned>(&to.data, to.count), value<unsigned>(arguments[1]));
}

WordKernels load() {
    const auto module = must(cu::Module::load(context(), words_fatbin));
    const auto kernel = [&](const char* name, ferrocu_sim_kernel body,
                            const std::vector<std::size_t>& sizes) {
        define(name, body, sizes);
        return must(module.kernel(name));
    };
    const auto nothing = [](Launch, void**) {};
    // The first launch of a built-in kernel loads it too.
    const auto stream = new_stream();
    auto indices = words_of(stream, 8, 0);
    auto to = must(WordBuffer::allocate(stream, 8));
    if (installed_driver() >= CUDA_VERSION) {
        must(cu::fill_series(stream, indices, 0U));
        must(cu::gather(stream, indices, indices, to));
    }
    cu::Batch batch;
    for (std::size_t i = 0; i < to.size(); ++i) {
        must(batch.add(must(indices.slice(i, 1)), must(to.slice(i, 1))));
    }
    must(cu::copy(stream, batch));
    must(stream.synchronize());
    return {kernel("_Z3mixPKjPjm", mix, {8, 8, 8}), kernel("_Z8mix_from6SourcePjm", mix, {8, 8, 8}),
            kernel("_Z6set_in11Destinationj", set_in, {16, 4}), kernel("_Z6lingerv", nothing, {}),
            must(module.kernel("_Z5awaitPKj"))};
}

} // namespace

const WordKernels& kernels() {
    static const WordKernels loaded = load();
    return loaded;
}

WordBuffer words_of(const cu::Stream& stream, std::size_t count, unsigned value) {
    auto buffer = must(cu::make_filled(stream, count, value));
    must(stream.synchronize());
    return buffer;
}

Words downloaded(const cu::Stream& stream, cu::DeviceSpan<const unsigned> words) {
    Words values(words.size());
    must(cu::copy(stream, words, values));
    return values;
}

void fill_by_driver(CUstream stream, CUdeviceptr address, std::size_t count, unsigned value) {
    const auto guard = must(context().enter());
    must(api().memset_d32_async(address, value, count, stream));
}

bool finishes(const cu::Stream& stream) {
    return eventually([&] { return must(stream.is_done()); });
}

bool is_held_up(const cu::Stream& stream) {
    // The simulator moves on only when it is asked.
    for (int round = 0; round < 50; ++round) {
        if (must(stream.is_done())) {
            return false;
        }
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return true;
}

void Foreign::destroy() {
    if (const auto guard = context().enter(); guard && handle != nullptr) {
        cu::detail::api().stream_destroy.raw(std::exchange(handle, nullptr));
    }
}

} // namespace test
