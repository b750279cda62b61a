module;

#include <ferrocu/try.hpp>

#include <cuda.h>

/// Running an operation on memory, so that dropping the memory afterwards is safe.
export module ferrocu.memory:uses;

import ferrocu.std;
import ferrocu.error;
import ferrocu.context;
import ferrocu.stream;
import :block;

export extern "C++" namespace ferrocu {

/// For debugging: makes every operation wait for its stream, so that a fault is reported by the
/// call that caused it. Operations that are being captured do not wait. With no value, the
/// environment variable `FERROCU_SYNC` (on or off) decides.
void set_synchronous(std::optional<bool> on) noexcept;

} // namespace ferrocu

export extern "C++" namespace ferrocu::detail {

/// Whether operations wait for their streams. Errors: `invalid_setting`.
[[nodiscard]] Result<bool> is_synchronous();

/// Waits for a stream whose context is entered, unless it is being captured.
[[nodiscard]] Result<> wait_unless_captured(Timeline& timeline);

/// Where an operation queues its work. The context is entered.
struct Lane {
    Identity& root;
    CUstream stream;
    /// The caller waits for the stream afterwards, and has seen that it is not being captured.
    bool is_blocking = false;
};

/// Fails with `expired` if a region's buffer is gone.
[[nodiscard]] Result<> check_alive(std::span<const Region> regions);

/// Checks the regions, and orders the stream after whatever used their memory before their buffers.
[[nodiscard]] Result<> admit(Timeline& timeline, std::span<const Region> regions);

/// Notes that the work just queued uses the regions.
void note(Timeline& timeline, std::span<const Region> regions) noexcept;

/// Queues `work(Lane)` on the stream, as a use of the regions.
template <class Work>
[[nodiscard]] Result<> in_stream_order(const Stream& stream, std::span<const Region> regions,
                                       const Work& work) {
    const bool waits = FERROCU_TRY(is_synchronous());
    drain(Drain::if_due);
    Timeline& timeline = timeline_of(stream);
    const auto entered = FERROCU_TRY(enter(stream));
    FERROCU_TRY(admit(timeline, regions));
    Result<> result = work(Lane{timeline.core()->identity(), timeline.stream()});
    // Also after a failure, which may have come with part of the work queued.
    note(timeline, regions);
    if (waits && result) [[unlikely]] {
        result = wait_unless_captured(timeline);
    }
    return result;
}

/// The context that a live region's memory is in.
[[nodiscard]] Result<std::shared_ptr<Core>> core_of(const Region& region);

/// Waits until the library's queued operations are done with the block.
[[nodiscard]] Result<> wait_for_uses(Block& block);

/// Waits for the regions' earlier uses, and gives the context that their memory is in.
[[nodiscard]] Result<std::shared_ptr<Core>> settle(std::span<const Region> regions);

/// Waits for a stream, and gives the first of its failure and the work's own.
[[nodiscard]] Result<> finish(CUstream stream, Result<> work);

/// How far work on a blocking lane has come when it succeeds.
enum class Ending { queued, landed };

/// Runs `work(Lane)` on the default stream of the context that is entered, and waits for it.
template <class Work>
[[nodiscard]] Result<> blocking(Identity& root, const Work& work, Ending ending) {
    FERROCU_TRY(refuse_capture(CU_STREAM_LEGACY, "use the default stream",
                               "it would join a capture; pass a stream"));
    Result<> result = work(Lane{root, CU_STREAM_LEGACY, true});
    return result && ending == Ending::landed ? result
                                              : finish(CU_STREAM_LEGACY, std::move(result));
}

/// In stream order, or with no stream blocking, after the regions' earlier uses.
template <class Work>
[[nodiscard]] Result<> run_on(const Stream* stream, std::span<const Region> regions,
                              const Work& work, Ending ending = Ending::queued) {
    if (stream != nullptr) {
        return in_stream_order(*stream, regions, work);
    }
    const auto core = FERROCU_TRY(settle(regions));
    const auto entered = FERROCU_TRY(core->enter());
    return blocking(*core->identity().root, work, ending);
}

/// The blocks that were used in a capture. It keeps their memory from being reused.
class Holdings {
public:
    Holdings() = default;
    Holdings(const Holdings&) = delete;
    Holdings& operator=(const Holdings&) = delete;
    ~Holdings();

    /// Collects what is used in the capture with this id, on any stream that joins it.
    void start(std::uint64_t capture);
    void stop() noexcept;

    /// As `admit` and `note`, for a launch of the graph.
    [[nodiscard]] Result<> admit(Timeline& timeline) const;
    void note(Timeline& timeline) const noexcept;

private:
    friend void note(Timeline& timeline, std::span<const Region> regions) noexcept;

    [[nodiscard]] static Holdings* collecting(CUstream stream) noexcept;
    void add(Block* block);

    std::optional<std::uint64_t> capture_;
    std::set<Block*> blocks_;
};

} // namespace ferrocu::detail
