#include <nvtx3/nvToolsExt.h>

import ferrocu.std;
import ferrocu.trace;

namespace ferrocu {

using namespace detail;

namespace {

nvtxEventAttributes_t describe(const char* name, std::optional<Color> color) noexcept {
    nvtxEventAttributes_t event{};
    event.version = NVTX_VERSION;
    event.size = sizeof event;
    event.messageType = NVTX_MESSAGE_TYPE_ASCII;
    event.message.ascii = name != nullptr ? name : "";
    if (color) {
        event.colorType = NVTX_COLOR_ARGB;
        event.color = 0xff000000U | std::uint32_t{color->red} << 16U |
                      std::uint32_t{color->green} << 8U | color->blue;
    }
    return event;
}

nvtxDomainHandle_t library_domain() noexcept {
    static auto* const domain = nvtxDomainCreateA("ferrocu");
    return domain;
}

} // namespace

detail::LibraryRange::LibraryRange(const char* name) noexcept {
    const nvtxEventAttributes_t event = describe(name, std::nullopt);
    nvtxDomainRangePushEx(library_domain(), &event);
}

detail::LibraryRange::~LibraryRange() {
    nvtxDomainRangePop(library_domain());
}

void detail::push_range(const char* name, std::optional<Color> color) noexcept {
    const nvtxEventAttributes_t event = describe(name, color);
    nvtxRangePushEx(&event);
}

void detail::pop_range() noexcept {
    nvtxRangePop();
}

void trace_mark(const char* name, std::optional<Color> color) noexcept {
    const nvtxEventAttributes_t event = describe(name, color);
    nvtxMarkEx(&event);
}

void trace_mark(const std::string& name, std::optional<Color> color) noexcept {
    trace_mark(name.c_str(), color);
}

} // namespace ferrocu
