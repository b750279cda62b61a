/// Device memory that grows in place.
export module ferrocu.array.growable;

export import ferrocu.memory.mapping;
export import ferrocu.memory.impl;

extern "C++" {
export namespace ferrocu::detail {

/// Owns one block, at the start of a long run of addresses. It counts in an allocator's usage.
class GrowableOwner final : public SingleOwner {
public:
    /// A block of no size, which can grow to at least `bytes`. Null if there is no such memory
    /// to be had.
    [[nodiscard]] static Block* reserve(AllocatorImpl& allocator, Timeline& home,
                                        std::size_t bytes);

    /// The block's owner, if it is one of these.
    [[nodiscard]] static GrowableOwner* of(const Block* block) noexcept;

    /// The most that the block can grow to.
    [[nodiscard]] std::size_t max_size() const noexcept { return addresses_->size(); }

    /// Grows the block to `wanted` bytes, or if memory is short to `needed`.
    [[nodiscard]] Result<> grow(std::size_t needed, std::size_t wanted,
                                const std::source_location& site);

    /// The least that the block can be cut to and still hold `bytes`.
    [[nodiscard]] std::size_t cut_for(std::size_t bytes) const noexcept;

    /// Frees the block from `size` on. No stream may be using that.
    [[nodiscard]] Result<> cut(std::size_t size);

private:
    GrowableOwner(AllocatorImpl& allocator, std::shared_ptr<Reservation> addresses,
                  std::size_t granule);

    [[nodiscard]] Result<> extend(std::size_t bytes);

    std::shared_ptr<AllocatorImpl> impl_;
    std::shared_ptr<Reservation> addresses_;
    std::size_t granule_;
};

} // namespace ferrocu::detail
} // extern "C++"
