/// The thread's current device, as the runtime API sees it. The rest of the library has no need of
/// one: it is for `cudaMalloc`, `<<<>>>` and libraries that take no context.
export module ferrocu.share:current;

import ferrocu.std;
import ferrocu.error;
import ferrocu.device;

extern "C++" {
export namespace ferrocu {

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
} // extern "C++"
