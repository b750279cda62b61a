#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.kernel.detail;
import ferrocu.builtin;

namespace ferrocu::detail {
namespace {

constexpr int toolkit = CUDA_VERSION / 10 * 10;
constexpr ComputeCapability oldest_gpu{FERROCU_OLDEST_GPU / 10, FERROCU_OLDEST_GPU % 10};

CudaError unavailable(const Device& device) {
    const int driver = driver::version().value_or(0);
    const auto [major, minor] = device.properties().compute_capability;
    return {ErrorKind::unsupported, "launch a built-in kernel",
            driver < toolkit
                ? concat("the built-in kernels need a driver for CUDA ", format_version(toolkit),
                         " or later, and this one is for ", format_version(driver))
                : concat("the built-in kernels need a GPU of compute ", oldest_gpu.major, ".",
                         oldest_gpu.minor, " or later, and GPU ", device.ordinal(), " is ", major,
                         ".", minor)};
}

Result<CUkernel> find_kernel(const unsigned char* image, const char* name) {
    struct Loaded {
        std::mutex mutex;
        std::map<const unsigned char*, CUlibrary> libraries;
    };
    auto& [mutex, libraries] = process_wide<Loaded>();
    const std::scoped_lock lock(mutex);
    if (!libraries.contains(image)) {
        CUlibrary library = nullptr;
        FERROCU_TRY(
            api().library_load_data(&library, image, nullptr, nullptr, 0, nullptr, nullptr, 0));
        libraries[image] = library;
    }
    CUkernel kernel = nullptr;
    FERROCU_TRY(api().library_get_kernel(&kernel, libraries[image], name));
    return kernel;
}

} // namespace

bool has_built_ins(const Device& device) noexcept {
    return driver::version().value_or(0) >= toolkit &&
           device.properties().compute_capability >= oldest_gpu;
}

Result<> BuiltIn::launch_bytes(Operation& operation, const Grid& grid, void** arguments) {
    if (!has_built_ins(operation.root.device)) [[unlikely]] {
        return fail(unavailable(operation.root.device));
    }
    // The launch may load code too, if it is the first in its context.
    const RelaxedCaptureScope relaxed;
    if (handle_.load() == nullptr) [[unlikely]] {
        handle_ = FERROCU_TRY(find_kernel(image_, name_));
    }
    return launch_kernel(operation.stream, reinterpret_cast<CUfunction>(handle_.load()), grid,
                         arguments);
}

} // namespace ferrocu::detail
