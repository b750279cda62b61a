/// Making each kind of allocator.
export module ferrocu.memory.allocators;

export import ferrocu.memory.raw;
export import ferrocu.memory.impl;

extern "C++" {
export namespace ferrocu::detail {

using RawAllocator = std::function<Result<RawMemory>(std::size_t bytes)>;

/// Makes one allocation for each buffer, and frees it once the streams that used it have passed.
[[nodiscard]] std::shared_ptr<AllocatorImpl>
make_direct_allocator(const ContextRef& context, MemoryKind kind,
                      std::shared_ptr<UsageCounters> counters, RawAllocator allocator);

/// A stream-ordered pool of device or pinned memory. It obtains nothing until it is used.
[[nodiscard]] std::shared_ptr<AllocatorImpl> make_pool(const ContextRef& context, MemoryKind kind,
                                                       std::shared_ptr<UsageCounters> counters);

/// Allocates from a new pool of the driver's.
[[nodiscard]] Result<std::shared_ptr<AllocatorImpl>> make_driver_pool(const ContextRef& context);

} // namespace ferrocu::detail
} // extern "C++"
