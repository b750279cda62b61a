/// Holds a launch's arguments against its kernel's signature.
export module ferrocu.kernel.check;

export import ferrocu.kernel.detail;

extern "C++" {
export namespace ferrocu::detail {

/// Errors: `invalid_argument`, which names the argument and both types.
[[nodiscard]] Result<> check_arguments(const KernelState& kernel, const Device& device,
                                       std::span<const ArgumentType> types, void** arguments);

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
