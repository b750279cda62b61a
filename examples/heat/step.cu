#include "stencil.hpp"

extern "C" __global__ void heat_step(const double* now, double* next, heat::Cells cells) {
    const std::size_t x = blockIdx.x * blockDim.x + threadIdx.x + 1;
    const std::size_t y = blockIdx.y * blockDim.y + threadIdx.y + 1;
    const std::size_t z = blockIdx.z * blockDim.z + threadIdx.z + 1;
    if (x <= cells.nx && y <= cells.ny && z <= cells.nz) {
        heat::step_cell(now, next, cells, x, y, z);
    }
}
