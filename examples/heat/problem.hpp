// The problem and its division among ranks: all that needs no GPU.
#pragma once

#include "stencil.hpp"

#include <mpi.h>

#include <array>
#include <vector>

namespace heat {

using Point = std::array<std::size_t, 3>;

/// One rank's part of a cube whose outside is kept at 0.
struct Block {
    Point origin{};
    Point size{};
    /// For each axis, the ranks below and above, or MPI_PROC_NULL at the cube's edge.
    std::array<std::array<int, 2>, 3> neighbours{};

    [[nodiscard]] Cells cells() const { return {size[0], size[1], size[2]}; }
};

/// How many ranks there are along each axis.
[[nodiscard]] std::array<int, 3> ranks_along(int ranks);

[[nodiscard]] Block block_of(int rank, int ranks, std::size_t side);

/// The block's temperatures at the start, with a halo of 0.
[[nodiscard]] std::vector<double> initial(const Block& block);

/// How far a block's result is from a serial computation of the whole cube on the host.
[[nodiscard]] double error_of(const std::vector<double>& result, const Block& block,
                              std::size_t side, std::size_t steps);

} // namespace heat
