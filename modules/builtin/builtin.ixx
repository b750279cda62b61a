module;

#include "gpu/shapes.hpp"

#include <cuda.h>

/// The kernels that are embedded in the library, and their launches. Their source is in gpu/.
export module ferrocu.builtin;

export import ferrocu.tracking;
export import ferrocu.memory;
export import ferrocu.kernel;
export import ferrocu.builtin.number;

extern "C++" {
export namespace ferrocu::detail {

enum class BuiltIn : std::uint8_t {
    fill,
    series,
    random,
    reorder,
    move_box,
    move_pieces,
    transpose,
    count
};

/// Launches a kernel with its one argument. If the built-in kernels are not in the context yet,
/// this loads them, and so waits for its queued work.
///
/// Errors: `unsupported`, naming the driver or the GPU that is needed.
[[nodiscard]] Result<> launch_built_in(BuiltIn kernel, Operation& operation, const Grid& grid,
                                       const void* job);

// These fill, generate and reorder. Each can be captured, and does nothing for no elements. Errors:
// `invalid_argument` if lengths differ or the destination overlaps an input; those of `launch`.

/// Repeats a value of any size, at any alignment.
[[nodiscard]] Result<> launch_fill(Operation& operation, const Region& to,
                                   std::span<const std::byte> value);

/// `to[i] = start + i * step`. Integers wrap; the rest is one fused operation on doubles.
[[nodiscard]] Result<> launch_series(Operation& operation, const Region& to, Number start,
                                     Number step);

/// Uniform integers in [low, high], or reals in [low, high). `to[i]` depends only on `i` and these
/// arguments. Errors: also `invalid_argument` unless the bounds are finite and in order.
[[nodiscard]] Result<> launch_random(Operation& operation, const Region& to, Number low,
                                     Number high, std::uint64_t seed);

/// `to[i] = from[indices[i]]`, or for a scatter `to[indices[i]] = from[i]`. An index that is out of
/// range gives zero bytes or no write, and is reported in `failures` unless that is empty.
[[nodiscard]] Result<> launch_reorder(Operation& operation, const Region& from,
                                      const Region& indices, const Region& to,
                                      std::size_t element_size, NumberType index, bool is_scatter,
                                      const Region& failures);

/// The context's table for such reports, which its next waits then read.
[[nodiscard]] Result<Region> index_failure_table(ContextRecord& root);

/// These copy boxes, batches, and column-major arrays to row-major ones.
[[nodiscard]] Result<> launch_copy(Operation& operation, const gpu::BoxWindow& job);
[[nodiscard]] Result<> launch_copy(Operation& operation, const gpu::Moves& job);
[[nodiscard]] Result<> launch_copy(Operation& operation, const gpu::Transposition& job);

/// Whether a built-in kernel in the operation is loaded, and can touch all of the region. The
/// driver's copies refuse a bad range, but a kernel would fault on it.
[[nodiscard]] bool is_in_reach(Operation& operation, const Region& region);

} // namespace ferrocu::detail
} // extern "C++"
