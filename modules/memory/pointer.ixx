module;

#include <cuda.h>

export module ferrocu.memory:pointer;

import ferrocu.std;
import ferrocu.error;
import ferrocu.device;

export extern "C++" namespace ferrocu {

enum class MemoryKind : std::uint8_t {
    pageable, ///< Ordinary host memory, or any address that CUDA does not know.
    pinned,   ///< Host memory that the GPU can reach.
    device,
    managed, ///< Moves between host and GPU as either touches it.
};

struct PointerInfo {
    MemoryKind kind = MemoryKind::pageable;
    /// The GPU that owns device or managed memory. Host memory, pinned or not, has none.
    std::optional<Device> device;
};

/// What kind of memory a pointer is in, whoever allocated it.
[[nodiscard]] Result<PointerInfo> inspect(const void* pointer);

} // namespace ferrocu

export extern "C++" namespace ferrocu::detail {

struct Location {
    MemoryKind kind = MemoryKind::pageable;
    /// The bytes from the address to the end of its allocation, registration or reservation.
    std::size_t room = 0;
    /// Null for memory that belongs to no context.
    CUcontext context = nullptr;
    int ordinal = -1;
};

[[nodiscard]] Result<Location> locate(std::uint64_t address);

/// "device", "pinned" and so on.
[[nodiscard]] const char* name_of(MemoryKind kind) noexcept;

} // namespace ferrocu::detail
