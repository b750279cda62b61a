module;

#include <cuda.h>

/// Holds a launch's shape and arguments against its kernel.
export module ferrocu.kernel.check;

export import ferrocu.kernel.detail;

extern "C++" {
export namespace ferrocu::detail {

/// Errors: `invalid_argument`, which names the argument and both types.
[[nodiscard]] Result<> check_arguments(const KernelState& kernel, const Device& device,
                                       std::span<const ArgumentType> types, void** arguments);

/// The same for the types alone, as a caller declares the parameters.
[[nodiscard]] Result<> check_parameters(const KernelState& kernel,
                                        std::span<const ArgumentType> types);

/// Loads the kernel into the context that is current, if it is not there yet.
[[nodiscard]] Result<CUfunction> function_of(CUkernel kernel);

/// A context of the device is current.
[[nodiscard]] Result<KernelAttributes> attributes_on(const KernelState& kernel,
                                                     const Device& device);

/// "256", or "16 x 16 x 1".
[[nodiscard]] std::string format_count(const Dim3& count);

/// The threads in a block. Errors: `invalid_argument` if no GPU has such a block.
[[nodiscard]] Result<std::size_t> block_size(const Dim3& threads);

/// Compute 9.0 also brought dependent launches.
[[nodiscard]] inline bool has_clusters(const Device& device) noexcept {
    return device.properties().compute_capability.major >= 9;
}

/// The cluster of a launch that asks for this one. Errors: `invalid_argument`; `unsupported`.
[[nodiscard]] Result<Dim3> cluster_for(const KernelAttributes& kernel, const Dim3& wanted,
                                       const Device& device);

/// Whether kernels can use ordinary host memory, through the host's page tables or through HMM.
[[nodiscard]] Result<bool> can_read_pageable_memory(const Device& device);

enum class PointerTarget : std::uint8_t {
    /// CUDA's memory, or addresses that are reserved and may become that.
    cuda,
    /// Host memory that the process can read and CUDA does not know.
    pageable,
    unmapped,
};

/// Asks the driver, unless the address is in a page that was device memory when last asked about.
/// So it can be wrong only by answering `cuda`.
[[nodiscard]] Result<PointerTarget> target_of_pointer(std::uint64_t address);

} // namespace ferrocu::detail
} // extern "C++"
