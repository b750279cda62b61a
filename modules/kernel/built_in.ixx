module;

#include <cuda.h>

/// Launching the kernels that are embedded in the library.
export module ferrocu.kernel:built_in;

import ferrocu.std;
import ferrocu.error;
import ferrocu.device;
import ferrocu.memory;
import :grid;

export extern "C++" namespace ferrocu::detail {

/// False if the driver is older than the toolkit that built the library, or the GPU is older than
/// that toolkit supports.
[[nodiscard]] bool has_built_ins(const Device& device) noexcept;

/// A kernel in an embedded fatbin, for a `constinit` variable. The fatbin is loaded by the first
/// launch of any of its kernels, serves every context, and is never unloaded.
class BuiltIn {
public:
    constexpr BuiltIn(const unsigned char* image, const char* name) noexcept
        : image_(image), name_(name) {}

    /// The first launch in a context waits for that context's queued work.
    ///
    /// Errors: `unsupported` without `has_built_ins`, naming the driver or the GPU that is needed.
    template <Element... A>
    [[nodiscard]] Result<> launch(const Lane& lane, const Grid& grid, const A&... arguments) {
        std::array<void*, sizeof...(A)> pointers{const_cast<A*>(&arguments)...};
        return launch_bytes(lane, grid, pointers.data());
    }

private:
    [[nodiscard]] Result<> launch_bytes(const Lane& lane, const Grid& grid, void** arguments);

    const unsigned char* image_;
    const char* name_;
    std::atomic<CUkernel> handle_ = nullptr;
};

} // namespace ferrocu::detail
