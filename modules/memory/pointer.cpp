module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.memory;

import ferrocu.std;
import ferrocu.error;
import ferrocu.driver;
import ferrocu.device;

extern "C++" namespace ferrocu {

Result<detail::Location> detail::locate(std::uint64_t address) {
    unsigned type = 0;
    unsigned managed = 0;
    CUdeviceptr start = 0;
    std::size_t size = 0;
    Location found;
    std::array attributes{
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_CONTEXT,          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    std::array<void*, attributes.size()> values{&type, &managed,       &start,
                                                &size, &found.context, &found.ordinal};
    // The plural form, because the singular one fails on ordinary memory.
    FERROCU_TRY(
        api().pointer_get_attributes(attributes.size(), attributes.data(), values.data(), address));
    if (type != 0) {
        found.kind = managed != 0                 ? MemoryKind::managed
                     : type == CU_MEMORYTYPE_HOST ? MemoryKind::pinned
                                                  : MemoryKind::device;
        found.room = address - start < size ? start + size - address : 0;
    }
    return found;
}

const char* detail::name_of(MemoryKind kind) noexcept {
    constexpr std::array names{"pageable", "pinned", "device", "managed"};
    return names[static_cast<std::size_t>(kind)];
}

Result<PointerInfo> inspect(const void* pointer) {
    FERROCU_TRY(driver::load());
    if (pointer == nullptr) {
        return PointerInfo{};
    }
    const auto found = FERROCU_TRY(detail::locate(reinterpret_cast<std::uintptr_t>(pointer)));
    if (found.kind == MemoryKind::pageable || found.kind == MemoryKind::pinned) {
        return PointerInfo{found.kind, std::nullopt};
    }
    return PointerInfo{found.kind, FERROCU_TRY(Device::at(found.ordinal))};
}

} // namespace ferrocu
