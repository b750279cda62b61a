/// The part of a pool that one thread uses for one stream.
export module ferrocu.memory.shard;

export import ferrocu.memory.impl;
export import ferrocu.memory.heap;

extern "C++" {
export namespace ferrocu::detail {

/// Free memory that its home stream can use at once: the last user is earlier on that stream, or
/// finished. So allocating and freeing need no driver call, and only the shard's lock. Another
/// thread takes that only to drop one of these blocks, or when it is out of memory. It is a spin
/// lock, so nothing under it may call the driver, or drop a timeline, which would.
///
/// All but `take`, `release`, `cut` and `stats` need the pool's lock.
class alignas(128) Shard final : public Owner {
public:
    explicit Shard(AllocatorImpl& pool);
    ~Shard() override;

    /// Sets its home stream, which may be none. It must be empty.
    void assign(std::shared_ptr<Timeline> timeline);

    /// Whether it has no live block, and nothing but shards keeps its home stream's timeline.
    [[nodiscard]] bool is_abandoned();

    /// A block of exactly `size`, or null if it has none or now serves another stream.
    [[nodiscard]] inline Block* take(const Timeline* timeline, std::size_t size);
    void release(Block& block) noexcept override;
    void dropped(Block& block) noexcept override;

    /// The least that a block of `from` bytes can be cut to, and still have `size`.
    [[nodiscard]] static std::size_t least_cut(std::size_t from, std::size_t size) noexcept {
        return from < least_large ? size : std::max(size, least_large);
    }

    /// Frees the end of a live block, which no stream is using.
    void cut(Block& block, std::size_t size);

    /// Takes over a block of another heap.
    void add(Heap& from, Block* block);

    enum class Polling { always, for_a_batch };

    /// Frees the dropped blocks that other streams have finished with. Polling the driver costs
    /// microseconds, which is worth spreading over many blocks while memory can still be had.
    void reuse_finished(Polling polling = Polling::always);

    /// Empties the bins into the heaps, where neighbours merge.
    void flush();

    /// Gives up one free range of `size` to `most` bytes, if no stream is using it.
    [[nodiscard]] bool offer(Heap& to, std::size_t size, std::size_t most);

    /// Gives up all the free memory that no stream is using.
    void give_unused(Heap& to);

    /// What its free memory waits for on its home stream.
    [[nodiscard]] Fence last_drop();

    /// Whether that is beyond a borrowed stream's last mark.
    [[nodiscard]] bool awaits_mark();

    /// Gives up all its free memory, which is unused only after `last_drop`.
    void give_all(Heap& to);

    /// Appends what has yet to pass before all its dropped blocks are unused.
    void add_fences(std::vector<Fence>& fences);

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

    /// The thread that it serves, by the number that the pool gave that.
    unsigned thread = 0;
    /// Free memory up to this is left to it, unless the pool can get no more.
    std::size_t allowance = 0;
    /// Other shards have taken its free memory since it last ran short.
    bool was_reclaimed = false;
    const bool is_guarded;

private:
    /// Blocks above this go straight back to the heap.
    static constexpr std::size_t largest_binned = 4 * mib;

    /// Smaller blocks are most of the blocks but few of the bytes. Scattered among the large ones,
    /// they would keep those from merging and each hold a mapped piece, so they have their own
    /// heap.
    static constexpr std::size_t least_large = 512 * kib;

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
    [[nodiscard]] std::size_t small_extent() const noexcept;
    /// These say whether the pool is found to cache more than its limit.
    bool report() noexcept;
    inline bool count(std::int64_t bytes) noexcept;
    void unlock_and_trim() noexcept;
    void take_dropped();
    void empty_bins(bool keeps_unmarked) noexcept;
    void forget_uses(Block& block) noexcept;
    void store(Block& block) noexcept;
    [[nodiscard]] bool has_batch() const noexcept;
    void add_pending_fences(std::vector<Fence>& fences);

    BiasedLock lock_;
    bool closed_ = true;
    const bool is_pinned_;
    std::size_t live_ = 0;
    std::int64_t unreported_ = 0;
    std::size_t most_unreported_;
    std::size_t most_binned_;
    Point last_drop_ = 0;
    UsageCounters& counters_;
    std::shared_ptr<AllocatorImpl> pool_;
    /// Dropped blocks that other streams may still be using.
    Block* dropped_ = nullptr;
    /// Dropped pinned blocks whose address was handed out. The user's own copies may still be using
    /// them, on any stream whose handle was.
    Block* presumed_ = nullptr;
    // The pool's lock guards the next three, so that they can be read while the driver is asked.
    /// What was taken from `dropped_`.
    Block* pending_ = nullptr;
    /// What was taken from `presumed_`, and waits for one shared set of marks.
    Block* marked_ = nullptr;
    std::vector<Fence> marks_;
    std::array<Bin, size_class(largest_binned) + 1> bins_{};
    /// It gets its memory from `large_`, and only `large_` gets memory from the pool.
    Heap small_;
    Heap large_;
};

[[gnu::always_inline]] inline bool Shard::count(std::int64_t bytes) noexcept {
    live_ += static_cast<std::size_t>(bytes);
    unreported_ += bytes;
    // Out of range on either side, in one comparison.
    if (static_cast<std::size_t>(unreported_) + most_unreported_ > 2 * most_unreported_)
        [[unlikely]] {
        return report();
    }
    return false;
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
