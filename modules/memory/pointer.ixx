export module ferrocu.memory:pointer;

import ferrocu.std;
import ferrocu.error;
import ferrocu.device;
import ferrocu.tracking.region;

export namespace ferrocu {
using ferrocu::MemoryKind; // NOLINT(misc-unused-using-decls)
} // namespace ferrocu

extern "C++" {
export namespace ferrocu {

struct PointerInfo {
    MemoryKind kind = MemoryKind::pageable;
    /// The GPU that owns device or managed memory. Host memory, pinned or not, has none.
    std::optional<Device> device;
};

/// What kind of memory a pointer is in, whoever allocated it.
[[nodiscard]] Result<PointerInfo> inspect(const void* pointer);

} // namespace ferrocu
} // extern "C++"
