/// Splitting and merging ranges of addresses in constant time.
export module ferrocu.memory.heap;

export import ferrocu.tracking;

extern "C++" {
export namespace ferrocu::detail {

/// The alignment of every block, which is what the driver gives and a texture needs.
inline constexpr std::size_t block_alignment = 512;

/// Sixteen classes to each doubling, so rounding up to one wastes 3% on average.
[[nodiscard]] constexpr std::size_t size_class(std::size_t size) noexcept {
    const std::size_t units = size / block_alignment;
    const auto shift = static_cast<std::size_t>(std::bit_width(units | 16U)) - 5;
    return 16 * shift + (units >> shift);
}

/// The smallest size of a class that holds `bytes`.
[[nodiscard]] constexpr std::size_t round_to_class(std::size_t bytes) noexcept {
    const std::size_t step = block_alignment
                             << (std::bit_width((bytes / block_alignment) | 16U) - 5);
    return (bytes + step - 1) & ~(step - 1);
}

struct Range {
    std::uint64_t address = 0;
    std::size_t size = 0;

    [[nodiscard]] std::uint64_t end() const noexcept { return address + size; }
};

/// Free ranges in a list for each size class, with a bitmap to find the smallest list that fits.
/// Its blocks cover the whole address space, so each has neighbours. Those for addresses that it
/// does not own are `foreign`. A call that finds no host memory throws, and changes nothing.
class Heap {
public:
    Heap();
    Heap(const Heap&) = delete;
    Heap& operator=(const Heap&) = delete;
    ~Heap();

    /// Gets the host memory for one change. After it, that change cannot throw.
    void prepare();

    /// Adds a free range, which its earlier user needs until the point `inherited`. It gives the
    /// free block that the range is now part of.
    Block* add(Range range, Point inherited = 0);

    /// A block of at least `size` bytes and at most `most`, or null.
    [[nodiscard]] Block* take(std::size_t size, std::size_t most);

    /// Frees a block, and merges it with free neighbours. The result inherits the later point.
    Block* put(Block* block) noexcept;

    /// Frees a taken block from `size` on, for any stream.
    void cut(Block* block, std::size_t size);

    /// Moves a free or a taken block to another heap. If it throws, the block is free in this one.
    void give(Block* block, Heap& to, Point inherited = 0);

    /// Moves each free range whose inherited point is passed; with no timeline, all.
    void give_free(Heap& to, const Timeline* timeline);

    /// Removes part of a free block from the heap. Call `prepare` first.
    void cut_out(Block* block, Range part) noexcept;

    [[nodiscard]] std::vector<Block*> free_blocks() const;

    /// The size of the free range that ends at `address`, which is foreign to this heap.
    [[nodiscard]] std::size_t free_below(std::uint64_t address) const noexcept;

    [[nodiscard]] std::size_t free_bytes() const noexcept { return free_bytes_; }
    [[nodiscard]] std::size_t owned_bytes() const noexcept { return owned_bytes_; }

private:
    static constexpr std::size_t blocks_at_a_time = 32;
    static constexpr std::size_t class_count = size_class(4 * largest_size);

    void link(Block* block) noexcept;
    void unlink(Block* block) noexcept;
    [[nodiscard]] Block* find(std::size_t size) const noexcept;
    [[nodiscard]] Block* split(Block* block, std::size_t size) noexcept;
    void add_foreign(Block* block) noexcept;
    void remove(Block* block) noexcept;
    void absorb_above(Block* block) noexcept;

    std::size_t free_bytes_ = 0;
    std::size_t owned_bytes_ = 0;
    Block* spare_ = nullptr;
    std::uint64_t occupied_words_ = 0;
    std::array<std::uint64_t, class_count / 64 + 1> occupied_{};
    std::array<Block*, class_count> lists_{};
    std::map<std::uint64_t, Block*> foreign_;
    /// Holds one entry for `foreign_` after `prepare`.
    std::map<std::uint64_t, Block*> spare_entry_;
};

} // namespace ferrocu::detail
} // extern "C++"
