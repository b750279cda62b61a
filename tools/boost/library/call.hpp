// One of the program's calls, in a form that all the entry points share.
#pragma once

#include "../tally.hpp"

#include <cuda.h>

#include <cstddef>
#include <optional>
#include <span>

#include <ferrocu/support.hpp>

namespace ferrocu::boost {

/// Under this, waking the workers takes about as long as they save.
inline constexpr std::size_t least_taken = detail::mib;

/// One end of a copy. A range is a box of one row.
struct Side {
    /// What the call says that it is.
    CUmemorytype type = CU_MEMORYTYPE_UNIFIED;
    std::uint64_t base = 0;
    std::size_t pitch = 0;
    std::size_t rows = 1;
    std::size_t x = 0;
    std::size_t y = 0;
    std::size_t z = 0;
};

struct Copy {
    /// The most that a `size_t` holds, if they are more.
    [[nodiscard]] std::size_t bytes() const noexcept {
        std::size_t product = 0;
        return __builtin_mul_overflow(width, height, &product) ||
                       __builtin_mul_overflow(product, depth, &product)
                   ? SIZE_MAX
                   : product;
    }

    Side from;
    Side to;
    std::size_t width = 0;
    std::size_t height = 1;
    std::size_t depth = 1;
};

enum class Shape { range, box, batch };

struct Call {
    Shape shape;
    std::span<const Copy> copies;
    std::size_t bytes;
    /// Never null.
    CUstream stream;
    bool is_blocking;
    /// Makes the program's own call, for no more than this many bytes at the start of each copy.
    detail::FunctionRef<CUresult(std::size_t)> call_driver;
};

/// Null unless a report is wanted.
extern Tally* tally;

inline void count_passed(Reason reason, std::size_t bytes) noexcept {
    if (tally != nullptr) [[unlikely]] {
        // A size that no copy has is a mistake of the program's, and would spoil the sum.
        constexpr std::size_t largest = std::size_t{1} << 48U;
        tally->passed[static_cast<std::size_t>(reason)].add(bytes < largest ? bytes : 0);
    }
}

/// The direction of a call that the engine can make just as the driver would.
[[nodiscard]] tl::expected<Direction, Reason> examine(const Call& call) noexcept;

/// Whether work that was queued on the stream now would wait for nothing.
[[nodiscard]] bool is_idle(CUstream stream) noexcept;

/// Makes a large call through the engine if it may, and else through the driver.
[[nodiscard]] CUresult make(const Call& call) noexcept;

/// Whether this thread is in a call to the engine, whose own calls must reach the driver.
[[nodiscard]] bool is_in_engine() noexcept;

/// Until it is dropped, this thread's queries and waits cannot invalidate another's capture.
class RelaxedCapture {
public:
    RelaxedCapture() noexcept
        : is_set_(cuThreadExchangeStreamCaptureMode(&mode_) == CUDA_SUCCESS) {}
    RelaxedCapture(const RelaxedCapture&) = delete;
    RelaxedCapture& operator=(const RelaxedCapture&) = delete;
    ~RelaxedCapture() {
        if (is_set_ && cuThreadExchangeStreamCaptureMode(&mode_) != CUDA_SUCCESS) {
            cuThreadExchangeStreamCaptureMode(&mode_);
        }
    }

private:
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
    bool is_set_;
};

} // namespace ferrocu::boost
