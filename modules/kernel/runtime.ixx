module;

#include <ferrocu/try.hpp>

#include <cuda.h>

/// The kernels and variables of a `.cu` file. Only the templates call the runtime API, so it is the
/// user's program that links it.
export module ferrocu.kernel:runtime;

import ferrocu.std;
import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.context;
import ferrocu.stream;
import ferrocu.memory;
import :grid;
import :launch;
import :typed;

extern "C++" {
export namespace ferrocu::detail {

/// The runtime's error, whose numbers are the driver's.
[[nodiscard]] CudaError runtime_error(int code, const char* name, bool is_kernel);

[[nodiscard]] Result<Kernel> runtime_kernel(const Context& context, CUkernel handle,
                                            std::size_t parameter_count);

/// `find` gives the address, with the context current.
[[nodiscard]] Result<Region> runtime_variable(const Context& context, std::size_t bytes,
                                              const std::function<Result<void*>()>& find);

#ifdef __CUDACC__
[[nodiscard]] inline Result<> check_runtime(cudaError_t code, bool is_kernel) {
    if (code == cudaSuccess) [[likely]] {
        return {};
    }
    // It is reported here, and must not be found again after the user's next launch.
    cudaGetLastError();
    return fail(runtime_error(code, cudaGetErrorName(code), is_kernel));
}
#endif

} // namespace ferrocu::detail

#ifdef __CUDACC__
export namespace ferrocu {

/// A `__global__` function, for its attributes and occupancy. The first call for a context loads
/// it, which may wait for that context's work.
///
/// Errors: `invalid_argument` for any other function; `compilation` if it has no code for the GPU.
template <class... P>
[[nodiscard]] Result<TypedKernel<void(P...)>> kernel_of(const Context& context,
                                                        void (*function)(P...)) {
    cudaKernel_t handle = nullptr;
    FERROCU_TRY(detail::check_runtime(
        cudaGetKernel(&handle, reinterpret_cast<const void*>(function)), true));
    return FERROCU_TRY(detail::runtime_kernel(context, handle, sizeof...(P)))
        .template as<void(P...)>();
}

/// Queues a `__global__` function, as `TypedKernel::launch` does.
///
///     FERROCU_TRY(ferrocu::launch(stream, Grid::covering(data.size()), scale, data, 2));
template <class... P, class... A>
[[nodiscard]] Result<> launch(const Stream& stream, const Grid& grid, void (*function)(P...),
                              A&&... arguments) {
    return FERROCU_TRY(kernel_of(stream.context(), function))
        .launch(stream, grid, std::forward<A>(arguments)...);
}

/// The elements of a `__device__` or `__constant__` variable, as from `Module::global`. The span
/// expires with the last copy of the context.
///
/// Errors: `invalid_argument` for any other variable.
template <class Variable, Element T = std::remove_all_extents_t<Variable>>
[[nodiscard]] Result<DeviceSpan<T>> global_of(const Context& context, Variable& variable) {
    const auto find = [&]() -> Result<void*> {
        void* address = nullptr;
        FERROCU_TRY(detail::check_runtime(
            cudaGetSymbolAddress(&address, static_cast<const void*>(&variable)), false));
        return address;
    };
    return detail::SpanAccess::make<T, MemoryKind::device>(
        FERROCU_TRY(detail::runtime_variable(context, sizeof(Variable), find)));
}

} // namespace ferrocu
#endif
} // extern "C++"
