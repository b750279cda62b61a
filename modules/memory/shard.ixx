/// The part of a pool that one thread uses for one stream.
module ferrocu.memory:shard;

import ferrocu.std;
import ferrocu.error;
import ferrocu.context;
import :block;
import :heap;
import :source;

extern "C++" namespace ferrocu::detail {

/// Free memory that is ready for its home stream: whatever used it last is earlier on that stream,
/// or finished. So taking and releasing need no driver call, and no lock but the shard's own, for
/// which another thread competes only when it drops one of these blocks or runs short.
class alignas(128) Shard final : public Owner {
public:
    explicit Shard(Source& pool);
    ~Shard() override;

    /// Serves a stream, or none. It must be empty.
    void assign(std::shared_ptr<Timeline> timeline);

    /// A block of exactly `size`, or null if it has none or now serves another stream.
    [[nodiscard]] Block* take(const Timeline* timeline, std::size_t size);
    void release(Block& block) noexcept override;
    void dropped(Block& block) noexcept override { ledger_.forget_site(block); }

    void add(Range range);

    enum class Asking { always, for_a_batch };

    /// Frees the dropped blocks that other streams have finished with. Asking the driver costs
    /// microseconds, which is worth spreading over many blocks while memory can still be had.
    void settle(Asking asking = Asking::always);

    /// Merges the blocks that are kept whole for reuse.
    void flush();

    /// Gives up one free range of `size` to `most` bytes, if no stream is using it.
    [[nodiscard]] std::optional<Range> offer(std::size_t size, std::size_t most);

    /// Gives up all the free memory that no stream is using.
    [[nodiscard]] std::vector<Range> surrender();

    /// What must be passed before all its dropped blocks are unused.
    [[nodiscard]] std::vector<Fence> fences();

    /// Lets go of the pool, now or with the last live block.
    void close();

    struct Tally {
        std::size_t in_use;
        std::size_t cached;
        std::int64_t unreported;
    };
    [[nodiscard]] Tally tally();
    [[nodiscard]] std::size_t free_below(std::uint64_t address);

private:
    /// Blocks above this go straight back to the heap.
    static constexpr std::size_t largest_binned = 4 * mib;

    /// Smaller blocks are most of the blocks but few of the bytes. Scattered among the large ones,
    /// they would keep those from merging, so they have a heap of their own.
    static constexpr std::size_t least_large = 128 * kib;

    /// Blocks of one size class, kept whole: reusing one touches no neighbour.
    struct Bin {
        Block* top = nullptr;
        std::size_t bytes = 0;
    };

    [[nodiscard]] inline Heap& heap_for(std::size_t size) noexcept {
        return size < least_large ? small_ : large_;
    }
    [[nodiscard]] Block* carve(std::size_t size);
    void release_and_unlock(Block& block) noexcept;
    void report() noexcept;
    void count(std::int64_t bytes) noexcept;
    void store(Block& block) noexcept;
    [[nodiscard]] bool has_batch();
    [[nodiscard]] std::vector<Fence> pending_fences();

    SpinLock lock_;
    bool closed_ = false;
    std::size_t live_ = 0;
    std::size_t owned_ = 0;
    std::int64_t unreported_ = 0;
    std::size_t most_unreported_;
    std::size_t most_binned_;
    Point last_drop_ = 0;
    Ledger& ledger_;
    std::shared_ptr<Source> pool_;
    /// Dropped blocks that other streams may still be using.
    Block* pending_ = nullptr;
    std::array<Bin, size_class(largest_binned) + 1> bins_{};
    /// It gets its memory from `large_`, which alone deals with the pool.
    Heap small_;
    Heap large_;
};

} // namespace ferrocu::detail
