#include "kernels.hpp"

#include "kernels.cubin.h"
#include "kernels.fatbin.h"
#include "kernels.ptx.h"

#include "stand_in.hpp"

#include <algorithm>

namespace test {
namespace {

using namespace stand_in;

void scale(Launch launch, void** arguments) {
    const std::size_t threads = std::size_t{launch->grid[0]} * launch->block[0];
    for (float& each :
         elements<float>(arguments[0], std::min(threads, value<std::size_t>(arguments[1])))) {
        each *= value<float>(arguments[2]);
    }
}

void sum_arguments(Launch /*launch*/, void** arguments) {
    const auto mixed = value<Mixed>(arguments[2]);
    const double from =
        value<CUdeviceptr>(arguments[1]) != 0 ? elements<double>(arguments[1], 1)[0] : 0;
    elements<double>(arguments[3], 1)[0] = from + value<char>(arguments[0]) + mixed.small +
                                           mixed.large + mixed.middle[2] +
                                           value<short>(arguments[4]);
}

void report_shape(Launch launch, void** arguments) {
    const auto to = elements<unsigned>(arguments[0], 6);
    std::ranges::copy(launch->block, std::ranges::copy(launch->grid, to.begin()).out);
}

void reverse(Launch launch, void** arguments) {
    const unsigned count = std::min(launch->shared_bytes, value<unsigned>(arguments[1]));
    std::ranges::reverse(elements<unsigned char>(arguments[0], count));
}

void mark_sms(Launch launch, void** arguments) {
    for (const unsigned sm : std::span(launch->sms, launch->sm_count)) {
        std::ranges::fill(elements<unsigned char>(arguments[0], 1, sm), 1);
    }
}

void poke(Launch /*launch*/, void** arguments) {
    std::ranges::fill(elements<unsigned char>(arguments[0], 1, value<std::size_t>(arguments[1])),
                      1);
}

Image with_stand_ins(Image image) {
    define("nothing", [](Launch, void**) {}, {});
    stand_in_as_scale("scale");
    define("sum_arguments", sum_arguments, {1, 8, sizeof(Mixed), 8, 2});
    define("report_shape", report_shape, {8});
    define("reverse", reverse, {8, 4});
    define("mark_sms", mark_sms, {8});
    define("poke", poke, {8, 8});
    return image;
}

} // namespace

Image fatbin_image() {
    return with_stand_ins(kernels_fatbin);
}

Image ptx_image() {
    const Image text(kernels_ptx);
    return with_stand_ins(text.first(text.size() - (text.back() == 0 ? 1 : 0)));
}

Image cubin_image() {
    return with_stand_ins(kernels_cubin);
}

void stand_in_as_scale(const char* name) {
    define(name, scale, {8, 8, 4});
}

} // namespace test
