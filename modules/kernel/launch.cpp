#include <ferrocu/try.hpp>

#include <cuda.h>
#include <cudaTypedefs.h>

import ferrocu.driver.detail;
import ferrocu.tracking.caches;
import ferrocu.context.detail;
import ferrocu.stream.detail;
import ferrocu.kernel.detail;
import ferrocu.kernel.check;

namespace ferrocu {

using namespace detail;

namespace {

constexpr Dim3 largest_grid{0x7fffffff, 65535, 65535};
constexpr Dim3 largest_block{1024, 1024, 64};
constexpr std::size_t warp = 32;

tl::unexpected<CudaError> refuse(const std::string& cause) {
    return fail(ErrorKind::invalid_argument, "launch a kernel", cause);
}

std::string format(const Dim3& count) {
    return count.y == 1 && count.z == 1 ? concat(count.x)
                                        : concat(count.x, " x ", count.y, " x ", count.z);
}

bool fits(const Dim3& count, const Dim3& most) noexcept {
    return count.x <= most.x && count.y <= most.y && count.z <= most.z;
}

/// The threads in a block.
[[gnu::always_inline]] inline Result<std::size_t> block_size(const Dim3& threads) {
    const std::size_t size = fits(threads, largest_block) ? threads.x * threads.y * threads.z : 0;
    if (size == 0) [[unlikely]] {
        return refuse(concat("a block of ", format(threads), " threads is not within 1 to ",
                             format(largest_block)));
    }
    return size;
}

/// Reads the attributes. For a kernel of our own it lifts the 48 KiB limit on shared memory, which
/// costs smaller launches nothing.
Result<KernelAttributes> prepare(CUkernel kernel, const Device& device, bool is_ours) {
    const RelaxedCaptureScope relaxed;
    KernelAttributes all;
    const auto read = [&]<class T>(T& member, CUfunction_attribute which) -> Result<> {
        int value = 0;
        FERROCU_TRY(api().kernel_get_attribute(&value, which, kernel, device.native()));
        member = static_cast<T>(value);
        return {};
    };
    FERROCU_TRY(read(all.registers, CU_FUNC_ATTRIBUTE_NUM_REGS));
    FERROCU_TRY(read(all.local_bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES));
    FERROCU_TRY(read(all.constant_bytes, CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES));
    FERROCU_TRY(read(all.static_shared_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES));
    FERROCU_TRY(read(all.max_shared_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES));
    FERROCU_TRY(read(all.max_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
    FERROCU_TRY(read(all.ptx_version, CU_FUNC_ATTRIBUTE_PTX_VERSION));
    FERROCU_TRY(read(all.binary_version, CU_FUNC_ATTRIBUTE_BINARY_VERSION));

    const int most =
        FERROCU_TRY(device.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)) -
        static_cast<int>(all.static_shared_bytes);
    if (is_ours && most > static_cast<int>(all.max_shared_bytes)) {
        FERROCU_TRY(api().kernel_set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                               most, kernel, device.native()));
        all.max_shared_bytes = static_cast<std::size_t>(most);
    }
    return all;
}

/// Loads the kernel into the context that is current, if it is not there yet.
Result<CUfunction> function_of(CUkernel kernel) {
    CUfunction function = nullptr;
    FERROCU_TRY(retry_when_full([&] { return api().kernel_get_function(&function, kernel); }));
    return function;
}

/// A context of the device is current.
Result<KernelAttributes> read_attributes(const KernelState& kernel, const Device& device) {
    auto all = FERROCU_TRY(prepare(kernel.handle, device, kernel.code != nullptr));
    if (!kernel.code) {
        // Its owner may have set the limit on this context's function, which overrides the
        // kernel's.
        static const driver::Entry<PFN_cuFuncGetAttribute_v2020> get("cuFuncGetAttribute", 2020);
        int bytes = 0;
        CUfunction function = FERROCU_TRY(function_of(kernel.handle));
        FERROCU_TRY(get(&bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function));
        all.max_shared_bytes = static_cast<std::size_t>(bytes);
    }
    return all;
}

Result<KernelAttributes> attributes_on(const KernelState& kernel, const Device& device) {
    return kernel.code && device == kernel.context.device() ? kernel.attributes
                                                            : read_attributes(kernel, device);
}

/// No value if neither the driver nor the image tells.
Result<std::optional<std::size_t>> parameter_count(CUkernel kernel,
                                                   const KernelDeclaration& declared) {
    // The headers before CUDA 13.2 lack its type.
    static const driver::Entry<CUresult (*)(CUkernel, std::size_t*)> get("cuKernelGetParamCount",
                                                                         13020);
    if (get.is_available()) {
        std::size_t count = 0;
        FERROCU_TRY(get(kernel, &count));
        return count;
    }
    return declared.from_ptx ? std::optional(declared.from_ptx->size()) : declared.count;
}

Result<std::vector<std::size_t>> parameter_sizes(CUkernel kernel,
                                                 const KernelDeclaration& declared) {
    const auto count = FERROCU_TRY(parameter_count(kernel, declared));
    std::vector<std::size_t> sizes;
    while (!count || sizes.size() < *count) {
        std::size_t offset = 0;
        std::size_t size = 0;
        const CUresult code = api().kernel_get_param_info.raw(kernel, sizes.size(), &offset, &size);
        // With no count, only this error shows the end. Debuggers report it, but a launch with too
        // few arguments would crash.
        if (code == CUDA_ERROR_INVALID_VALUE) {
            break;
        }
        if (code != CUDA_SUCCESS) {
            return fail(code, "read a kernel's parameters");
        }
        sizes.push_back(size);
    }
    return sizes;
}

[[gnu::always_inline]] inline Result<> check_limits(const KernelAttributes& limits,
                                                    const Grid& grid) {
    if (FERROCU_TRY(block_size(grid.threads)) > limits.max_threads) [[unlikely]] {
        return refuse(concat("a block of ", format(grid.threads),
                             " threads is more than its limit of ", limits.max_threads));
    }
    if (grid.shared_bytes > limits.max_shared_bytes) [[unlikely]] {
        return refuse(concat(grid.shared_bytes,
                             " bytes of shared memory are more than its limit of ",
                             limits.max_shared_bytes));
    }
    return {};
}

/// Marks the regions that the kernel only reads, and finds the buffers that its other arguments
/// point into. Says whether it has memory that is not ordered.
bool find_accesses(const KernelState& kernel, std::span<const ArgumentType> types, void** arguments,
                   std::span<Region> regions, FoundRegions& found) {
    bool has_unordered = false;
    for (std::size_t i = 0; i < types.size(); ++i) {
        const ArgumentType& type = types[i];
        if (type.is_memory()) {
            Region& region = regions[type.region];
            const PointeeAccess declared = kernel.signature.access(i, types.size());
            if (region.access == Access::none ||
                (region.block != nullptr && region.block->is_unordered)) {
                has_unordered = true;
            } else if (declared == PointeeAccess::read_only ||
                       (declared == PointeeAccess::unknown &&
                        type.kind == ArgumentKind::const_span)) {
                region.access = Access::read;
            }
        } else if (!type.is_floating_point()) {
            found.add_pointers({static_cast<const std::byte*>(arguments[i]), type.size});
        }
    }
    return has_unordered || found.has_unordered();
}

/// Answers how many blocks fit on an SM of one context.
struct Occupancy {
    static Result<Occupancy> of(const KernelState& kernel, const Context& context) {
        auto scope = FERROCU_TRY(record_of(context).enter());
        CUfunction function = FERROCU_TRY(function_of(kernel.handle));
        const auto limits = FERROCU_TRY(attributes_on(kernel, context.device()));
        return Occupancy{std::move(scope), function, limits};
    }

    Result<unsigned> blocks(std::size_t threads, std::size_t shared_bytes) const {
        int count = 0;
        if (threads <= limits.max_threads && shared_bytes <= limits.max_shared_bytes) {
            FERROCU_TRY(api().occupancy_max_active_blocks_per_multiprocessor(
                &count, function, static_cast<int>(threads), shared_bytes));
        }
        return static_cast<unsigned>(count);
    }

    ContextScope scope;
    CUfunction function;
    KernelAttributes limits;
};

} // namespace

Result<> detail::launch_kernel(CUstream stream, CUfunction kernel, const Grid& grid,
                               void** arguments) {
    if (grid.empty()) {
        return {};
    }
    if (!fits(grid.blocks, largest_grid)) [[unlikely]] {
        return refuse(concat("a grid of ", format(grid.blocks), " blocks is more than ",
                             format(largest_grid)));
    }
    const auto narrow = [](std::size_t count) { return static_cast<unsigned>(count); };
    return retry_when_full([&] {
        return api().launch_kernel(kernel, narrow(grid.blocks.x), narrow(grid.blocks.y),
                                   narrow(grid.blocks.z), narrow(grid.threads.x),
                                   narrow(grid.threads.y), narrow(grid.threads.z),
                                   narrow(grid.shared_bytes), stream, arguments, nullptr);
    });
}

Result<Kernel> detail::KernelAccess::open(KernelState state, const char* symbol,
                                          KernelDeclaration declared) {
    const auto scope = FERROCU_TRY(record_of(state.context).enter());
    // Loading waits for the whole context, which is better done here than in the first launch.
    state.function = FERROCU_TRY(function_of(state.handle));
    state.attributes = FERROCU_TRY(read_attributes(state, state.context.device()));
    state.reads_pageable_memory = FERROCU_TRY(can_read_pageable_memory(state.context.device()));
    std::optional<std::vector<std::size_t>> sizes;
    if (api().kernel_get_param_info.is_available()) {
        sizes = FERROCU_TRY(parameter_sizes(state.handle, declared));
    }
    if (symbol == nullptr && api().kernel_get_name.is_available()) {
        FERROCU_TRY(api().kernel_get_name(&symbol, state.handle));
    }
    if (symbol != nullptr && !declared.from_type) {
        declared.from_type = parse_parameters(demangle(symbol));
    }
    state.signature = KernelSignature::of(std::move(declared), sizes);
    return Kernel(std::make_shared<const KernelState>(std::move(state)));
}

Result<Kernel> Kernel::borrow(const Context& context, CUkernel handle) {
    if (handle == nullptr) {
        return fail(ErrorKind::invalid_argument, "borrow a kernel", "it is null");
    }
    return KernelAccess::open({context, nullptr, handle, "a borrowed kernel"}, nullptr, {});
}

CUkernel Kernel::native() const noexcept {
    return state_->handle;
}

const std::string& Kernel::name() const noexcept {
    return state_->name;
}

const KernelAttributes& Kernel::attributes() const noexcept {
    return state_->attributes;
}

Result<> Kernel::launch_bytes(const Stream& stream, const Grid& grid, void** arguments,
                              std::span<const ArgumentType> types,
                              std::span<Region> regions) const {
    const KernelState& kernel = *state_;
    if (kernel.code) {
        regions.back() = kernel.code->region();
    }
    FoundRegions found;
    if (find_accesses(kernel, types, arguments, regions, found)) [[unlikely]] {
        // The kernel may run until another stream tells it to stop.
        mark_uses(stream);
    }
    const auto enqueue = [&](Operation& operation) -> Result<> {
        FERROCU_TRY(check_arguments(kernel, operation.root.device, types, arguments));
        if (operation.spans_contexts) [[unlikely]] {
            FERROCU_TRY(check_kernel_access(operation.root, regions));
        }
        if (StreamAccess::state(stream).context == kernel.context &&
            &record_of(kernel.context) == &operation.root) [[likely]] {
            if (grid.shared_bytes <= kernel.attributes.max_shared_bytes) [[likely]] {
                FERROCU_TRY(check_limits(kernel.attributes, grid));
            } else {
                // The owner of a borrowed kernel may have raised its limit since.
                FERROCU_TRY(
                    check_limits(FERROCU_TRY(attributes_on(kernel, operation.root.device)), grid));
            }
            return launch_kernel(operation.stream, kernel.function, grid, arguments);
        }
        FERROCU_TRY(check_limits(FERROCU_TRY(attributes_on(kernel, operation.root.device)), grid));
        return launch_kernel(operation.stream, reinterpret_cast<CUfunction>(kernel.handle), grid,
                             arguments);
    };
    Result<> result = submit(target_of(stream), regions, enqueue, {}, std::move(found));
    if (!result) [[unlikely]] {
        result = fail(result.error().during("launch " + kernel.name));
    }
    return result;
}

Result<Grid> Kernel::occupying(const Context& context, OccupancyOptions options) const {
    const auto occupancy = FERROCU_TRY(Occupancy::of(*state_, context));
    // Anything above the limit fits no block, and capped there the sums cannot overflow.
    const std::size_t too_much = occupancy.limits.max_shared_bytes + 1;
    Grid best{0, 0};
    for (auto threads = std::min<std::size_t>(options.max_threads, occupancy.limits.max_threads);
         threads > 0; threads = round_up(threads, warp) - warp) {
        const std::size_t shared = std::min(options.shared_bytes, too_much) +
                                   std::min(options.shared_bytes_per_thread, too_much) * threads;
        const std::size_t per_sm = FERROCU_TRY(occupancy.blocks(threads, shared));
        const std::size_t blocks = per_sm * context.sm_count();
        if (blocks * threads > best.blocks.x * best.threads.x) {
            best = {blocks, threads, shared};
        }
    }
    if (best.empty()) {
        return fail(ErrorKind::invalid_argument, "find a shape for " + name(),
                    concat("no block of up to ", options.max_threads, " threads fits in ",
                           occupancy.limits.max_shared_bytes, " bytes of shared memory"));
    }
    return best;
}

Result<unsigned> Kernel::blocks_per_sm(const Context& context, const Grid& grid) const {
    const auto threads = block_size(grid.threads);
    if (!threads) {
        return fail(threads.error().during("find the occupancy of " + name()));
    }
    return FERROCU_TRY(Occupancy::of(*state_, context)).blocks(*threads, grid.shared_bytes);
}

} // namespace ferrocu
