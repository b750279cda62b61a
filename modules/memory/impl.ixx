module;

#include <cstdint>

/// What every kind of allocator has in common.
export module ferrocu.memory.impl;

export import ferrocu.tracking.caches;
export import ferrocu.context.detail;
export import ferrocu.stream;
export import ferrocu.memory;

extern "C++" {
export namespace ferrocu::detail {

/// The error for that, which needs no host memory itself if there is none at all.
[[nodiscard]] CudaError host_heap_exhausted() noexcept;

/// Runs `work`, and gives an error if there was no host memory for the library's own records.
template <class Work>
[[nodiscard]] auto guard_host_heap(const Work& work) -> decltype(work()) {
    try {
        return work();
    } catch (const std::bad_alloc&) {
        return fail(host_heap_exhausted());
    }
}

/// What a new allocator of that kind may cache. Errors: `invalid_setting`.
[[nodiscard]] Result<std::size_t> default_cache_limit(MemoryKind kind);

/// Whether `FERROCU_GUARDS` asks for the pools' device buffers to be annotated, with a gap after
/// each. Errors: `invalid_setting`.
[[nodiscard]] Result<bool> has_guards();

/// Says that the block's first `bytes` are all that may be used, until `end_annotation`.
void annotate(Block& block, std::size_t bytes);
void end_annotation(const Block& block) noexcept;

/// The bytes of dropped pinned blocks that wait in any pool for the GPU.
extern std::atomic<std::size_t> dropped_pooled_pinned;

/// Whether so much dropped pinned memory waits for the GPU that no more may be made.
[[nodiscard]] bool has_too_much_dropped() noexcept;

/// Waits for the GPU if that is so. The caller holds no pool's lock.
void limit_dropped_host_memory();

/// Bytes that count as reserved until this is dropped, unless they are kept.
class Charge {
public:
    Charge(std::atomic<std::size_t>& reserved, std::size_t bytes) noexcept
        : reserved_(&reserved), bytes_(bytes) {}
    Charge(Charge&& other) noexcept
        : reserved_(other.reserved_), bytes_(std::exchange(other.bytes_, 0)) {}
    Charge& operator=(Charge&&) = delete;
    ~Charge() { *reserved_ -= bytes_; }

    void keep() noexcept { bytes_ = 0; }

private:
    std::atomic<std::size_t>* reserved_;
    std::size_t bytes_;
};

/// How many bytes an allocator has in each state, and where its buffers were made.
struct UsageCounters {
    /// A bad setting is reported when a pool first needs memory.
    explicit UsageCounters(MemoryKind kind = MemoryKind::device)
        : cache_limit(default_cache_limit(kind).value_or(SIZE_MAX)) {}

    /// Signed, because a pool's threads report late and in any order.
    std::atomic<std::int64_t> live = 0;
    std::atomic<std::int64_t> peak = 0;
    std::atomic<std::size_t> reserved = 0;
    std::atomic<std::size_t> limit = SIZE_MAX;
    std::atomic<std::size_t> cache_limit;
    /// What was left in the cache by a trim that could not bring it within the limit.
    std::atomic<std::size_t> untrimmable = 0;

    std::atomic<bool> keeps_sites = false;
    std::mutex sites_mutex;
    std::map<const Block*, Allocation> sites;

    void raise_peak(std::int64_t bytes) noexcept {
        std::int64_t known = peak.load(std::memory_order_relaxed);
        while (known < bytes && !peak.compare_exchange_weak(known, bytes)) {
        }
    }

    /// As far as the live bytes have been reported.
    [[nodiscard]] std::size_t cached() const noexcept {
        return static_cast<std::size_t>(
            std::max<std::int64_t>(0, static_cast<std::int64_t>(reserved) - live));
    }

    /// Whether it is over the limit, and a trim is likely to gain something.
    [[nodiscard]] bool is_over_cache_limit() noexcept;

    /// Counts `bytes` as reserved, unless that would pass the limit rounded up to `granule`.
    [[nodiscard]] Result<Charge> reserve(std::size_t bytes, std::size_t granule = 1);

    void keep_site(Block& block, std::size_t bytes, const std::source_location& site);
    void forget_site(const Block& block) noexcept;
};

/// What an `Allocator` points to.
class AllocatorImpl : public MemoryCache, public std::enable_shared_from_this<AllocatorImpl> {
public:
    AllocatorImpl(ContextRef root, MemoryKind memory, std::shared_ptr<UsageCounters> usage)
        : MemoryCache(std::move(root), memory), counters(std::move(usage)) {}

    /// One try. `bytes` is not 0, and the stream may be null.
    [[nodiscard]] virtual Result<Block*> allocate(const Stream* stream, std::size_t bytes) = 0;

    /// Gives back what it caches beyond its limit, now or once the GPU is done with that.
    [[nodiscard]] virtual Result<> apply_cache_limit() { return {}; }

    /// The same for a drop, which may come anywhere.
    virtual void cache_overflowed() noexcept {}

    /// Called for each `Allocator` that is made from this, copies aside, and when that is gone.
    /// Live blocks keep this after the last.
    virtual void open() {}
    virtual void close() {}

    /// The live bytes that have not been added to the counters yet.
    [[nodiscard]] virtual std::int64_t unreported_bytes() { return 0; }

    [[nodiscard]] virtual std::size_t reserved_bytes() { return counters->reserved; }

    [[nodiscard]] std::int64_t live_bytes() {
        return std::max<std::int64_t>(0, counters->live + unreported_bytes());
    }

    /// Fails unless the stream is null or in this allocator's context.
    [[nodiscard]] Result<> check_stream(const Stream* stream) const;

    const std::shared_ptr<UsageCounters> counters;
    /// Set for a pool, and never reused. Threads find their shards by it.
    std::uint64_t pool_number = 0;
    /// Set for a pool of device memory, unless `has_guards` says no.
    bool is_guarded = false;
    /// It is among the `LiveObjects`.
    std::atomic<bool> is_listed = false;
};

/// Allocates; if memory has run out, releases what it can, waits if it must, and tries again.
[[nodiscard]] Result<Block*> allocate(AllocatorImpl& allocator, const Stream* stream,
                                      std::size_t count, std::size_t element_size,
                                      const std::source_location& site);

/// If the block's earlier buffer may have been used on a borrowed stream after its last mark, marks
/// the stream now, since nothing else may be able to when another stream needs that.
void mark_inherited(const Stream& stream, const Block& block) noexcept;

/// Runs `attempt`, making room on the allocator's GPU between tries if it runs out of memory. The
/// error gives the size that was asked for, and the allocator's usage.
[[nodiscard]] Result<> retry_when_full(AllocatorImpl& allocator, std::size_t bytes,
                                       FunctionRef<Result<>()> attempt);

/// Waits until the earlier buffer that had the block's memory is done with it, for a user that
/// cannot wait in stream order.
[[nodiscard]] Result<> wait_for_inherited(const Block& block);

/// Covers the work now queued on the stream, for a buffer that is about to be dropped.
[[nodiscard]] Result<> record_last_use(const Stream& stream, const Region& buffer);

/// The part of one of the library's buffers that is all of this untracked region, if its address
/// was handed out. Otherwise the block is null.
[[nodiscard]] Region own_region_at(const Region& untracked);

struct SharedBytes {
    Region region;
    /// Keeps the memory. It points to null if the bytes were in a buffer already.
    std::shared_ptr<DeviceBuffer<std::byte>> buffer;
};

/// As `DeviceBuffer::adopt`, but the bytes may also lie within one buffer, or be none.
[[nodiscard]] Result<SharedBytes> share_memory(const Stream& stream, void* pointer,
                                               std::size_t bytes, std::function<void()> free);

[[nodiscard]] bool is_pooled(const Block& block) noexcept;

/// The least that a pool's block can be cut to and still hold `bytes`.
[[nodiscard]] std::size_t pooled_cut_for(const Block& block, std::size_t bytes) noexcept;

/// Gives the pool back its block from `size` on. No stream may be using that.
void cut_pooled(Block& block, std::size_t size);

struct AllocatorAccess {
    /// The allocator in one of the context's memory slots.
    [[nodiscard]] static const Allocator& in_slot(const Context& context, Slot slot);

    [[nodiscard]] static AllocatorImpl& impl(const Allocator& allocator) noexcept {
        return *allocator.impl_;
    }
};

/// The allocator of a context's buffers: with a stream, or with none.
[[nodiscard]] constexpr Slot slot_for(MemoryKind kind, bool has_stream) noexcept {
    return kind == MemoryKind::pinned    ? Slot::pinned_memory
           : kind == MemoryKind::managed ? Slot::managed_memory
           : has_stream                  ? Slot::pooled_memory
                                         : Slot::plain_memory;
}

[[nodiscard]] inline AllocatorImpl& impl_in(const Context& context, Slot slot) {
    return AllocatorAccess::impl(AllocatorAccess::in_slot(context, slot));
}

/// Fails unless the allocator gives that kind of memory.
[[nodiscard]] Result<AllocatorImpl*> impl_of(const Allocator& allocator, MemoryKind kind);

} // namespace ferrocu::detail
} // extern "C++"
