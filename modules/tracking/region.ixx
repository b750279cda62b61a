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

/// What an operation does to a region, which decides what it is ordered with.
enum class Access : std::uint8_t {
    /// It keeps the memory from being reused, and is ordered with nothing.
    none,
    read,
    write,
    /// Its address is among a kernel's arguments, so the extent is not known. It comes after the
    /// block's writes, and before later reads and writes.
    unbounded,
};

/// What a buffer reads of its block.
struct BlockHeader {
    std::uint64_t address = 0;
    std::size_t size = 0;
    /// Changes when the buffer is dropped, which is how its spans expire.
    std::atomic<std::uint32_t> generation = 0;
    /// The buffer, and each graph or dma-buf that keeps the memory from being reused.
    std::atomic<std::uint32_t> holders = 1;
    /// Its address was handed out, so work that does not name the buffer may use it.
    std::atomic<bool> is_exposed = false;
    /// Its operations are not ordered between streams.
    std::atomic<bool> is_unordered = false;
    /// Since a capture last cleared these, an operation that was not captured has named it as its
    /// output, or may have written it in any way.
    std::atomic<bool> was_written = false;
    std::atomic<bool> may_be_written = false;
    /// Changes when a use is recorded that another stream's next one may have to wait for, although
    /// that stream was not waited for itself.
    std::atomic<std::uint32_t> use_version = 0;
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
    Access access = Access::write;
    /// Something else holds the block, such as a graph, so it is usable after its buffer's drop.
    bool is_held = false;
    /// With no padding it is copied in whole words, and the copy need not wait for earlier stores.
    std::uint8_t unused = 0;

    [[nodiscard]] Region part(std::size_t offset, std::size_t length) const noexcept {
        return {address + offset, length, block, generation, kind, access};
    }

    [[nodiscard]] Region as(Access other) const noexcept {
        return {address, bytes, block, generation, kind, other, is_held};
    }

    /// The same for an operation that only reads it.
    [[nodiscard]] Region as_source() const noexcept {
        return access == Access::write ? as(Access::read) : *this;
    }
};

[[gnu::cold]] void expose_block(Block& block, std::uint32_t generation) noexcept;

/// Notes that the region's address is being handed out.
inline void expose(const Region& region) noexcept {
    if (region.block != nullptr && !header_of(region.block).is_exposed) [[unlikely]] {
        expose_block(*region.block, region.generation);
    }
}

void set_unordered(Block& block, bool is_unordered) noexcept;

/// Ends a buffer: its spans expire, and its owner gets the block back once nothing holds it.
void drop(Block& block) noexcept;

} // namespace detail
} // namespace ferrocu
} // extern "C++"
