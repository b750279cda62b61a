/// The part of tracking that the public templates need.
export module ferrocu.tracking.region;

import ferrocu.std;

extern "C++" {
export namespace ferrocu {

enum class MemoryKind : std::uint8_t {
    pageable, ///< Ordinary host memory, or any address that CUDA does not know.
    pinned,   ///< Host memory that the GPU can reach.
    device,
    managed, ///< Moves between host and GPU as either touches it.
};

namespace detail {

struct ContextRecord;
struct Block;

/// What a buffer reads of its block.
struct BlockHeader {
    std::uint64_t address = 0;
    std::size_t size = 0;
    /// Changes when the buffer is dropped, which is how its spans expire.
    std::atomic<std::uint32_t> generation = 0;
    /// The buffer, and each graph or dma-buf that keeps the memory from being reused.
    std::atomic<std::uint32_t> holders = 1;
};

/// A block begins with its header.
[[nodiscard]] inline const BlockHeader& header_of(const Block* block) noexcept {
    return *reinterpret_cast<const BlockHeader*>(block);
}

/// A range of memory, without its element type.
struct Region {
    std::uint64_t address = 0;
    std::size_t bytes = 0;
    /// Null if the memory is untracked.
    Block* block = nullptr;
    std::uint32_t generation = 0;
    /// `pageable` for any host range, which might turn out to be pinned.
    MemoryKind kind = MemoryKind::pageable;
    /// A graph holds the block, so it stays usable after its buffer is dropped.
    bool is_held = false;

    [[nodiscard]] Region part(std::size_t offset, std::size_t length) const noexcept {
        return {address + offset, length, block, generation, kind};
    }
};

/// Ends a buffer: its spans expire, and its owner gets the block back once nothing holds it.
void drop(Block& block) noexcept;

} // namespace detail
} // namespace ferrocu
} // extern "C++"
