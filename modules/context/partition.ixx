module;

#include <cuda.h>

/// Dividing a GPU's SMs.
export module ferrocu.context:partition;

import ferrocu.std;
import ferrocu.error;
import ferrocu.device;

export extern "C++" namespace ferrocu::detail {

/// One division of a GPU's SMs into equal groups. Only groups of one division are disjoint.
struct SmSplit {
    std::vector<CUdevResource> groups;
    /// The SMs that no group took; there may be none.
    CUdevResource rest{};
};

/// A GPU's SMs, and the sizes in which they can be handed out.
class SmSupply {
public:
    /// Errors: `unsupported` on a driver older than CUDA 12.4.
    [[nodiscard]] static Result<SmSupply> of(const Device& device);

    /// `wanted`, rounded down to the architecture's step and up to its minimum.
    [[nodiscard]] unsigned round(unsigned wanted) const noexcept;

    /// As many groups of `size` SMs as the GPU has.
    [[nodiscard]] Result<SmSplit> split(unsigned size) const;

    /// The smallest groups there are, to be merged into parts of any size.
    [[nodiscard]] Result<SmSplit> split_finely() const;

private:
    [[nodiscard]] Result<SmSplit> split(unsigned size, unsigned flags) const;

    CUdevResource all_{};
    unsigned minimum_ = 0;
    unsigned step_ = 0;
};

} // namespace ferrocu::detail
