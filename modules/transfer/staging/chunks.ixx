/// Sharing the host's part of a staged copy among threads.
export module ferrocu.transfer.chunks;

export import ferrocu.transfer.staging;

extern "C++" {
export namespace ferrocu::detail {

/// The chunks of one copy after another. Those below the limit may be claimed, in order, by any
/// thread. In a burst the workers stay with it, since even an awake one takes microseconds to join
/// a new job. All but `step` is for the copy's caller.
class ChunkQueue final : public Job {
public:
    /// Holds a queue for one copy, and at the end waits for the chunks that were claimed.
    class Lease {
    public:
        /// It is the one that was used last, if that is free, since its workers may be awake. A
        /// private one is new, so that no worker is with it.
        explicit Lease(bool is_private);
        Lease(const Lease&) = delete;
        Lease& operator=(const Lease&) = delete;
        ~Lease();

        std::shared_ptr<ChunkQueue> queue;

    private:
        bool is_private_;
    };

    /// `size` is a power of two.
    void begin(const StagedCopy& copy, const Ring& ring, std::size_t size,
               const StagingPlan& plan) noexcept;

    Step step() noexcept override;

    /// Lets the chunks before this one be claimed.
    void allow(std::size_t limit) noexcept;

    [[nodiscard]] bool has_ready() const noexcept {
        return next_.load(std::memory_order_relaxed) < limit_.load(std::memory_order_relaxed);
    }
    [[nodiscard]] bool has_unclaimed() const noexcept {
        return next_.load(std::memory_order_relaxed) < first_ + count;
    }

    /// How many chunks, from the first, are finished.
    [[nodiscard]] std::size_t copied() noexcept;

    [[nodiscard]] std::size_t position(std::size_t chunk) const noexcept {
        return start_ + chunk * size;
    }

    /// How many chunks from this one lie before the ring wraps.
    [[nodiscard]] std::size_t before_wrap(std::size_t chunk) const noexcept {
        return std::min(count - chunk, slots - (position(chunk) / size & (slots - 1)));
    }

    [[nodiscard]] Window window(std::size_t first, std::size_t length) const noexcept {
        return {lap_.host + offset_of(first), lap_.device + offset_of(first),
                std::min(length * size, bytes_ - first * size)};
    }

    // What a worker reads of the copy. It is valid only while a claimed chunk is unfinished.
    alignas(128) std::size_t size = 0;
    std::size_t count = 0;
    std::size_t slots = 0;

private:
    struct alignas(64) Finished {
        std::atomic<std::size_t> ticket = 0;
    };

    [[nodiscard]] std::size_t offset_of(std::size_t chunk) const noexcept {
        return position(chunk) & (lap_.bytes - 1);
    }

    const StagedCopy* copy_ = nullptr;
    Window lap_{};
    std::size_t bytes_ = 0;
    std::size_t start_ = 0;
    /// A ticket counts the chunks of all its copies.
    std::size_t first_ = 0;
    Stores stores_ = Stores::streaming;

    alignas(128) std::atomic<std::size_t> next_ = 0;
    alignas(128) std::atomic<std::size_t> limit_ = 0;
    /// The ticket at which the workers leave.
    std::atomic<std::size_t> last_ = 0;
    alignas(128) std::size_t copied_ = 0;
    std::shared_ptr<ChunkQueue> next_free_;
    /// One more than the latest finished ticket of each remainder.
    std::array<Finished, 256> finished_{};
};

} // namespace ferrocu::detail
} // extern "C++"
