/// The thread's current device, as the runtime API sees it. The rest of the library has no need of
/// one: it is for `cudaMalloc`, `<<<>>>` and libraries that take no context.
export module ferrocu.share:current;

import ferrocu.std;
import ferrocu.error;
import ferrocu.device;
import ferrocu.context;

export extern "C++" namespace ferrocu {

/// What `cudaGetDevice` would say: the current context's GPU, or with none GPU 0. It opens nothing.
///
/// Errors: `expired` if the current context was destroyed.
[[nodiscard]] Result<Device> current_device();

/// What `cudaSetDevice` does: the GPU's primary context takes the place of the current one, and
/// stays open until the process ends.
[[nodiscard]] Result<> set_current_device(const Device& device);

/// Keeps a GPU current on this thread, then puts back the context before, or none, even if the
/// device was set again meanwhile. Drop it on that thread.
class [[nodiscard]] DeviceGuard {
public:
    [[nodiscard]] static Result<DeviceGuard> enter(const Device& device);

    DeviceGuard(DeviceGuard&& other) noexcept : pushed_(std::exchange(other.pushed_, false)) {}
    DeviceGuard& operator=(DeviceGuard&&) = delete;
    ~DeviceGuard();

private:
    DeviceGuard() = default;

    bool pushed_ = true;
};

} // namespace ferrocu

export extern "C++" namespace ferrocu::detail {

/// The GPU's primary context, which stays open until the process ends.
[[nodiscard]] Result<Context> lasting_primary(const Device& device);

/// Where a call to the runtime API would work: the current context, or else the primary context
/// of GPU 0. It is not made current.
[[nodiscard]] Result<Identity*> implied_context();

} // namespace ferrocu::detail
