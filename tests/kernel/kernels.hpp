// The kernels of kernels.cu. Asking for an image also gives the simulator their stand-ins.
#pragma once

#include <span>

namespace test {

struct Mixed {
    char small;
    double large;
    short middle[3];
};

using Image = std::span<const unsigned char>;

[[nodiscard]] Image fatbin_image();
/// With no NUL at its end.
[[nodiscard]] Image ptx_image();
/// For compute 9.0.
[[nodiscard]] Image cubin_image();

/// Gives the stand-in of `scale` another name as well.
void stand_in_as_scale(const char* name);

} // namespace test
