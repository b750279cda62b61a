/// One allocation from the driver or the system.
export module ferrocu.memory:raw;

import ferrocu.std;
import ferrocu.error;
import ferrocu.context;
import :pointer;

export extern "C++" namespace ferrocu::detail {

struct RawMemory {
    std::uint64_t address = 0;
    /// Frees it. If this is never released, the memory is the caller's to free.
    Release release;
};

/// Device memory from `cuMemAlloc`, managed memory, or pinned memory that every context can use.
[[nodiscard]] Result<RawMemory> allocate_raw(const std::shared_ptr<Core>& core, MemoryKind kind,
                                             std::size_t bytes);

/// Pins a range for every context, in the current one.
[[nodiscard]] Result<> pin(const void* data, std::size_t bytes, bool is_read_only = false);

} // namespace ferrocu::detail
