/// The staging engine: workers copy between pageable memory and a pinned ring, while the calling
/// thread queues the ring's other side on the stream.
module ferrocu.transfer:staging;

import ferrocu.std;
import ferrocu.error;
import ferrocu.memory;
import :stores;

namespace ferrocu::detail {

enum class Direction { up, down };

/// A part of the ring, as the host and as a kernel see it.
struct Window {
    std::byte* host;
    std::uint64_t device;
    std::size_t bytes;
};

/// What one transfer moves, laid out as a single run of bytes.
class Cargo {
public:
    Cargo(Direction way, std::size_t size) noexcept : direction(way), bytes(size), effort(size) {}
    Cargo(const Cargo&) = delete;
    Cargo& operator=(const Cargo&) = delete;
    virtual ~Cargo() = default;

    /// Copies the bytes at `offset` between the user's memory and the window, on any thread.
    virtual void handle(std::size_t offset, const Window& window, Stores stores) const noexcept = 0;

    /// Queues their move between the window and the GPU, on the calling thread.
    [[nodiscard]] virtual Result<> ship(std::size_t offset, const Window& window) const = 0;

    const Direction direction;
    const std::size_t bytes;
    /// How many contiguous bytes the host could copy in the time that handling these takes.
    std::size_t effort;
};

/// Moves the cargo on a stream that is not being captured. When it returns, the user's memory is
/// finished with. False means that nothing was done, and that it is for the driver to do.
[[nodiscard]] Result<bool> stage(const Lane& lane, const Cargo& cargo);

} // namespace ferrocu::detail
