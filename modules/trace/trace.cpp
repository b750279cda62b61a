module;

#include <nvtx3/nvToolsExt.h>

module ferrocu.trace;

import ferrocu.std;

namespace ferrocu {
namespace {

nvtxEventAttributes_t describe(gsl::czstring name, std::optional<Colour> colour) noexcept {
    nvtxEventAttributes_t event{};
    event.version = NVTX_VERSION;
    event.size = sizeof event;
    event.messageType = NVTX_MESSAGE_TYPE_ASCII;
    event.message.ascii = name != nullptr ? name : "";
    if (colour) {
        event.colorType = NVTX_COLOR_ARGB;
        event.color = 0xff000000U | std::uint32_t{colour->red} << 16U |
                      std::uint32_t{colour->green} << 8U | colour->blue;
    }
    return event;
}

} // namespace

void detail::push_range(gsl::czstring name, std::optional<Colour> colour) noexcept {
    const nvtxEventAttributes_t event = describe(name, colour);
    nvtxRangePushEx(&event);
}

void detail::pop_range() noexcept {
    nvtxRangePop();
}

void trace_mark(gsl::czstring name, std::optional<Colour> colour) noexcept {
    const nvtxEventAttributes_t event = describe(name, colour);
    nvtxMarkEx(&event);
}

void trace_mark(const std::string& name, std::optional<Colour> colour) noexcept {
    trace_mark(name.c_str(), colour);
}

} // namespace ferrocu
