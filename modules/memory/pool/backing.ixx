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
    using FreeBelow = FunctionRef<std::size_t(std::uint64_t address)>;

    Backing() = default;
    Backing(const Backing&) = delete;
    Backing& operator=(const Backing&) = delete;
    virtual ~Backing() = default;

    /// New memory that, with the free bytes below it, holds `needed`. It is made `least` bytes
    /// large where there is room, so that growth is rare.
    [[nodiscard]] virtual Result<Range> grow(std::size_t needed, std::size_t least,
                                             FreeBelow free_below) = 0;

    /// Frees pieces that lie wholly inside `unused`, until `wanted` bytes are. `freed` starts
    /// empty, and covers them even after a failure.
    [[nodiscard]] virtual Result<> shrink(Range unused, std::size_t wanted, Range& freed) = 0;
};

/// Memory mapped with cuMemMap, in pieces of that size, where the GPU supports that; otherwise
/// separate allocations.
[[nodiscard]] Result<std::shared_ptr<Backing>> make_backing(const AllocatorImpl& allocator,
                                                            std::size_t piece);

} // namespace ferrocu::detail
} // extern "C++"
