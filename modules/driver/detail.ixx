module;

#include <cuda.h>

/// The loaded driver, as the other modules call it.
export module ferrocu.driver.detail;

export import ferrocu.std;
export import ferrocu.driver;

extern "C++" {
export namespace ferrocu::detail {

/// Null until the driver is loaded.
extern std::atomic<const driver::Api*> loaded_api;
extern std::atomic<bool> was_forked;

/// The entry points, for code that holds a `Device` and so knows that `load` has succeeded.
[[nodiscard]] inline const driver::Api& api() noexcept {
    return *loaded_api.load(std::memory_order_acquire);
}

/// Whether this is a child of `fork`, where the driver is unusable and any lock may be held.
[[nodiscard]] inline bool is_forked_child() noexcept {
    return was_forked.load(std::memory_order_relaxed);
}

/// Whether destructors should leak: in a forked child, or once the driver may have shut down.
[[nodiscard]] bool should_leak() noexcept;

/// For a call that undoes an earlier one, and has no caller to report to. It gets a second try,
/// because giving up would leave the thread or the driver changed.
template <class Function, class... Arguments>
void call_with_retry(const driver::Entry<Function>& entry, Arguments... arguments) noexcept {
    if (entry.raw(arguments...) != CUDA_SUCCESS) [[unlikely]] {
        entry.raw(arguments...);
    }
}

} // namespace ferrocu::detail
} // extern "C++"
