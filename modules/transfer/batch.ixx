/// Copying many scattered pieces at once.
export module ferrocu.transfer:batch;

import :copy;

extern "C++" {
export namespace ferrocu::detail {

class Pieces;

/// A range that outlives the expression that names it.
template <class M>
concept Lasting = !std::same_as<M, std::remove_reference_t<M>> || GpuMemory<M> ||
                  std::same_as<std::remove_const_t<M>, std::span<RangeElement<M>, M::extent>>;

} // namespace ferrocu::detail

export namespace ferrocu {

/// A list of copies that run as one: in any direction, of any types, from any number of buffers.
/// It owns no memory, and can be copied again and again.
///
///     ferrocu::Batch batch;
///     FERROCU_TRY(batch.add(row, FERROCU_TRY(table.slice(offset, row.size()))));
///     FERROCU_TRY(ferrocu::copy(stream, batch));
class Batch {
public:
    Batch() noexcept;
    Batch(const Batch& other);
    Batch(Batch&& other) noexcept;
    Batch& operator=(Batch other) noexcept;
    ~Batch();

    /// Adds a piece. A host range must stay where it is until the batch's last `copy`.
    ///
    /// Errors: `invalid_argument` if the lengths differ or the two overlap; `expired`.
    template <detail::Lasting From, detail::Lasting To>
        requires detail::Copyable<From, To>
    [[nodiscard]] Result<> add(From&& from, To&& to) {
        return add_regions(detail::region_of(from), detail::region_of(to),
                           sizeof(detail::ValueOf<To>));
    }

    /// How many pieces it has, without the empty ones.
    [[nodiscard]] std::size_t size() const noexcept;
    [[nodiscard]] bool empty() const noexcept { return size() == 0; }

private:
    friend Result<> copy(const Stream& stream, const Batch& batch);
    friend Result<> copy(const Batch& batch);

    [[nodiscard]] Result<> add_regions(const detail::Region& from, const detail::Region& to,
                                       std::size_t element_size);

    /// Null until a piece is added.
    std::unique_ptr<detail::Pieces> pieces_;
};

/// Copies every piece, by the rules of `copy`. The batch is in stream order as a whole, but its
/// pieces are in no order.
///
/// Errors: also `invalid_argument` if a piece writes what another reads or writes.
[[nodiscard]] Result<> copy(const Stream& stream, const Batch& batch);

/// The same, ordered like a blocking `copy`, and finished when it returns.
[[nodiscard]] Result<> copy(const Batch& batch);

} // namespace ferrocu
} // extern "C++"
