/// The record behind every buffer: whose memory it is, and which streams have used it.
export module ferrocu.tracking:block;

export import ferrocu.tracking.region;
export import :timeline;
export import :footprint;

extern "C++" {
export namespace ferrocu::detail {

/// Takes blocks back when their buffers are dropped.
struct Owner {
    Owner() = default;
    Owner(const Owner&) = delete;
    Owner& operator=(const Owner&) = delete;
    virtual ~Owner() = default;

    /// Called when the buffer is dropped, for a block with `is_watched` set.
    virtual void dropped(Block& block) noexcept = 0;

    /// Called once nothing holds the block: anywhere, also in a host callback. It must not wait.
    virtual void release(Block& block) noexcept = 0;

    /// Called under a block's lock before it has that many uses, so that `release` need not
    /// allocate.
    virtual void expect_uses(std::size_t /*count*/) {}

    ContextRef context;
    /// The stream that the blocks were made with, if any. It counts as using them until they are
    /// dropped, so the user's own work there is covered.
    std::shared_ptr<Timeline> home;
    /// The memory is another process's.
    bool is_imported = false;
    /// `cuMemFree` is all that it takes to free the memory.
    bool is_plain = false;
};

/// What one stream does to a block.
struct Use {
    std::shared_ptr<Timeline> timeline;
    Footprint footprint;
    /// The stream counts as using the block until it is dropped, as its owner's home does.
    bool is_home = false;

    [[nodiscard]] bool is_finished() const noexcept {
        return timeline->has_passed(footprint.latest());
    }
};

/// Blocks are reused but never freed, so a span can always check whether its buffer is still there.
/// What every allocation and drop touches comes first, to share one cache line.
struct alignas(128) Block : BlockHeader {
    /// Guards the uses, and what the address index reads.
    SpinLock lock;
    bool has_uses = false;
    bool is_watched = false;
    /// Dropping it waits for its uses, so each is marked at once: none can be during a capture.
    bool is_awaited = false;
    /// `is_exposed`, from the buffer's drop until the owner has the block back.
    bool was_exposed = false;
    /// It waits to be added to the address index.
    bool is_listed = false;
    /// Set once the buffer's memory is gone or has moved, although a graph still holds the block.
    std::atomic<bool> is_revoked = false;
    /// In a pool's heap.
    enum class State : std::uint8_t { taken, free, foreign } state = State::taken;

    Owner* owner = nullptr;
    /// Until this point on the home stream, an earlier buffer may still be using the memory.
    Point inherited = 0;
    /// For the owner's lists.
    Block* next = nullptr;

    std::vector<Use> uses;

    // For the address index.
    Block* next_listed = nullptr;
    std::uint64_t indexed_at = 0;

    // For a pool's heap: the free list, and the neighbours by address.
    Block* previous = nullptr;
    Block* below = nullptr;
    Block* above = nullptr;

    /// Readies it for another buffer, and says whether the last one's address was handed out.
    [[nodiscard]] bool reset() noexcept {
        // Stores would delay the lock that follows.
        if (!was_exposed && !is_unordered.load(std::memory_order_relaxed) &&
            !is_revoked.load(std::memory_order_relaxed)) [[likely]] {
            return false;
        }
        is_unordered.store(false, std::memory_order_relaxed);
        is_revoked.store(false, std::memory_order_relaxed);
        return std::exchange(was_exposed, false);
    }
};

/// A list of `count` unused blocks, linked by `next`.
[[nodiscard]] Block* take_blocks(std::size_t count);
void return_blocks(Block* list) noexcept;

/// Ends one of a block's `holders`.
void unref(Block& block) noexcept;

/// Owns one block, and deletes itself with it.
struct SingleOwner : Owner {
    /// `frees` runs once nothing holds the block, and every stream is past its last use of it.
    SingleOwner(Release frees, std::uint64_t address, std::size_t size);

    void dropped(Block& /*same*/) noexcept override { on_drop(block); }
    void release(Block& same) noexcept final;
    /// The home stream is one more.
    void expect_uses(std::size_t count) override { job.after.reserve(std::bit_ceil(count + 1)); }

    ReleaseOnDrop prepared;
    Release& job;
    Block& block;
    /// Called when the buffer is dropped, if the block `is_watched`.
    std::function<void(Block&)> on_drop;
    /// Called once nothing holds the block. It may change the job, or do it and empty it.
    std::function<void(Block&, Release&)> on_release;
};

struct DropBlock {
    void operator()(Block* block) const noexcept { drop(*block); }
};
using UniqueBlock = std::unique_ptr<Block, DropBlock>;

/// A module, a graph or a texture, which like memory must outlast the queued work that uses it. It
/// has a block of no size, so that `submit` records its uses.
struct TrackedObject {
    explicit TrackedObject(Release frees)
        : block(&(new SingleOwner(std::move(frees), 0, 0))->block) {}

    /// One that holds data is ordered by it, as if that were one byte at address 0.
    [[nodiscard]] Region region(Access access = Access::none) const noexcept {
        return {0,
                access == Access::none ? 0U : 1U,
                block.get(),
                block->generation.load(std::memory_order_relaxed),
                MemoryKind::device,
                access};
    }

    /// Leaves the object for other code to free. False if that was so already.
    [[nodiscard]] bool disown() const noexcept {
        const std::scoped_lock lock(block->lock);
        return std::exchange(static_cast<SingleOwner*>(block->owner)->job.run, nullptr) != nullptr;
    }

    UniqueBlock block;
};

} // namespace ferrocu::detail
} // extern "C++"
