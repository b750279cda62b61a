// Reads the declarations of kernels out of PTX text.
#pragma once

#include "core/module.hpp"

#include <string_view>

namespace ferrocu::sim {

/// Reads the declarations only. Fails with CUDA_ERROR_INVALID_PTX.
Ptx parse_ptx(std::string_view text);

} // namespace ferrocu::sim
