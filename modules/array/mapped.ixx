/// Device memory that grows in place.
module ferrocu.array:mapped;

import ferrocu.std;
import ferrocu.error;
import ferrocu.context;
import ferrocu.memory;

extern "C++" namespace ferrocu::detail {

/// Owns one block, at the start of a long run of addresses. It counts in a source's accounts.
class Mapped final : public Owner {
public:
    /// A block of no size, which can grow to at least `bytes`. Null if there is no such memory
    /// to be had.
    [[nodiscard]] static Block* reserve(Source& source, Timeline& home, std::size_t bytes);

    /// The block's owner, if it is one of these.
    [[nodiscard]] static Mapped* of(const Block* block) noexcept;

    /// The most that the block can grow to.
    [[nodiscard]] std::size_t reach() const noexcept { return addresses_->size(); }

    /// Grows the block to `wanted` bytes, or if memory is short to `needed`.
    [[nodiscard]] Result<> grow(Block& block, std::size_t needed, std::size_t wanted,
                                const std::source_location& site);

    /// The least that the block can be cut to and still hold `bytes`.
    [[nodiscard]] std::size_t cut_for(std::size_t bytes) const noexcept;

    /// Waits for the block's users, ends its spans, and frees it from `size` on.
    [[nodiscard]] Result<> cut(Block& block, std::size_t size);

private:
    Mapped(Source& source, std::shared_ptr<Reservation> addresses, std::size_t granule);

    [[nodiscard]] Result<> extend(Block& block, std::size_t bytes);
    void dropped(Block& block) noexcept override;
    void release(Block& block) noexcept override;

    std::shared_ptr<Source> source_;
    std::shared_ptr<Reservation> addresses_;
    std::size_t granule_;
};

} // namespace ferrocu::detail
