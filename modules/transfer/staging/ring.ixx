/// The pinned rings that pageable data passes through.
export module ferrocu.transfer.ring;

export import ferrocu.tracking;
export import ferrocu.transfer.progress;

extern "C++" {
export namespace ferrocu::detail {

/// Larger than the workers' private caches together: a GPU writes at half speed to lines that are
/// still in one.
inline constexpr std::size_t longest_lap = 32 * mib;

/// A part of a ring, as the host and as a kernel see it.
struct Window {
    std::byte* host;
    std::uint64_t device;
    std::size_t bytes;
};

/// A circular buffer of pinned memory. One pass through the part in use is a lap.
class Ring {
public:
    struct Return {
        void operator()(Ring* ring) const noexcept;
    };
    using Lease = std::unique_ptr<Ring, Return>;

    /// A ring for one transfer on a stream of the current context, from a thread in relaxed capture
    /// mode. Null if none can be had.
    [[nodiscard]] static Lease lease(ContextRecord& root, unsigned long long stream,
                                     std::size_t bytes);

    /// The length of a lap.
    [[nodiscard]] std::size_t lap() const noexcept { return lap_; }

    /// Goes back to the first byte, with a new lap, which is a power of two. The host may
    /// write there once the stream's earlier work has landed; the stream may at once.
    void restart(std::size_t lap) noexcept;

    /// The same, unless that lap is in use already, in which case the host need not wait.
    void resume(std::size_t lap) noexcept;

    [[nodiscard]] Window window(std::size_t position, std::size_t bytes) const noexcept {
        const std::size_t offset = position & (lap_ - 1);
        return {pages_.data() + offset, device_address_ + offset, bytes};
    }

    Progress progress;

private:
    friend std::size_t ring_bytes() noexcept;
    struct RingPool;

    [[nodiscard]] bool is_pinned() const noexcept;
    [[nodiscard]] Result<> prepare(ContextRecord& root, std::size_t capacity);

    /// The registration and the events end with the context of this id, so no other may rely on
    /// them.
    std::optional<unsigned long long> context_;
    /// The same, but set under the pool's lock, and before the ring is ready.
    std::optional<unsigned long long> reserved_for_;
    unsigned long long stream_ = 0;
    bool is_leased_ = false;
    std::size_t lap_ = 0;
    HostPages pages_;
    std::uint64_t device_address_ = 0;
};

/// The bytes of all the rings that have been made.
[[nodiscard]] std::size_t ring_bytes() noexcept;

} // namespace ferrocu::detail
} // extern "C++"
