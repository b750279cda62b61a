module;

#include <cuda.h>

/// How far a stream has come through a ring.
export module ferrocu.transfer.progress;

export import ferrocu.std;
export import ferrocu.error;

extern "C++" {
export namespace ferrocu::detail {

/// Positions count bytes and only grow. Each queued run ends in an event, which costs the link
/// nothing, whereas cuStreamWriteValue would idle it for 2 us.
///
/// The events are the context's, and end with it. That context is current, in relaxed capture mode,
/// for every call here.
class Progress {
public:
    /// Starts afresh, with new events. If it fails, some may be left to destroy.
    [[nodiscard]] Result<> start();

    /// The end of what was queued, by this transfer or by earlier ones on its stream.
    [[nodiscard]] std::size_t queued() const noexcept { return queued_; }

    /// The end of what the stream was last seen to have finished with.
    [[nodiscard]] std::size_t landed() const noexcept { return landed_; }

    /// Brings `landed` up to date.
    [[nodiscard]] Result<> poll();

    /// Whether the stream has finished with all of it.
    [[nodiscard]] bool is_idle() noexcept;

    /// Says that the work just queued reaches `position`. If the newest mark is less than `spacing`
    /// past the one before, it is moved there, so that there are fewer to ask about.
    [[nodiscard]] Result<> advance(CUstream stream, std::size_t position, std::size_t spacing = 0);

    /// Moves on to `position`. The `in_use` bytes before it count as landed once what is now queued
    /// has.
    void skip_to(std::size_t position, std::size_t in_use) noexcept;

    void destroy_events() noexcept;

private:
    struct Mark {
        std::size_t position = 0;
        CUevent event = nullptr;
    };

    [[nodiscard]] Mark& mark(std::size_t index) noexcept {
        return marks_[(oldest_ + index) % marks_.size()];
    }
    void set_all_finished() noexcept;

    std::size_t queued_ = 0;
    std::size_t landed_ = 0;
    std::size_t oldest_ = 0;
    std::size_t pending_ = 0;
    /// As many as a download has runs in flight. Past that, the newest is recorded again.
    std::array<Mark, 16> marks_{};
};

} // namespace ferrocu::detail
} // extern "C++"
