export module ferrocu.memory:allocator;

import ferrocu.std;
import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.context;

extern "C++" {
export namespace ferrocu::detail {
class AllocatorImpl;
struct AllocatorAccess;
} // namespace ferrocu::detail

export namespace ferrocu {

/// An allocator's accounts, in bytes. A pool counts whole blocks, which are a little larger than
/// what was asked for.
struct MemoryUsage {
    /// In buffers.
    std::size_t live = 0;
    /// The most that was live at once. With several threads or streams in a pool, it may be off by
    /// 256 KiB for each, or by 1/64 if that is more.
    std::size_t peak = 0;
    /// Held, but in no buffer: kept for reuse, or waiting for the GPU to finish with it.
    std::size_t cached = 0;
    /// Live and cached together.
    std::size_t reserved = 0;
};

/// One live buffer, and the line that made it.
struct Allocation {
    const void* address = nullptr;
    std::size_t bytes = 0;
    std::source_location site;
};

/// Your own supply of device memory, for `Allocator::custom`. Both calls come with the context
/// current, on any thread, and never in a host callback. What `allocate` throws becomes an error.
class MemoryResource {
public:
    MemoryResource() = default;
    MemoryResource(const MemoryResource&) = delete;
    MemoryResource& operator=(const MemoryResource&) = delete;
    virtual ~MemoryResource() = default;

    /// Device memory that any stream can use at once, aligned to 256. `bytes` is never 0.
    [[nodiscard]] virtual Result<void*> allocate(std::size_t bytes) = 0;

    /// Takes memory back, once the GPU has finished with it.
    virtual void deallocate(void* pointer, std::size_t bytes) noexcept = 0;
};

/// Where buffers get their memory. Copies share it, any thread may use it, and its buffers keep it
/// alive.
class Allocator {
public:
    /// The context's own: a pool of device memory, a cache of pinned memory, or managed memory.
    [[nodiscard]] static Result<Allocator> standard(const Context& context,
                                                    MemoryKind kind = MemoryKind::device);

    /// The context's source of plain device memory: one `cuMemAlloc` for each buffer.
    [[nodiscard]] static Result<Allocator> plain(const Context& context);

    /// A new stream-ordered pool, with accounts and a limit of its own.
    [[nodiscard]] static Result<Allocator> pool(const Context& context);

    /// A new pool of the driver's (`cuMemAllocFromPoolAsync`). Its buffers need a stream.
    [[nodiscard]] static Result<Allocator> driver_pool(const Context& context);

    [[nodiscard]] static Result<Allocator> custom(const Context& context,
                                                  std::shared_ptr<MemoryResource> resource);

    Allocator(const Allocator&) = default;
    Allocator& operator=(const Allocator&) = default;
    ~Allocator() = default;

    [[nodiscard]] MemoryKind kind() const noexcept;
    [[nodiscard]] MemoryUsage usage() const;

    /// Starts the peak again from what is live now.
    void reset_peak() const;

    /// Caps the reserved bytes from now on; a pool rounds the cap up to 2 MiB. No value lifts it.
    void set_limit(std::optional<std::size_t> bytes) const noexcept;

    /// Bounds the cached bytes: what is dropped beyond this goes back to the driver once the GPU
    /// has finished with it. No value lifts the bound. It starts as `FERROCU_CACHE_LIMIT` for
    /// device memory, and as 1 GiB for pinned.
    [[nodiscard]] Result<> set_cache_limit(std::optional<std::size_t> bytes) const;

    /// Gives back to the driver the cached memory that the GPU has finished with. It does not wait.
    [[nodiscard]] Result<> trim() const;

    /// Whether to note the source line of each buffer that is made from now on.
    void track_sites(bool on) const noexcept;

    /// The live buffers that were made while sites were tracked: a leak report.
    [[nodiscard]] std::vector<Allocation> live_allocations() const;

    bool operator==(const Allocator& other) const noexcept { return impl_ == other.impl_; }

private:
    friend struct detail::AllocatorAccess;

    explicit Allocator(const std::shared_ptr<detail::AllocatorImpl>& impl);

    /// Counts only `Allocator`s: the last one closes it.
    std::shared_ptr<detail::AllocatorImpl> impl_;
};

} // namespace ferrocu
} // extern "C++"
