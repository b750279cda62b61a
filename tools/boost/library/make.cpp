// Making a call through the engine. It reads its source, and returns, no earlier than the driver
// would, and it waits for its stream only where the driver would.
#include <ferrocu.h>

#include <chrono>

#include "call.hpp"

namespace ferrocu::boost {
namespace {

/// The driver reads this much of an asynchronous upload at once. For more, it waits for the stream.
constexpr std::size_t read_at_once = 2 * detail::mib;

/// The driver copies this much by the program's own call. It so judges the arguments and the
/// thread's capture mode, and puts the copy after all that it should follow.
constexpr std::size_t short_head = 4 * detail::kib;

thread_local bool in_engine = false;

/// The stream may only be finishing the last copy, and otherwise its GPU is behind anyway.
bool is_soon_idle(CUstream stream) noexcept {
    const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
    while (!is_idle(stream)) {
        if (std::chrono::steady_clock::now() >= end) {
            return is_idle(stream);
        }
    }
    return true;
}

/// How much of a call the driver makes first. With none, nothing is waited for.
tl::expected<std::size_t, Reason> head_of(const Call& call, Direction direction) noexcept {
    // The driver makes some batches in the background, so none may wait for earlier work.
    const bool is_batch = call.shape == Shape::batch;
    if (!is_batch && (call.is_blocking || direction == Direction::down)) {
        return short_head;
    }
    if (is_soon_idle(call.stream)) {
        return is_batch || call.bytes > read_at_once ? short_head : 0;
    }
    if (call.shape == Shape::range && call.bytes >= read_at_once + least_taken) {
        return read_at_once;
    }
    return tl::unexpected(Reason::busy_stream);
}

std::uint64_t staged_bytes() noexcept {
    ferrocu_staging_state state{};
    ferrocu_staging_get_state(&state);
    return state.staged_bytes;
}

bool wait_for(CUstream stream) noexcept {
    const RelaxedCapture relaxed;
    return cuStreamSynchronize(stream) == CUDA_SUCCESS;
}

/// A range goes on after its head. Any other shape is copied whole.
bool stage(const Call& call, const Copy& copy, std::size_t head) noexcept {
    const std::size_t skipped = call.shape == Shape::range ? head : 0;
    const auto start = [&](const Side& side) {
        return reinterpret_cast<void*>(side.base + skipped);
    };
    const auto placement = [&](const Side& side) {
        return ferrocu_placement{{side.pitch, side.rows, side.z + copy.depth},
                                 {side.x, side.y, side.z}};
    };
    in_engine = true;
    const ferrocu_status status =
        call.shape == Shape::box
            ? ferrocu_copy_box(call.stream, start(copy.from), placement(copy.from), start(copy.to),
                               placement(copy.to), {copy.width, copy.height, copy.depth}, 1)
            : ferrocu_copy(call.stream, start(copy.from), start(copy.to), copy.width - skipped);
    in_engine = false;
    return status == FERROCU_OK;
}

/// False if the data may not all have been moved.
bool take(const Call& call, Direction direction, std::size_t head) noexcept {
    const bool is_landed = direction == Direction::down && call.shape != Shape::batch;
    if (head != 0 && !is_landed && !wait_for(call.stream)) {
        return false;
    }
    const auto start = std::chrono::steady_clock::now();
    const std::uint64_t before = staged_bytes();
    for (const Copy& copy : call.copies) {
        if (!stage(call, copy, head)) {
            return false;
        }
    }
    // The driver returns with microseconds of an upload left to land, and the engine with far more.
    // Nor does the engine wait for a download whose range is pinned from the end of the head on.
    if (head != 0 && !wait_for(call.stream)) {
        return false;
    }
    if (const std::uint64_t staged = staged_bytes() - before; staged == 0) {
        count_passed(Reason::not_staged, call.bytes);
    } else if (tally != nullptr) {
        const std::chrono::nanoseconds time = std::chrono::steady_clock::now() - start;
        Taken& taken = tally->taken[static_cast<std::size_t>(direction)];
        taken.add(call.bytes);
        taken.staged_bytes += staged;
        taken.nanoseconds += static_cast<std::uint64_t>(time.count());
    }
    return true;
}

} // namespace

bool is_in_engine() noexcept {
    return in_engine;
}

CUresult make(const Call& call) noexcept {
    const auto pass = [&](Reason reason) {
        count_passed(reason, call.bytes);
        return call.call_driver(SIZE_MAX);
    };
    const auto direction = examine(call);
    const auto head = direction.and_then([&](Direction way) { return head_of(call, way); });
    if (!head) {
        return pass(head.error());
    }
    if (const CUresult code = *head != 0 ? call.call_driver(*head) : CUDA_SUCCESS;
        code != CUDA_SUCCESS) {
        count_passed(Reason::arguments, call.bytes);
        return code;
    }
    // Neither side has changed but by this copy, so the driver can make all of it again.
    return take(call, *direction, *head) ? CUDA_SUCCESS : pass(Reason::failed);
}

} // namespace ferrocu::boost
