// One cell's step, which the GPU and the host share.
#pragma once

#include <cstddef>

#ifdef __CUDACC__
#define HEAT_ANYWHERE __host__ __device__
#else
#define HEAT_ANYWHERE
#endif

namespace heat {

/// A block of cells with a halo of one all round, x fastest. The sizes leave the halo out.
struct Cells {
    std::size_t nx;
    std::size_t ny;
    std::size_t nz;

    /// The halo is at 0 and at n + 1.
    [[nodiscard]] HEAT_ANYWHERE std::size_t at(std::size_t x, std::size_t y, std::size_t z) const {
        return (z * (ny + 2) + y) * (nx + 2) + x;
    }

    [[nodiscard]] HEAT_ANYWHERE std::size_t with_halo() const { return at(0, 0, nz + 2); }
};

/// An explicit step is stable up to 1/6.
inline constexpr double diffusion = 0.15;

HEAT_ANYWHERE inline void step_cell(const double* now, double* next, Cells cells, std::size_t x,
                                    std::size_t y, std::size_t z) {
    const double around = now[cells.at(x - 1, y, z)] + now[cells.at(x + 1, y, z)] +
                          now[cells.at(x, y - 1, z)] + now[cells.at(x, y + 1, z)] +
                          now[cells.at(x, y, z - 1)] + now[cells.at(x, y, z + 1)];
    const std::size_t here = cells.at(x, y, z);
    next[here] = now[here] + diffusion * (around - 6 * now[here]);
}

/// Calls `visit(x, y, z)` for each cell that is not in the halo.
template <class Visit>
void for_each_cell(Cells cells, const Visit& visit) {
    for (std::size_t z = 1; z <= cells.nz; ++z) {
        for (std::size_t y = 1; y <= cells.ny; ++y) {
            for (std::size_t x = 1; x <= cells.nx; ++x) {
                visit(x, y, z);
            }
        }
    }
}

} // namespace heat
