module;

#include "transfer/shapes.hpp"

/// Copying many scattered pieces at once.
export module ferrocu.transfer:batch;

import ferrocu.std;
import ferrocu.error;
import ferrocu.stream;
import ferrocu.memory;
import :copy;

export extern "C++" namespace ferrocu::detail {

/// A batch with its types taken off. Pieces are sorted as they come, so a copy starts at once.
class Pieces {
public:
    /// Pieces that take the same route.
    struct Group {
        MemoryKind from;
        MemoryKind to;
        /// No piece is larger.
        std::size_t size_class;
        /// For pieces that pass between two GPUs, the two buffers, which name the GPUs.
        Block* from_peer = nullptr;
        Block* to_peer = nullptr;
        /// Whether some piece has GPU memory that no buffer vouches for.
        bool has_untracked = false;
        std::vector<gpu::Move> moves{};
    };

    /// Errors: `invalid_argument` if the lengths differ or the two overlap; `expired`.
    [[nodiscard]] Result<> add(const Region& from, const Region& to, std::size_t element_size);

    [[nodiscard]] std::size_t size() const noexcept { return count_; }
    [[nodiscard]] std::span<const Group> groups() const noexcept { return groups_; }

    /// A part of each buffer that the pieces are in, and of the first piece's untracked memory.
    [[nodiscard]] std::span<const Region> regions() const noexcept { return regions_; }

private:
    void remember(const Region& region);

    std::size_t count_ = 0;
    std::vector<Group> groups_;
    std::vector<Region> regions_;
    std::set<std::pair<const Block*, std::uint32_t>> known_;
};

/// Queues them by the fastest routes. Plain host ranges are finished with when it returns.
[[nodiscard]] Result<> route(const Lane& lane, const Pieces& pieces);

/// With no stream, it blocks.
[[nodiscard]] Result<> copy_pieces(const Stream* stream, const Pieces& pieces);

/// A range that outlives the expression that names it.
template <class M>
concept Lasting = !std::same_as<M, std::remove_reference_t<M>> || GpuMemory<M> ||
                  std::same_as<std::remove_const_t<M>, decltype(std::span(std::declval<M&>()))>;

} // namespace ferrocu::detail

export extern "C++" namespace ferrocu {

/// A list of copies that run as one: in any direction, of any types, from any number of buffers.
/// It owns no memory, and can be copied again and again.
///
///     ferrocu::Batch batch;
///     FERROCU_TRY(batch.add(row, FERROCU_TRY(table.slice(offset, row.size()))));
///     FERROCU_TRY(ferrocu::copy(stream, batch));
class Batch {
public:
    /// Adds a piece. A plain range must stay where it is until the batch's last `copy`.
    ///
    /// Errors: `invalid_argument` if the lengths differ or the two overlap; `expired`.
    template <detail::Lasting From, detail::Lasting To>
        requires detail::Copyable<From, To>
    [[nodiscard]] Result<> add(From&& from, To&& to) {
        return pieces_.add(detail::region_of(from), detail::region_of(to),
                           sizeof(detail::ValueOf<To>));
    }

    /// How many pieces it has, without the empty ones.
    [[nodiscard]] std::size_t size() const noexcept { return pieces_.size(); }
    [[nodiscard]] bool empty() const noexcept { return size() == 0; }

private:
    friend Result<> copy(const Stream& stream, const Batch& batch);
    friend Result<> copy(const Batch& batch);

    detail::Pieces pieces_;
};

/// Copies every piece, by the rules of `copy`. The batch is in stream order as a whole, but its
/// pieces are in no order: none may write what another reads or writes.
[[nodiscard]] Result<> copy(const Stream& stream, const Batch& batch);

/// The same, ordered like a blocking `copy`, and finished when it returns.
[[nodiscard]] Result<> copy(const Batch& batch);

} // namespace ferrocu
