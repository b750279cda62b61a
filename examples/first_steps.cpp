// Uploads some numbers, doubles them with a kernel, and downloads them.
// Usage: first_steps [GPU], where GPU is an ordinal, a PCI address, a UUID or "best".
#include "kernels.fatbin.h"

#include <ferrocu/try.hpp>

#include <cstdio>
#include <vector>

import ferrocu;
namespace cu = ferrocu;

namespace {

cu::Result<> run(const char* gpu) {
    auto device = FERROCU_TRY(cu::Device::find(gpu));
    auto context = FERROCU_TRY(cu::Context::primary(device));
    auto stream = FERROCU_TRY(cu::Stream::create(context));
    std::puts(device.description().c_str());

    auto module = FERROCU_TRY(cu::Module::load(context, kernels_fatbin));
    auto scale = FERROCU_TRY(module.kernel("scale"));

    const std::vector<float> values{1, 2, 3, 4, 5};
    auto data = FERROCU_TRY(cu::upload(stream, values));
    FERROCU_TRY(scale.launch(stream, cu::Grid::covering(data.size()), data, data.size(), 2.0F));

    const auto doubled = FERROCU_TRY(cu::download(stream, data));
    for (std::size_t i = 0; i < values.size(); ++i) {
        std::printf("2 x %g = %g\n", values[i], doubled[i]);
    }
    return {};
}

} // namespace

int main(int argc, char** argv) {
    const cu::Result<> done = run(argc > 1 ? argv[1] : "best");
    if (!done) {
        std::fprintf(stderr, "%s\n", done.error().message().c_str());
    }
    return done ? 0 : 1;
}
