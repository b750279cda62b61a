/// The pinned rings that pageable data passes through.
export module ferrocu.transfer.ring;

export import ferrocu.tracking;
export import ferrocu.transfer.progress;

extern "C++" {
export namespace ferrocu::detail {

/// Larger than the workers' private caches together: a GPU writes at half speed to lines that are
/// still in one.
inline constexpr std::size_t longest_lap = 32 * mib;

/// A copy of up to this gets a ring of this size, so that a program which only makes small copies
/// pins little and starts fast.
inline constexpr std::size_t small_ring = huge_page;

/// A part of a ring, as the host and as a kernel see it.
struct Window {
    std::byte* host;
    std::uint64_t device;
    std::size_t bytes;
};

/// How far the stream and the host have come through a ring, for a copy whose caller has returned.
/// The GPU writes one and waits for the other, so each has a cache line to itself.
struct RingCounters {
    alignas(128) std::atomic<std::uint32_t> by_gpu = 0;
    alignas(128) std::atomic<std::uint32_t> by_host = 0;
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

    /// Goes on with this lap, which is a power of two. A ring in use keeps a longer one, since
    /// changing would mean waiting for the stream.
    void resume(std::size_t lap) noexcept;

    [[nodiscard]] Window window(std::size_t position, std::size_t bytes) const noexcept {
        const std::size_t offset = position & (lap_ - 1);
        return {pages_.data() + offset, device_address_ + offset, bytes};
    }

    /// Pins the counters, if they are not. The host can read them for the rest of the process.
    [[nodiscard]] Result<RingCounters*> counters(ContextRecord& root);

    /// Where the GPU sees one of them.
    [[nodiscard]] std::uint64_t address_of(const void* counter) const noexcept {
        return counters_address_ + static_cast<std::uint64_t>(
                                       static_cast<const std::byte*>(counter) - counters_.data());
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
    HostPages counters_;
    /// 0 until they are pinned.
    std::uint64_t counters_address_ = 0;
};

/// The bytes of all the rings that have been made.
[[nodiscard]] std::size_t ring_bytes() noexcept;

} // namespace ferrocu::detail
} // extern "C++"
