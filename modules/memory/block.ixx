/// The record behind every buffer: whose memory it is, and which streams have used it.
export module ferrocu.memory:block;

import ferrocu.std;
import ferrocu.error;
import ferrocu.context;
import :pointer;

export extern "C++" namespace ferrocu::detail {

struct Block;

/// Takes blocks back when their buffers are dropped.
struct Owner {
    Owner() = default;
    Owner(const Owner&) = delete;
    Owner& operator=(const Owner&) = delete;
    virtual ~Owner() = default;

    /// May be called anywhere, also in a host callback, and must not wait.
    virtual void release(Block& block) noexcept = 0;

    /// Called first, for a block with `is_watched` set.
    virtual void dropped(Block& /*block*/) noexcept {}

    std::shared_ptr<Core> core;
    /// The stream that the blocks were made with, if any. It counts as using them until they are
    /// dropped, so work there needs no noting.
    std::shared_ptr<Timeline> home;
};

/// Blocks are reused but never freed, so a span can always check whether its buffer is still there.
/// What every allocation and drop touches comes first, to share one cache line.
struct Block {
    /// Changes when the buffer is dropped.
    std::atomic<std::uint32_t> generation = 0;
    /// The buffer, and each graph that captured it.
    std::atomic<std::uint32_t> holders = 1;
    SpinLock uses_lock;
    bool has_uses = false;
    bool is_watched = false;
    /// Its drop must be able to wait for each use, even if a capture has begun since.
    bool is_awaited = false;
    /// Set once the memory is gone although a graph still holds the block.
    std::atomic<bool> is_revoked = false;

    Owner* owner = nullptr;
    std::uint64_t address = 0;
    std::size_t size = 0;
    /// The point on the home stream up to which the memory may serve an earlier buffer.
    Point inherited = 0;
    std::atomic<Point> home_use = 0;
    /// For the owner's lists.
    Block* next = nullptr;
    /// The latest use on each other stream.
    std::vector<Fence> uses;
};

/// A range of memory, with its types taken off.
struct Region {
    std::uint64_t address = 0;
    std::size_t bytes = 0;
    /// Null if the memory is untracked.
    Block* block = nullptr;
    std::uint32_t generation = 0;
    /// `pageable` for any plain range, which might turn out to be pinned.
    MemoryKind kind = MemoryKind::pageable;

    [[nodiscard]] inline Region part(std::size_t offset, std::size_t length) const noexcept {
        return {address + offset, length, block, generation, kind};
    }
};

/// A blank block, for an owner that has none of its own.
[[nodiscard]] Block& take_block();

/// Gives back a block from `take_block`.
void recycle(Block& block) noexcept;

/// Ends a buffer: its spans expire, and its owner gets it back once no graph holds it.
void drop(Block& block) noexcept;

/// Ends one hold on a block.
void let_go(Block& block) noexcept;

/// Takes out all that must be passed before a dropped block's memory is free.
[[nodiscard]] std::vector<Fence> take_fences(Block& block);

/// What the user's range or the user's slice got wrong.
[[nodiscard]] CudaError slice_error(std::size_t offset, std::size_t count, std::size_t size);
[[nodiscard]] Result<> check_cast(const Region& region, std::size_t size, std::size_t alignment);

} // namespace ferrocu::detail
