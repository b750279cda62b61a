module;

#include <cuda.h>

/// The pinned rings that pageable data passes through.
module ferrocu.transfer:ring;

import ferrocu.std;
import ferrocu.error;
import ferrocu.context;
import ferrocu.memory;

namespace ferrocu::detail {

/// Pinned memory, and a counter in it to which the stream writes how far it has come.
///
/// A counter and not events: it is read with no driver call, and it is no handle that could go
/// stale when a caller destroys the context while an upload's last bytes are still queued.
class Ring {
public:
    /// Positions count units of this many bytes, and wrap.
    using Position = std::uint32_t;
    static constexpr std::size_t unit = 4 * kib;

    /// In place of a stream's id, for a transfer that leaves nothing queued. It gets only a ring
    /// that is there already, and idle.
    static constexpr unsigned long long no_stream = ~0ULL;

    struct Return {
        void operator()(Ring* ring) const noexcept;
    };
    using Lease = std::unique_ptr<Ring, Return>;

    /// A ring for one transfer on a stream of the current context. Null if none can be had.
    [[nodiscard]] static Lease lease(Identity& root, unsigned long long stream, std::size_t bytes);

    [[nodiscard]] std::size_t capacity() const noexcept { return capacity_; }
    [[nodiscard]] std::byte* data() const noexcept { return pages_.data(); }

    /// The same memory, as a kernel sees it.
    [[nodiscard]] std::uint64_t device_address() const noexcept { return device_address_; }

    /// The end of what was queued, by this transfer or by earlier ones on its stream.
    [[nodiscard]] Position queued() const noexcept { return queued_; }

    /// The end of what the stream has finished with.
    [[nodiscard]] Position landed() const noexcept;

    /// Says that the work just queued reaches `position`.
    [[nodiscard]] Result<> advance(CUstream stream, Position position);

private:
    friend std::size_t ring_bytes() noexcept;
    struct Rack;

    [[nodiscard]] Position& counter() const noexcept;
    [[nodiscard]] bool is_pinned() const noexcept;
    [[nodiscard]] Result<> prepare(Identity& root);

    std::size_t capacity_ = 0;
    HostPages pages_;
    std::uint64_t device_address_ = 0;
    /// The registration ends with this context, so no other may rely on it.
    const Identity* context_ = nullptr;
    /// The same, but set under the rack's lock, and before the ring is ready.
    const Identity* tenant_ = nullptr;
    unsigned long long stream_ = 0;
    Position queued_ = 0;
    bool is_leased_ = false;
};

/// The bytes of all the rings that have been made.
[[nodiscard]] std::size_t ring_bytes() noexcept;

} // namespace ferrocu::detail
