#include "problem.hpp"

#include <algorithm>
#include <cmath>

namespace heat {
namespace {

void step_on_host(const double* now, double* next, Cells cells) {
    for_each_cell(cells, [&](auto x, auto y, auto z) { step_cell(now, next, cells, x, y, z); });
}

} // namespace

std::array<int, 3> ranks_along(int ranks) {
    std::array<int, 3> along{};
    MPI_Dims_create(ranks, 3, along.data());
    return along;
}

Block block_of(int rank, int ranks, std::size_t side) {
    const std::array<int, 3> along = ranks_along(ranks);
    Block block;
    int stride = 1;
    for (std::size_t axis = 0; axis < 3; ++axis) {
        const int place = rank / stride % along[axis];
        const auto start = [&](int index) {
            return side * static_cast<std::size_t>(index) / static_cast<std::size_t>(along[axis]);
        };
        block.origin[axis] = start(place);
        block.size[axis] = start(place + 1) - start(place);
        block.neighbours[axis] = {place > 0 ? rank - stride : MPI_PROC_NULL,
                                  place + 1 < along[axis] ? rank + stride : MPI_PROC_NULL};
        stride *= along[axis];
    }
    return block;
}

std::vector<double> initial(const Block& block) {
    std::vector<double> values(block.cells().with_halo());
    // Rough and with no symmetry, so that a halo that is misplaced by one cell shows.
    for_each_cell(block.cells(), [&](auto x, auto y, auto z) {
        const std::size_t mixed =
            7 * (block.origin[0] + x) + 29 * (block.origin[1] + y) + 53 * (block.origin[2] + z);
        values[block.cells().at(x, y, z)] = static_cast<double>(mixed % 101) / 100;
    });
    return values;
}

double error_of(const std::vector<double>& result, const Block& block, std::size_t side,
                std::size_t steps) {
    const Block cube{.size = {side, side, side}};
    std::vector<double> now = initial(cube);
    std::vector<double> next(now.size());
    for (std::size_t step = 0; step < steps; ++step) {
        step_on_host(now.data(), next.data(), cube.cells());
        now.swap(next);
    }
    double error = 0;
    for_each_cell(block.cells(), [&](auto x, auto y, auto z) {
        const double wanted =
            now[cube.cells().at(block.origin[0] + x, block.origin[1] + y, block.origin[2] + z)];
        const double off = std::abs(result[block.cells().at(x, y, z)] - wanted);
        error = std::isnan(off) ? HUGE_VAL : std::max(error, off);
    });
    return error;
}

} // namespace heat
