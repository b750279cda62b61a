#include <ferrocu/try.hpp>

import ferrocu.driver;
import ferrocu.tracking;
import ferrocu.memory;

namespace ferrocu {

using namespace detail;

Result<PointerInfo> inspect(const void* pointer) {
    FERROCU_TRY(driver::load());
    if (pointer == nullptr) {
        return PointerInfo{};
    }
    const auto found = FERROCU_TRY(locate(reinterpret_cast<std::uintptr_t>(pointer)));
    if (found.kind == MemoryKind::pageable || found.kind == MemoryKind::pinned) {
        return PointerInfo{found.kind, std::nullopt};
    }
    return PointerInfo{found.kind, FERROCU_TRY(Device::at(found.ordinal))};
}

} // namespace ferrocu
