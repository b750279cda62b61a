/// The part of a pool that one thread uses for one stream.
export module ferrocu.memory.shard;

export import ferrocu.memory.impl;
export import ferrocu.memory.heap;

extern "C++" {
export namespace ferrocu::detail {

/// Free memory that its home stream can use at once: the last user is earlier on that stream, or
/// finished. So allocating and freeing need no driver call, and only the shard's lock. Another
/// thread takes that only to drop one of these blocks, or when it is out of memory.
class alignas(128) Shard final : public Owner {
public:
    explicit Shard(AllocatorImpl& pool);
    ~Shard() override;

    /// Sets its home stream, which may be none. It must be empty.
    void assign(std::shared_ptr<Timeline> timeline);

    /// A block of exactly `size`, or null if it has none or now serves another stream.
    [[nodiscard]] inline Block* take(const Timeline* timeline, std::size_t size);
    void release(Block& block) noexcept override;
    void dropped(Block& block) noexcept override { counters_.forget_site(block); }

    void add(Range range);

    enum class Polling { always, for_a_batch };

    /// Frees the dropped blocks that other streams have finished with. Polling the driver costs
    /// microseconds, which is worth spreading over many blocks while memory can still be had.
    void reuse_finished(Polling polling = Polling::always);

    /// Empties the bins into the heaps, where neighbours merge.
    void flush();

    /// Gives up one free range of `size` to `most` bytes, if no stream is using it.
    [[nodiscard]] std::optional<Range> offer(std::size_t size, std::size_t most);

    /// Gives up all the free memory that no stream is using.
    [[nodiscard]] std::vector<Range> take_unused();

    /// What must be passed before all its dropped blocks are unused.
    [[nodiscard]] std::vector<Fence> fences();

    /// Drops its reference to the pool, now or with the last live block.
    void close();

    /// Undoes `close`.
    void open(std::shared_ptr<AllocatorImpl> pool);

    struct Stats {
        std::size_t in_use;
        std::size_t cached;
        std::int64_t unreported;
    };
    [[nodiscard]] Stats stats();
    [[nodiscard]] std::size_t free_below(std::uint64_t address);

private:
    /// Blocks above this go straight back to the heap.
    static constexpr std::size_t largest_binned = 4 * mib;

    /// Smaller blocks are most of the blocks but few of the bytes. Scattered among the large ones,
    /// they would keep those from merging, so they have a heap of their own.
    static constexpr std::size_t least_large = 128 * kib;

    /// A free list of one size class. Its blocks are not merged, so reusing one is quick.
    struct Bin {
        Block* top = nullptr;
        std::size_t bytes = 0;
    };

    [[nodiscard]] Heap& heap_for(std::size_t size) noexcept {
        return size < least_large ? small_ : large_;
    }
    [[nodiscard]] Block* carve(std::size_t size);
    void release_slowly(Block& block, bool was_exposed) noexcept;
    void reuse_presumed();
    [[nodiscard]] std::vector<Fence> exposed_streams() const;
    void report() noexcept;
    inline void count(std::int64_t bytes) noexcept;
    void store(Block& block) noexcept;
    [[nodiscard]] bool has_batch();
    [[nodiscard]] std::vector<Fence> pending_fences();

    SpinLock lock_;
    bool closed_ = false;
    const bool is_pinned_;
    std::size_t live_ = 0;
    std::size_t owned_ = 0;
    std::int64_t unreported_ = 0;
    std::size_t most_unreported_;
    std::size_t most_binned_;
    Point last_drop_ = 0;
    UsageCounters& counters_;
    std::shared_ptr<AllocatorImpl> pool_;
    /// Dropped blocks that other streams may still be using.
    Block* pending_ = nullptr;
    /// Dropped pinned blocks whose address was handed out. The user's own copies may still be using
    /// them, on any stream whose handle was.
    Block* presumed_ = nullptr;
    /// Those of them that wait for one shared set of marks, which the pool's lock guards.
    Block* marked_ = nullptr;
    std::vector<Fence> marks_;
    std::array<Bin, size_class(largest_binned) + 1> bins_{};
    /// It gets its memory from `large_`, and only `large_` gets memory from the pool.
    Heap small_;
    Heap large_;
};

[[gnu::always_inline]] inline void Shard::count(std::int64_t bytes) noexcept {
    live_ += static_cast<std::size_t>(bytes);
    unreported_ += bytes;
    // Out of range on either side, in one comparison.
    if (static_cast<std::size_t>(unreported_) + most_unreported_ > 2 * most_unreported_)
        [[unlikely]] {
        report();
    }
}

[[gnu::always_inline]] inline Block* Shard::take(const Timeline* timeline, std::size_t size) {
    Bin* bin = size <= largest_binned ? &bins_[size_class(size)] : nullptr;
    const std::scoped_lock lock(lock_);
    if (home.get() != timeline) [[unlikely]] {
        return nullptr;
    }
    Block* block = bin != nullptr ? bin->top : nullptr;
    if (block != nullptr) [[likely]] {
        bin->top = block->next;
        bin->bytes -= size;
    } else if (block = carve(size); block == nullptr) {
        return nullptr;
    }
    block->owner = this;
    count(static_cast<std::int64_t>(size));
    counters_.raise_peak(counters_.live.load(std::memory_order_relaxed) + unreported_);
    return block;
}

} // namespace ferrocu::detail
} // extern "C++"
