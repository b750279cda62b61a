// A whole small program, from the device to the result.
#include "launching.hpp"

namespace {

test::Image scale_fatbin;

// clang-format off
cu::Result<cu::HostArray<float>> doubled(std::span<const float> values) {
    auto device  = FERROCU_TRY(cu::Device::best());
    auto context = FERROCU_TRY(cu::Context::primary(device));
    auto stream  = FERROCU_TRY(cu::Stream::create(context));
    auto data    = FERROCU_TRY(cu::upload(stream, values));
    auto module  = FERROCU_TRY(cu::Module::load(context, scale_fatbin));
    auto scale   = FERROCU_TRY(module.kernel("scale"));
    FERROCU_TRY(scale.launch(stream, cu::Grid::covering(data.size()), data, data.size(), 2.0F));
    return cu::download(stream, data);
}
// clang-format on

} // namespace

TEST_CASE("upload, launch and download, also of nothing") {
    scale_fatbin = test::fatbin_image();
    const auto result = test::must(doubled(test::Floats{1, -2.5F, 1e30F}));
    CHECK(test::Floats(result.begin(), result.end()) == test::Floats{2, -5, 2e30F});
    CHECK(test::must(doubled({})).empty());
}
