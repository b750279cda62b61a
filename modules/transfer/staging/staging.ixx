module;

#include <cuda.h>

/// The staging engine, which passes pageable memory through a pinned ring.
export module ferrocu.transfer.staging;

export import ferrocu.memory;
export import ferrocu.transfer.burst;
export import ferrocu.transfer.endpoint;
export import ferrocu.transfer.ring;

extern "C++" {
export namespace ferrocu::detail {

enum class Direction { up, down };

/// A copy of any shape, as one sequence of bytes that passes through a ring.
class StagedCopy {
public:
    StagedCopy(Direction way, std::size_t size) noexcept
        : direction(way), bytes(size), effort(size) {}
    StagedCopy(const StagedCopy&) = delete;
    StagedCopy& operator=(const StagedCopy&) = delete;
    virtual ~StagedCopy() = default;

    /// Copies the bytes at `offset` between the user's memory and the window, on any thread.
    virtual void copy_on_host(std::size_t offset, const Window& window,
                              Stores stores) const noexcept = 0;

    /// Queues their move between the window and the GPU, on the calling thread.
    [[nodiscard]] virtual Result<> enqueue_on_gpu(std::size_t offset,
                                                  const Window& window) const = 0;

    /// Starts fetching the user's memory, for a short transfer to find it in the cache.
    virtual void prefetch() const noexcept {}

    /// Whether it may be staged after all. That is asked once the workers are waking and a
    /// download is on its way, where asking costs nothing, and before the user's memory is touched.
    [[nodiscard]] virtual Result<bool> can_stage() const { return true; }

    const Direction direction;
    const std::size_t bytes;
    /// How many contiguous bytes the host could copy in the time that `copy_on_host` takes for
    /// these.
    std::size_t effort;
    HostSide host_side = HostSide::memory;

protected:
    /// Copies between the user's memory and the ring, in the copy's direction.
    void copy_bytes_on_host(std::byte* user, std::byte* ring, std::size_t length,
                            Stores stores) const noexcept {
        const bool is_upload = direction == Direction::up;
        copy_host(is_upload ? user : ring, is_upload ? ring : user, length, stores);
    }

    /// The same for one of many pieces, after which comes `fence_stores`.
    void copy_piece_on_host(std::byte* user, std::byte* ring, std::size_t length,
                            Stores stores) const noexcept {
        const bool is_upload = direction == Direction::up;
        // The side of a box has rows of one number, and a call would cost more than the copy.
        if (length == 8) {
            std::memcpy(is_upload ? ring : user, is_upload ? user : ring, 8);
        } else {
            copy_host_piece(is_upload ? user : ring, is_upload ? ring : user, length, stores);
        }
    }
};

/// Queues a memcpy between the window and the GPU.
[[nodiscard]] Result<> enqueue_memcpy(Direction direction, CUstream stream, const Window& window,
                                      std::uint64_t device);

/// As much of a download's destination as a core can fetch while it waits. For the rest, fetching
/// lines only to overwrite them takes longer than the copy.
inline constexpr std::size_t most_prefetched = 32 * kib;

/// A worker takes 30 to 50 us to wake, in which the caller has copied most of this by itself. Less
/// goes in one run, unless it is in a burst, which begins after this much.
inline constexpr std::size_t least_shared_effort = 768 * kib;

/// The same for workers that are awake.
inline constexpr std::size_t least_shared_in_burst = 96 * kib;

/// Runs the copy on a stream that is not being captured. When it returns, the user's memory is
/// finished with. False means that none of it was moved, and that it is for the driver to do.
[[nodiscard]] Result<bool> stage(Operation& operation, const StagedCopy& copy);

/// Every chunk is a multiple of this, and so is every position in a ring.
inline constexpr std::size_t least_chunk = 4 * kib;

/// Reading this much takes a core 40 us, beside which a system call is small. A ring still has
/// eight for each of 16 threads, so that one slow read does not hold up the others.
inline constexpr std::size_t file_chunk = 256 * kib;

/// More would only compete with the GPU for the host's memory bandwidth. These keep ahead of a
/// 64 GB/s link at 4 GB/s a core, which is what cached stores give.
inline constexpr std::size_t most_helpers = 15;

/// How a long copy is staged.
struct StagingPlan {
    Stores stores = Stores::streaming;
    unsigned helpers = 0;
    /// The most threads that may copy at once in the process.
    unsigned threads = 0;
    bool is_in_burst = false;
    /// How long the workers then stay awake for the next copy.
    Clock::duration linger{};
};

/// From this size, a copy lasts long enough to find the fewest workers that fill the link.
inline constexpr std::size_t least_adapted = 320 * mib;

/// How to write the ring for an upload of that size, or for a burst of it.
[[nodiscard]] Stores upload_stores(std::size_t bytes, unsigned helpers) noexcept;

/// Whether a copy that began now would be in a burst.
[[nodiscard]] bool is_in_burst() noexcept;

/// The part of `stage` for a long copy. Workers copy chunks between the ring and the user's memory,
/// while the calling thread queues runs of them on the stream. False means that the copy cannot be
/// staged.
[[nodiscard]] Result<bool> run_pipeline(Operation& operation, const StagedCopy& copy, Ring& ring,
                                        const StagingPlan& plan);

} // namespace ferrocu::detail
} // extern "C++"
