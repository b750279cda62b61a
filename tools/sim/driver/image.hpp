// Finding the PTX in what a program loads.
#pragma once

#include "core/module.hpp"

namespace ferrocu::sim {

/// A module that is not yet in any context. Fails as the driver's loading calls do.
std::shared_ptr<Module> read_image(const void* image);

/// Whether the bytes of a file hold all that `read_image` would read.
bool is_whole_image(std::string_view bytes);

/// 90 for compute capability 9.0.
int architecture(CUdevice device);

} // namespace ferrocu::sim
