module;

#include <cuda.h>

/// What the staging engine needs to know of a copy, whatever its shape.
module ferrocu.transfer:cargo;

import ferrocu.std;
import ferrocu.error;
import :ring;
import :stores;

extern "C++" namespace ferrocu::detail {

enum class Direction { up, down };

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

    /// Starts fetching the user's memory, for a short transfer to find it in the cache.
    virtual void warm() const noexcept {}

    /// Whether it may be staged after all. That is asked once the workers are waking and a
    /// download is on its way, where asking costs nothing, and before the user's memory is touched.
    [[nodiscard]] virtual Result<bool> is_fit() const { return true; }

    const Direction direction;
    const std::size_t bytes;
    /// How many contiguous bytes the host could copy in the time that handling these takes.
    std::size_t effort;

protected:
    /// Copies between the user's memory and the ring, whichever way the cargo goes.
    inline void copy_across(std::byte* user, std::byte* ring, std::size_t length,
                            Stores stores) const noexcept {
        const bool is_upload = direction == Direction::up;
        // A face's rows are one number each, and a call would take longer than the copy.
        if (length == 8) {
            std::memcpy(is_upload ? ring : user, is_upload ? user : ring, 8);
        } else {
            copy_host(is_upload ? user : ring, is_upload ? ring : user, length, stores);
        }
    }

    /// Queues a plain copy between the window and the GPU, likewise.
    [[nodiscard]] Result<> ship_across(CUstream stream, const Window& window,
                                       std::uint64_t device) const;
};

} // namespace ferrocu::detail
