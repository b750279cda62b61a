module;

#include <cuda.h>

/// Device addresses that are reserved once, and backed by memory piece by piece.
export module ferrocu.memory.mapping;

export import ferrocu.tracking;

extern "C++" {
export namespace ferrocu::detail {

/// The step of every size and address here, or 0 if the GPU cannot map memory this way.
[[nodiscard]] Result<std::size_t> mapping_granule(const ContextRecord& context);

/// Not thread-safe. cuMemUnmap does not wait for queued work, so the GPU must be finished with a
/// piece before it is unmapped, and with all before this is dropped.
class Reservation {
public:
    /// The size of each mapped piece, by its address.
    using Pieces = std::map<std::uint64_t, std::size_t>;

    [[nodiscard]] static Result<std::shared_ptr<Reservation>>
    create(const ContextRef& context, std::size_t size, std::size_t granule);

    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

    [[nodiscard]] std::uint64_t address() const noexcept { return address_; }
    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    [[nodiscard]] const Pieces& pieces() const noexcept { return *pieces_; }

    /// Backs the range in pieces of at most `piece` bytes: all of it, or none.
    [[nodiscard]] Result<> map(std::uint64_t address, std::size_t size, std::size_t piece);

    /// Frees the piece that starts at `address`.
    [[nodiscard]] Result<> unmap(std::uint64_t address);

private:
    Reservation(ContextRef context, std::uint64_t address, std::size_t size);

    ContextRef context_;
    std::uint64_t address_;
    std::size_t size_;
    /// Shared with the release, because `grant_peer` may still reach them until that has run.
    std::shared_ptr<Pieces> pieces_ = std::make_shared<Pieces>();
};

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
