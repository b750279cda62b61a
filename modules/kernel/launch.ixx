module;

#include <cuda.h>

export module ferrocu.kernel:launch;

import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.context;
import ferrocu.stream;
import ferrocu.memory;
import :grid;
import :argument;

extern "C++" {
export namespace ferrocu {

/// What a kernel needs and allows on one GPU.
struct KernelAttributes {
    /// For each thread.
    unsigned registers = 0;
    /// Stack and spills, for each thread.
    std::size_t local_bytes = 0;
    std::size_t constant_bytes = 0;
    std::size_t static_shared_bytes = 0;
    /// The most dynamic shared memory that a launch can ask for.
    std::size_t max_shared_bytes = 0;
    /// The most threads in a block.
    unsigned max_threads = 0;
    /// The architecture that its source was compiled for: 75 for compute_75.
    int ptx_version = 0;
    /// The architecture of its machine code: 90 for sm_90.
    int binary_version = 0;
    /// The blocks in each cluster, if `__cluster_dims__` fixes them.
    Dim3 cluster{};
};

/// What `Kernel::occupying` must allow for.
struct OccupancyOptions {
    /// Dynamic shared memory is this for each block, and that for each of its threads.
    std::size_t shared_bytes = 0;
    std::size_t shared_bytes_per_thread = 0;
    std::size_t max_threads = 1024;
    /// The blocks in each cluster, unless the kernel fixes them.
    Dim3 cluster{};
};

} // namespace ferrocu

export namespace ferrocu::detail {

struct KernelState;
struct KernelAccess;

} // namespace ferrocu::detail

export namespace ferrocu {

template <class Signature>
class TypedKernel;

/// A `__global__` function, from `Module::kernel`. Copies share it, any thread may use it, and it
/// keeps its module loaded. It runs on a stream of any context.
class Kernel {
public:
    /// A kernel of a library that other code loaded, and will unload. Its limit on shared memory
    /// stays as that code sets it.
    ///
    /// Safety: the library must stay loaded until the work that uses this has finished.
    [[nodiscard]] static Result<Kernel> borrow(const Context& context, CUkernel handle);

    Kernel(const Kernel&) = default;
    Kernel& operator=(const Kernel&) = default;
    ~Kernel() = default;

    [[nodiscard]] CUkernel native() const noexcept;
    [[nodiscard]] const std::string& name() const noexcept;

    /// On the GPU that its module was loaded for.
    [[nodiscard]] const KernelAttributes& attributes() const noexcept;

    /// Queues it. Buffers and spans pass as pointers, and count as used by the stream; all else
    /// passes by value, unconverted. An empty grid succeeds and runs nothing.
    ///
    /// Errors: `invalid_argument` if the shape is too large, if the count, a size or a type of the
    /// arguments is known not to be the kernel's, or if a pointer is into ordinary host memory that
    /// the GPU cannot read; `expired`.
    ///
    ///     FERROCU_TRY(scale.launch(stream, Grid::covering(data.size()), data, data.size(), 2.0F));
    template <detail::KernelArgument... A>
    [[nodiscard]] Result<> launch(const Stream& stream, const Grid& grid, A&&... arguments) const {
        return launch_unchecked(stream, grid, arguments...);
    }

    /// The same kernel, whose arguments are then checked and converted at compile time.
    ///
    /// Errors: `invalid_argument` if the signature is known not to be the kernel's.
    ///
    ///     auto scale = FERROCU_TRY(kernel.as<void(float*, std::size_t, float)>());
    template <class Signature>
    [[nodiscard]] Result<TypedKernel<Signature>> as() const {
        return TypedKernel<Signature>::checked(*this);
    }

    /// The shape that keeps the most threads running on the context's SMs, all blocks at once: the
    /// one for a kernel with a grid-stride loop, or for a cooperative launch. It is a whole number
    /// of clusters. Errors: `invalid_argument` if no block fits.
    [[nodiscard]] Result<Grid> occupying(const Context& context,
                                         OccupancyOptions options = {}) const;

    /// How many of the grid's blocks an SM runs at once.
    [[nodiscard]] Result<unsigned> blocks_per_sm(const Context& context, const Grid& grid) const;

protected:
    template <class... A>
    [[nodiscard]] Result<> launch_unchecked(const Stream& stream, const Grid& grid,
                                            A&&... arguments) const {
        static constexpr auto types = detail::argument_types<A...>();
        // The one to spare is for the kernel's own code.
        std::array<detail::Region, (1 + ... + detail::region_count<A>())> regions{};
        [[maybe_unused]] detail::Region* next = regions.data();
        std::array<void*, sizeof...(A)> pointers{detail::bind_argument(arguments, next)...};
        return launch_bytes(stream, grid, pointers.data(), types, regions);
    }

    [[nodiscard]] Result<> check_signature(std::span<const detail::ArgumentType> types) const;

private:
    friend struct detail::KernelAccess;

    explicit Kernel(std::shared_ptr<const detail::KernelState> state) noexcept
        : state_(std::move(state)) {}
    [[nodiscard]] Result<> launch_bytes(const Stream& stream, const Grid& grid, void** arguments,
                                        std::span<const detail::ArgumentType> types,
                                        std::span<detail::Region> regions) const;

    std::shared_ptr<const detail::KernelState> state_;
};

} // namespace ferrocu
} // extern "C++"
