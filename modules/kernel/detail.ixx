module;

#include <cuda.h>

/// A loaded kernel's state, and the launch that the built-in kernels share.
export module ferrocu.kernel.detail;

export import ferrocu.tracking;
export import ferrocu.context;
export import ferrocu.kernel;

extern "C++" {
export namespace ferrocu::detail {

struct KernelState {
    Context context;
    /// The library that it is in, if that is ours to unload.
    std::shared_ptr<const TrackedObject> code;
    CUkernel handle;
    std::string name;
    /// The kernel as loaded in `context`, which spares the driver looking for it.
    CUfunction function = nullptr;
    KernelAttributes attributes{};
    /// None if the driver cannot tell.
    std::optional<std::vector<std::size_t>> parameter_sizes{};
};

struct KernelAccess {
    /// Loads the kernel into its context, and fills in what the driver knows of it.
    [[nodiscard]] static Result<Kernel> open(KernelState state);
};

/// Checks the count of blocks, and launches. The context is current.
[[nodiscard]] Result<> launch_kernel(CUstream stream, CUfunction kernel, const Grid& grid,
                                     void** arguments);

} // namespace ferrocu::detail
} // extern "C++"
