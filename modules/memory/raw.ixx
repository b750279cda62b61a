/// One allocation from the driver or the system, and the host's running out of memory.
export module ferrocu.memory.raw;

export import ferrocu.tracking;

extern "C++" {
export namespace ferrocu::detail {

struct RawMemory {
    std::uint64_t address = 0;
    /// Frees it. If this is never released, the memory is the caller's to free.
    Release release;
    /// As in `Owner`.
    bool is_plain = false;
};

/// Device memory from `cuMemAlloc`, managed memory, or pinned memory that every context can use.
[[nodiscard]] Result<RawMemory> allocate_raw(const ContextRef& context, MemoryKind kind,
                                             std::size_t bytes);

[[nodiscard]] Result<HostPages> map_host_pages(std::size_t bytes);

/// Fails unless the host can keep this much more in memory. The system would kill the process.
[[nodiscard]] Result<> check_room_to_pin(std::size_t bytes);

/// Pages that are in memory, near the context's GPU.
[[nodiscard]] Result<HostPages> pages_to_pin(const ContextRecord& context, std::size_t bytes,
                                             unsigned threads);

/// From now on, a forked child gets no copy of the pinned caches' idle memory.
void keep_caches_out_of_fork();

/// The same for memory that is never used again.
void keep_out_of_fork(const Region& dropped) noexcept;

[[nodiscard]] CudaError host_out_of_memory(std::size_t bytes);

/// Runs `work`, and turns what it throws into the failure of `operation`.
[[nodiscard]] Result<> catch_as_error(std::string_view operation, FunctionRef<Result<>()> work);

[[nodiscard]] inline Region host_region(const void* data, std::size_t bytes) noexcept {
    return {reinterpret_cast<std::uintptr_t>(data), bytes};
}

/// Pins a range for every context, in the current one.
[[nodiscard]] Result<> pin(const void* data, std::size_t bytes, bool is_read_only = false);

} // namespace ferrocu::detail
} // extern "C++"
