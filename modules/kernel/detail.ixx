module;

#include <cuda.h>

/// A loaded kernel's state, and the launch that the built-in kernels share.
export module ferrocu.kernel.detail;

export import ferrocu.tracking;
export import ferrocu.context;
export import ferrocu.stream;
export import ferrocu.kernel;
export import ferrocu.kernel.signature;

extern "C++" {
export namespace ferrocu::detail {

struct KernelState {
    ContextRef context;
    /// The library that it is in. Null if that is not known.
    std::shared_ptr<const TrackedObject> code;
    CUkernel handle;
    /// If it is empty, `open` asks the driver.
    std::string name;
    /// Its attributes are ours to set.
    bool is_ours = false;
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

    [[nodiscard]] static const KernelState& state(const Kernel& kernel) noexcept {
        return *kernel.state_;
    }

    /// The last region is to spare, for the kernel's own code.
    [[nodiscard]] static Result<> launch(const Kernel& kernel, const Stream& stream,
                                         const Grid& grid, void** arguments,
                                         std::span<const ArgumentType> types,
                                         std::span<Region> regions) {
        return kernel.launch_bytes(stream, grid, arguments, types, regions);
    }
};

/// Checks the count of blocks, and launches. The context is current.
[[nodiscard]] Result<> launch_kernel(CUstream stream, CUfunction kernel, const Grid& grid,
                                     void** arguments);

} // namespace ferrocu::detail
} // extern "C++"
