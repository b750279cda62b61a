// The simulator runs no device code, so each kernel has a host function that does the work of its
// whole grid. A program that only ever runs on a GPU needs none of this.
#include "kernels.hpp"

#include "kernels.fatbin.h"

#include <ferrocu_sim.h>

#include <cstddef>

namespace {

template <class T>
T read(void* argument) {
    return *static_cast<T*>(argument);
}

/// Null where the kernel would have faulted, which the simulator then reports as a GPU does.
template <class T>
T* on_host(void* argument, std::size_t count) {
    return static_cast<T*>(
        ferrocu_sim()->host_pointer(read<CUdeviceptr>(argument), count * sizeof(T)));
}

void scale(const ferrocu_sim_launch* /*launch*/, void** arguments) {
    const auto count = read<std::size_t>(arguments[1]);
    const auto factor = read<float>(arguments[2]);
    auto* data = on_host<float>(arguments[0], count);
    for (std::size_t i = 0; data != nullptr && i < count; ++i) {
        data[i] *= factor;
    }
}

void flag_sms(const ferrocu_sim_launch* launch, void** arguments) {
    for (const unsigned sm : std::span(launch->sms, launch->sm_count)) {
        if (auto* flags = on_host<unsigned>(arguments[0], sm + 1)) {
            flags[sm] = 1;
        }
    }
}

} // namespace

std::span<const unsigned char> kernel_image() {
    if (const ferrocu_sim_api* simulator = ferrocu_sim()) {
        const std::size_t scale_sizes[] = {sizeof(float*), sizeof(std::size_t), sizeof(float)};
        const std::size_t flag_sizes[] = {sizeof(unsigned*)};
        simulator->define_kernel("scale", scale, scale_sizes, 3);
        simulator->define_kernel("flag_sms", flag_sms, flag_sizes, 1);
    }
    return kernels_fatbin;
}
