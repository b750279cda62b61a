module;

#include <cuda.h>

/// Device addresses that are reserved once, and backed by memory piece by piece.
export module ferrocu.memory.mapping;

export import ferrocu.tracking;

extern "C++" {
export namespace ferrocu::detail {

/// The step of every size and address here, or 0 if the GPU cannot map memory this way.
[[nodiscard]] Result<std::size_t> mapping_granule(const ContextRecord& context);

/// The most addresses that one reservation should take ahead of need. Under `ulimit -v`, the rest
/// of the program needs some too.
[[nodiscard]] std::size_t address_share() noexcept;

/// Not thread-safe. cuMemUnmap does not wait for queued work, so the GPU must be finished with a
/// piece before it is unmapped, and with all before this is dropped.
class Reservation {
public:
    /// The size of each mapped piece, by its address.
    using Pieces = std::map<std::uint64_t, std::size_t>;

    [[nodiscard]] static Result<std::shared_ptr<Reservation>>
    create(const ContextRef& context, std::size_t size, std::size_t granule);

    [[nodiscard]] std::uint64_t address() const noexcept { return state_->address; }
    [[nodiscard]] std::size_t size() const noexcept { return state_->size; }
    [[nodiscard]] const Pieces& pieces() const noexcept { return state_->pieces; }

    /// Backs the range: all of it, or none. `piece_at` gives the most that the piece at an offset
    /// in the reservation may have.
    [[nodiscard]] Result<> map(std::uint64_t address, std::size_t size,
                               FunctionRef<std::size_t(std::size_t offset)> piece_at);

    /// Maps a piece that another process exported as this descriptor, which stays the caller's.
    [[nodiscard]] Result<> map_imported(std::uint64_t address, std::size_t size, int descriptor);

    /// Frees the piece that starts at `address`.
    [[nodiscard]] Result<> unmap(std::uint64_t address);

private:
    /// Shared with the release, because `grant_peer` may still reach the pieces until that has run.
    struct State {
        std::uint64_t address = 0;
        std::size_t size = 0;
        Pieces pieces;
    };

    Reservation(ContextRef context, const CUmemAllocationProp& properties);

    /// Lets the GPU and its peers use these adjacent pieces, and takes them over.
    [[nodiscard]] Result<> add(Pieces& mapped);

    ContextRef context_;
    CUmemAllocationProp properties_;
    std::shared_ptr<State> state_ = std::make_shared<State>();
    ReleaseOnDrop ending_;
};

/// The pieces that hold the range, of any reservation. None if it is not all in one.
[[nodiscard]] Reservation::Pieces pieces_over(std::uint64_t address, std::size_t bytes);

/// Whether the GPU's pieces can be exported.
[[nodiscard]] Result<bool> can_export_pieces(const Device& device);

/// A descriptor of the piece that starts at `address`, for the caller to close.
[[nodiscard]] Result<int> export_piece(const ContextRecord& context, std::uint64_t address);

/// Lets another GPU reach a root context's reservations and driver pools, which the driver's peer
/// access leaves out: what is mapped now, and what will be. Grants are counted.
[[nodiscard]] Result<> grant_peer(const ContextRecord& owner, int ordinal);

/// Takes back one grant.
[[nodiscard]] Result<> revoke_peer(const ContextRecord& owner, int ordinal);

/// Makes a pool of the driver's follow its context's grants, until it is unregistered.
[[nodiscard]] Result<> register_pool(const ContextRecord& context, CUmemoryPool pool);
void unregister_pool(CUmemoryPool pool) noexcept;

} // namespace ferrocu::detail
} // extern "C++"
