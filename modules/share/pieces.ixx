/// Sharing mapped memory, which the driver exports only as file descriptors. Those cannot be put in
/// a handle, so a thread of the exporter's sends them over a Unix socket when they are asked for.
export module ferrocu.share.pieces;

export import ferrocu.tracking;

extern "C++" {
export namespace ferrocu::detail {

/// What an importer needs to ask for the memory. It is part of the handle's format.
struct PieceTicket {
    /// Both are random, and the same for all of a process's exports.
    std::uint64_t socket = 0;
    std::array<std::uint64_t, 2> secret{};
    std::uint64_t address = 0;
    /// These tell the buffer from a later one at its address.
    std::uint64_t block = 0;
    std::uint64_t generation = 0;
    std::array<std::uint64_t, 2> unused{};
};

/// The region has a block, and is in mapped memory. The first call starts the thread.
[[nodiscard]] Result<PieceTicket> offer_pieces(const Region& region);

[[nodiscard]] bool is_own_ticket(const PieceTicket& ticket);

/// A block that has the exporter's memory, mapped in this context.
[[nodiscard]] Result<Block*> import_pieces(const ContextRecord& root, const PieceTicket& ticket,
                                           std::size_t bytes);

} // namespace ferrocu::detail
} // extern "C++"
