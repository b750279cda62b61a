/// Where a pool gets its memory.
export module ferrocu.memory.backing;

export import ferrocu.memory.impl;
export import ferrocu.memory.heap;

extern "C++" {
export namespace ferrocu::detail {

/// Not thread-safe. Dropping it frees everything, so the GPU must be finished by then.
class Backing {
public:
    /// How many free bytes end at an address, and so need not be obtained again.
    using FreeBelow = std::function<std::size_t(std::uint64_t address)>;

    Backing() = default;
    Backing(const Backing&) = delete;
    Backing& operator=(const Backing&) = delete;
    virtual ~Backing() = default;

    /// New memory that, with the free bytes below it, holds `needed`. It is made `least` bytes
    /// large where there is room, so that growth is rare.
    [[nodiscard]] virtual Result<Range> grow(std::size_t needed, std::size_t least,
                                             const FreeBelow& free_below) = 0;

    /// Frees each piece that lies wholly inside `unused`, and adds it to `freed` in rising order.
    [[nodiscard]] virtual Result<> shrink(Range unused, std::vector<Range>& freed) = 0;
};

/// Memory mapped with cuMemMap where the GPU supports that; otherwise separate allocations.
[[nodiscard]] Result<std::shared_ptr<Backing>> make_backing(const AllocatorImpl& allocator);

} // namespace ferrocu::detail
} // extern "C++"
