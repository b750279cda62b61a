module;

#include "transfer/shapes.hpp"

/// The kernels that copy boxes and batches, and the memory that a kernel can reach.
module ferrocu.transfer:movers;

import ferrocu.std;
import ferrocu.error;
import ferrocu.memory;

extern "C++" namespace ferrocu::detail {

[[nodiscard]] Result<> launch_mover(const Lane& lane, const gpu::BoxWindow& job);
[[nodiscard]] Result<> launch_mover(const Lane& lane, const gpu::Moves& job);

/// Whether a built-in kernel on the lane can touch all of the region. The driver's copies refuse a
/// bad range, but a kernel would fault on it.
[[nodiscard]] bool is_in_reach(const Lane& lane, const Region& region);

/// The same for many ranges of untracked memory, asking the driver about few of them.
class Reach {
public:
    explicit Reach(const Lane& lane) noexcept : lane_(lane) {}

    [[nodiscard]] bool covers(std::uint64_t address, std::size_t bytes);

private:
    const Lane& lane_;
    /// The lowest address seen in each allocation, by its end.
    std::map<std::uint64_t, std::uint64_t> known_;
};

} // namespace ferrocu::detail
