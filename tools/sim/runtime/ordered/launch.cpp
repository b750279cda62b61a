// Kernel launches.
#include "../registry.hpp"

#include <cstdint>

using namespace ferrocu::runtime;

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* wanted, const void* kernel,
                                void** arguments) {
    static_assert(sizeof(cudaLaunchAttribute) == sizeof(CUlaunchAttribute));
    return call([&] {
        const auto& [grid, block, shared_bytes, stream, attributes, count] = required(wanted);
        require(shared_bytes <= UINT32_MAX);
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
