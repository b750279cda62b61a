// Kernel launches.
#include "../registry.hpp"

#include <cstdint>

using namespace ferrocu::runtime;

namespace {

/// For any kernel, on any GPU.
bool is_possible(dim3 grid, dim3 block) {
    const auto is_within = [](dim3 sides, dim3 most) {
        return sides.x - 1 < most.x && sides.y - 1 < most.y && sides.z - 1 < most.z;
    };
    return is_within(grid, {INT32_MAX, 65535, 65535}) && is_within(block, {1024, 1024, 64}) &&
           block.x * block.y * block.z <= 1024;
}

} // namespace

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* wanted, const void* kernel,
                                void** arguments) {
    static_assert(sizeof(cudaLaunchAttribute) == sizeof(CUlaunchAttribute));
    return call([&] {
        auto [grid, block, shared_bytes, stream, attributes, count] = required(wanted);
        require(shared_bytes <= UINT32_MAX);
        // CUDA 13 passes on the driver's error for these.
        require(major_version > 12 || is_possible(grid, block), cudaErrorInvalidConfiguration);
        const CUlaunchConfig config{grid.x,
                                    grid.y,
                                    grid.z,
                                    block.x,
                                    block.y,
                                    block.z,
                                    static_cast<unsigned>(shared_bytes),
                                    named(stream),
                                    reinterpret_cast<CUlaunchAttribute*>(attributes),
                                    count};
        return cuLaunchKernelEx(&config, function_of(kernel), arguments, nullptr);
    });
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
    const cudaLaunchConfig_t config{grid, block, shared_bytes, stream, nullptr, 0};
    return cudaLaunchKernelExC(&config, kernel, arguments);
}

cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                                        size_t shared_bytes, cudaStream_t stream) {
    cudaLaunchAttribute attribute{};
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = 1;
    const cudaLaunchConfig_t config{grid, block, shared_bytes, stream, &attribute, 1};
    return cudaLaunchKernelExC(&config, kernel, arguments);
}

#ifdef FERROCU_PER_THREAD
#define __cudaLaunchKernel __cudaLaunchKernel_ptsz
#endif

extern "C" cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block,
                                          void** arguments, size_t shared_bytes,
                                          cudaStream_t stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}
