#include <ferrocu/try.hpp>

#include "generators.fatbin.h"
#include "shapes.fatbin.h"

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking.caches;
import ferrocu.kernel.detail;
import ferrocu.builtin;

namespace ferrocu::detail {
namespace {

constexpr int toolkit = CUDA_VERSION / 10 * 10;
constexpr ComputeCapability oldest_gpu{FERROCU_OLDEST_GPU / 10, FERROCU_OLDEST_GPU % 10};

constexpr std::array<const unsigned char*, 2> images{generators_fatbin, shapes_fatbin};

struct Symbol {
    std::size_t image;
    const char* name;
};

/// In the order of `BuiltIn`.
constexpr std::array<Symbol, static_cast<std::size_t>(BuiltIn::count)> symbols{{
    {0, "ferrocu_fill"},
    {0, "ferrocu_series"},
    {0, "ferrocu_random"},
    {0, "ferrocu_reorder"},
    {1, "ferrocu_move_box"},
    {1, "ferrocu_move_pieces"},
    {1, "ferrocu_transpose"},
}};

/// They serve every context, and are never unloaded.
struct BuiltInKernels {
    std::mutex mutex;
    std::array<CUlibrary, images.size()> libraries{};
    std::array<CUkernel, symbols.size()> kernels{};
};

tl::unexpected<CudaError> needs_driver(int wanted, int driver) {
    return fail(ErrorKind::unsupported, "launch a built-in kernel",
                concat("the built-in kernels need a driver for CUDA ", format_version(wanted),
                       " or later, and this one is for ", format_version(driver)));
}

Result<> find_kernels(BuiltInKernels& all) {
    const std::scoped_lock lock(all.mutex);
    for (std::size_t i = 0; i < symbols.size(); ++i) {
        const auto [image, name] = symbols[i];
        if (CUlibrary library = nullptr; all.libraries[image] == nullptr) {
            FERROCU_TRY(api().library_load_data(&library, images[image], nullptr, nullptr, 0,
                                                nullptr, nullptr, 0));
            all.libraries[image] = library;
        }
        if (CUkernel kernel = nullptr; all.kernels[i] == nullptr) {
            FERROCU_TRY(api().library_get_kernel(&kernel, all.libraries[image], name));
            all.kernels[i] = kernel;
        }
    }
    return {};
}

Result<> load_into(ContextRecord& root) {
    const auto scope = FERROCU_TRY(root.enter());
    auto& all = process_wide<BuiltInKernels>();
    FERROCU_TRY(find_kernels(all));
    for (CUkernel kernel : all.kernels) {
        CUfunction function = nullptr;
        FERROCU_TRY(api().kernel_get_function(&function, kernel));
    }
    root.has_built_ins = true;
    return {};
}

Result<> load_if_supported(ContextRecord& root) {
    const int driver = FERROCU_TRY(driver::version());
    const auto capability = root.device.properties().compute_capability;
    // A cubin runs on every driver of its toolkit's major version.
    if (driver / 1000 < toolkit / 1000) {
        return needs_driver(toolkit / 1000 * 1000, driver);
    }
    if (capability < oldest_gpu) {
        return fail(ErrorKind::unsupported, "launch a built-in kernel",
                    concat("the built-in kernels need a GPU of compute ", oldest_gpu.major, ".",
                           oldest_gpu.minor, " or later, and GPU ", root.device.ordinal(), " is ",
                           capability.major, ".", capability.minor));
    }
    Result<> loaded = load_into(root);
    // A GPU that has no cubin needs the PTX, which only a driver as new as the toolkit reads.
    if (!loaded && loaded.error().code() == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
        return needs_driver(toolkit, driver);
    }
    return loaded;
}

void load_ahead(ContextRecord& root) {
    if (!root.lacks_built_ins && Timeline::all_idle(&root)) {
        // A generator tries again, and reports why not.
        const auto loaded = load_if_supported(root);
        root.lacks_built_ins = !loaded && loaded.error().kind() == ErrorKind::unsupported;
    }
}

/// Contexts and streams are made below this module. It runs before the constructors of statics,
/// which may make them.
[[gnu::constructor(101)]] void offer_built_ins() {
    built_in_loader = load_ahead;
}

} // namespace

Result<> launch_built_in(BuiltIn kernel, Operation& operation, const Grid& grid, const void* job) {
    if (!operation.root.has_built_ins) [[unlikely]] {
        FERROCU_TRY(retry_when_full([&] { return load_if_supported(operation.root); }));
    }
    CUkernel handle = process_wide<BuiltInKernels>().kernels[static_cast<std::size_t>(kernel)];
    void* argument = const_cast<void*>(job);
    // A partition's first launch sets the kernel up for it.
    const RelaxedCaptureScope relaxed;
    return launch_kernel(operation.stream, reinterpret_cast<CUfunction>(handle), grid, &argument);
}

} // namespace ferrocu::detail
