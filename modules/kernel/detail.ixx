module;

#include <cuda.h>

/// A loaded kernel's state, and the launch that the built-in kernels share.
export module ferrocu.kernel.detail;

export import ferrocu.tracking;
export import ferrocu.context;
export import ferrocu.kernel;
export import ferrocu.kernel.signature;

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
    KernelSignature signature{};
    /// On the GPU of `context`.
    bool reads_pageable_memory = false;
};

struct KernelAccess {
    /// Loads the kernel into its context, and fills in what is known of it. `symbol` is its name in
    /// the image, or null to ask the driver.
    [[nodiscard]] static Result<Kernel> open(KernelState state, const char* symbol,
                                             KernelDeclaration declared);
};

/// Checks the count of blocks, and launches. The context is current.
[[nodiscard]] Result<> launch_kernel(CUstream stream, CUfunction kernel, const Grid& grid,
                                     void** arguments);

} // namespace ferrocu::detail
} // extern "C++"
