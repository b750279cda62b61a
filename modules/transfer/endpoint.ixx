/// Copies whose other end is not memory, such as a file.
export module ferrocu.transfer.endpoint;

export import ferrocu.tracking;

extern "C++" {
export namespace ferrocu::detail {

/// What the host's part of a staged copy works on.
enum class HostSide {
    memory,
    /// Any thread can do any chunk. Each costs a system call, and the kernel chooses the stores.
    file,
    /// The same, but each call waits for a disk.
    disk,
    /// Only the calling thread may do the chunks, and in order.
    serial_file,
};

/// A sequence of bytes that functions give or take.
struct Endpoint {
    /// Fills or takes all of the window, which has the bytes from `offset`, a multiple of 4 KiB in
    /// a read. It makes no driver call.
    FunctionRef<Result<>(std::size_t offset, std::span<std::byte> window)> move;
    HostSide kind;
};

// These are in stream order, on a stream that is not being captured, and are done with the endpoint
// when they return. If several of its calls fail, the error is that of the earliest bytes.

[[nodiscard]] Result<> submit_read(const StreamTarget& target, const Endpoint& from,
                                   const Region& to);

/// The regions are laid end to end.
[[nodiscard]] Result<> submit_write(const StreamTarget& target, std::span<const Region> from,
                                    const Endpoint& to);

} // namespace ferrocu::detail
} // extern "C++"
