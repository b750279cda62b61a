// The library's record of the kernels and variables that the runtime API has loaded.
#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.context.detail;
import ferrocu.kernel.detail;

namespace ferrocu::detail {
namespace {

/// The runtime does not say which file a kernel is from, so all count as one module.
struct RuntimeKernels {
    static RuntimeKernels& of(ContextRecord& root) {
        return *static_cast<RuntimeKernels*>(root.get(
            Slot::runtime_kernels, [&] { return std::make_shared<RuntimeKernels>(root.ref()); }));
    }

    explicit RuntimeKernels(const ContextRef& context)
        : code(std::make_shared<const TrackedObject>(Release{.context = context})) {}

    const std::shared_ptr<const TrackedObject> code;
    SpinLock lock;
    std::map<CUkernel, Kernel> kernels;
};

} // namespace

CudaError runtime_error(int code, const char* name, bool is_kernel) {
    constexpr int invalid_symbol = 13;
    constexpr int insufficient_driver = 35;
    constexpr int invalid_function = 98;
    const char* operation = is_kernel ? "find a kernel" : "find a variable";
    if (code == (is_kernel ? invalid_function : invalid_symbol)) {
        return {ErrorKind::invalid_argument, operation,
                is_kernel ? "it is not a __global__ function"
                          : "it is not a __device__ or __constant__ variable"};
    }
    if (code == insufficient_driver) {
        return {ErrorKind::driver_mismatch, operation,
                "the program's CUDA runtime is newer than the driver"};
    }
    return {static_cast<CUresult>(code), operation, name};
}

Result<Kernel> runtime_kernel(const Context& context, CUkernel handle,
                              std::size_t parameter_count) {
    FERROCU_TRY(check_thread());
    ContextRecord& root = *record_of(context).root;
    RuntimeKernels& known = RuntimeKernels::of(root);
    {
        const std::scoped_lock lock(known.lock);
        if (const auto found = known.kernels.find(handle); found != known.kernels.end()) {
            return found->second;
        }
    }
    const auto kernel = FERROCU_TRY(
        KernelAccess::open({root.ref(), known.code, handle, {}, true}, nullptr,
                           {.count = parameter_count})
            .map_error([](const CudaError& error) { return error.during("load a kernel"); }));
    const std::scoped_lock lock(known.lock);
    return known.kernels.emplace(handle, kernel).first->second;
}

Result<Region> runtime_variable(const Context& context, std::size_t bytes,
                                const std::function<Result<void*>()>& find) {
    ContextRecord& root = *record_of(context).root;
    const auto scope = FERROCU_TRY(root.enter());
    const auto address = reinterpret_cast<std::uintptr_t>(FERROCU_TRY(find()));
    return RuntimeKernels::of(root).code->region(Access::write).part(address, bytes);
}

} // namespace ferrocu::detail
