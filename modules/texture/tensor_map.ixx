module;

#include <ferrocu/try.hpp>

#include <cuda.h>

/// Descriptions of tensors for `cp.async.bulk.tensor`.
export module ferrocu.texture:tensor_map;

import ferrocu.std;
import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.memory;
import ferrocu.kernel;

extern "C++" {
export namespace ferrocu {

/// Axes are in the order of the kernel's coordinates, the one that varies fastest first. Lengths
/// count elements.
struct TensorMapOptions {
    /// One to five axes.
    std::vector<std::size_t> shape;
    /// What one copy moves: up to 256 along each axis, and a multiple of 16 bytes along the first.
    std::vector<std::size_t> tile;
    /// The step along each axis but the first, a multiple of 16 bytes. With none, there are no
    /// gaps.
    std::vector<std::size_t> strides{};
    /// The bytes across which a tile's rows are swizzled in shared memory: 0, 32, 64 or 128.
    unsigned swizzle = 0;
    /// The bytes that L2 fetches at a time: 0 for its own choice, 64, 128 or 256.
    unsigned l2_promotion = 0;
    /// What lies outside a tensor of reals is read as NaN, and not as 0.
    bool fills_with_nan = false;
};

namespace detail {
[[nodiscard]] Result<> encode_tensor_map(CUtensorMap& map, const Region& memory,
                                         ArgumentType element, bool is_signed,
                                         const TensorMapOptions& options);
}

/// A kernel's argument for a `const __grid_constant__ CUtensorMap`. The launch writes the memory,
/// unless that is a span of const elements.
///
/// Errors: `invalid_argument`, which names the rule that was broken; `unsupported` before
/// compute 9.0.
template <GpuMemory M, class T = detail::ValueOf<M>>
    requires(sizeof(T) <= 8 && (sizeof(T) & (sizeof(T) - 1)) == 0)
[[nodiscard]] Result<Tracked<CUtensorMap>> tensor_map(M&& memory, const TensorMapOptions& options) {
    const detail::Region region = detail::region_by_type(memory);
    CUtensorMap map{};
    FERROCU_TRY(detail::encode_tensor_map(map, region, detail::argument_type<T>(),
                                          std::is_signed_v<T>, options));
    return detail::TrackedAccess::make(map, {region});
}

} // namespace ferrocu
} // extern "C++"
