#pragma once

#include <span>

/// The fatbin of kernels.cu. On the simulator, this also defines the kernels' stand-ins.
[[nodiscard]] std::span<const unsigned char> kernel_image();
