// The shape of a copy or fill. A linear one is a box of one row.
#pragma once

#include "core/region.hpp"

namespace ferrocu::sim {

struct Extent {
    std::size_t width = 0; // in bytes
    std::size_t height = 1;
    std::size_t depth = 1;

    bool empty() const { return width == 0 || height == 0 || depth == 0; }
};

/// Where a box starts, and the bytes from one row and one slice to the next.
struct Layout {
    CUdeviceptr address = 0;
    Expect expect = Expect::any;
    std::size_t pitch = 0;
    std::size_t slice = 0;
};

/// a * b + c, refused if it overflows.
inline std::size_t multiply_add(std::size_t a, std::size_t b, std::size_t c) {
    require(b == 0 || a <= (SIZE_MAX - c) / b);
    return a * b + c;
}

/// The bytes from the first of a box that is not empty to its last.
inline std::size_t span_of(const Layout& layout, const Extent& extent) {
    return multiply_add(extent.depth - 1, layout.slice,
                        multiply_add(extent.height - 1, layout.pitch, extent.width));
}

} // namespace ferrocu::sim
