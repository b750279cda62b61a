module;

#include <cuda.h>

/// The contexts that C callers were given. They own them, and may destroy them without telling us.
export module ferrocu.capi:contexts;

export import ferrocu;
export import ferrocu.tracking;

extern "C++" {
export namespace ferrocu::capi {

/// Gives up a new context, which is remembered until it is destroyed.
CUcontext hand_over(const Context& context);

/// Makes a green context on the SM groups that earlier ones use least, and hands it over.
[[nodiscard]] Result<Context> next_partition(const Device& device, unsigned sm_count);

/// The live context that was handed over last, or null.
[[nodiscard]] std::shared_ptr<detail::ContextRecord> latest_context();

/// Makes GPU 0's primary context current, if it is this one and the thread has none. A call of the
/// runtime API does so, and its callers go on to use the driver.
[[nodiscard]] Result<> leave_current(const detail::ContextRecord& context);

/// Destroys a context that was handed over.
[[nodiscard]] Result<> destroy_context(CUcontext handle);

} // namespace ferrocu::capi
} // extern "C++"
