#include <ferrocu/try.hpp>

#include <cuda.h>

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
/// The most that any GPU has.
constexpr std::size_t largest_cluster = 16;

tl::unexpected<CudaError> refuse(const std::string& cause) {
    return fail(ErrorKind::invalid_argument, "launch a kernel", cause);
}

bool fits(const Dim3& count, const Dim3& most) noexcept {
    return count.x <= most.x && count.y <= most.y && count.z <= most.z;
}

[[gnu::always_inline]] inline Result<> check_limits(const KernelAttributes& limits,
                                                    const Grid& grid) {
    if (FERROCU_TRY(block_size(grid.threads)) > limits.max_threads) [[unlikely]] {
        return refuse(concat("a block of ", format_count(grid.threads),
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
        if (type.kind >= ArgumentKind::tracked) {
            Region& region = regions[type.region];
            const PointeeAccess declared = kernel.signature.access(i, types.size());
            if (region.access == Access::none ||
                (region.block != nullptr && region.block->is_unordered)) {
                has_unordered = true;
            } else if (declared == PointeeAccess::read_only ||
                       (declared == PointeeAccess::unknown &&
                        type.kind == ArgumentKind::const_span)) {
                region.access = Access::read;
            } else if (declared == PointeeAccess::writable) {
                region.access = Access::write;
            }
        } else if (!type.is_floating_point()) {
            found.add_pointers({static_cast<const std::byte*>(arguments[i]), type.size});
        }
    }
    return has_unordered || found.has_unordered();
}

/// A texture is an object of one context, whatever its memory is.
Result<> check_other_contexts(const ContextRecord& root, std::span<const Region> arguments) {
    for (const Region& region : arguments) {
        if (region.address == 0 && region.block != nullptr &&
            region.block->owner->context->root != &root) {
            return refuse("a texture is of another context than the stream");
        }
    }
    return check_kernel_access(root, arguments);
}

unsigned narrow(std::size_t count) noexcept {
    return static_cast<unsigned>(count);
}

Result<> check_blocks(const Dim3& blocks) {
    if (!fits(blocks, largest_grid)) [[unlikely]] {
        return refuse(concat("a grid of ", format_count(blocks), " blocks is more than ",
                             format_count(largest_grid)));
    }
    return {};
}

/// A hint, or a permission, that the GPU or the driver would not understand is left out.
Result<std::vector<CUlaunchAttribute>> attributes_for(const LaunchOptions& options,
                                                      const Dim3& cluster, const Device& device) {
    std::vector<CUlaunchAttribute> all;
    const auto add = [&](CUlaunchAttributeID id) -> CUlaunchAttributeValue& {
        all.emplace_back().id = id;
        return all.back().value;
    };
    if (options.cooperative) {
        add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
    }
    if (cluster != Dim3()) {
        add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {
            narrow(cluster.x), narrow(cluster.y), narrow(cluster.z)};
    }
    if (options.dependent && has_clusters(device)) {
        add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            .programmaticStreamSerializationAllowed = 1;
    }
    if (options.priority) {
        add(CU_LAUNCH_ATTRIBUTE_PRIORITY).priority = *options.priority;
    }
    if (const unsigned percent = options.shared_carveout.value_or(0); percent > 100) {
        return refuse(concat("a carve-out of ", percent, "% is more than 100%"));
    }
    if (options.shared_carveout && FERROCU_TRY(driver::version()) >= 12060) {
        add(CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT).sharedMemCarveout =
            *options.shared_carveout;
    }
    return all;
}

[[gnu::noinline]] Result<> launch_with_options(const Operation& operation, CUfunction function,
                                               const KernelAttributes& kernel, const Grid& grid,
                                               void** arguments) {
    const auto& [blocks, threads, shared_bytes, options] = grid;
    const Device& device = operation.root.device;
    const Dim3 cluster = FERROCU_TRY(cluster_for(kernel, options.cluster, device));
    auto attributes = FERROCU_TRY(attributes_for(options, cluster, device));
    if (grid.empty()) {
        return {};
    }
    FERROCU_TRY(check_blocks(blocks));
    if (blocks.x % cluster.x + blocks.y % cluster.y + blocks.z % cluster.z != 0) {
        return refuse(concat("a grid of ", format_count(blocks),
                             " blocks does not divide into clusters of ", format_count(cluster)));
    }
    const CUlaunchConfig config{narrow(blocks.x),         narrow(blocks.y),  narrow(blocks.z),
                                narrow(threads.x),        narrow(threads.y), narrow(threads.z),
                                narrow(shared_bytes),     operation.stream,  attributes.data(),
                                narrow(attributes.size())};
    Result<> launched = retry_when_full(
        [&] { return api().launch_kernel_ex(&config, function, arguments, nullptr); });
    if (!launched && launched.error().code() == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE) {
        return fail(ErrorKind::invalid_argument, "launch a kernel",
                    concat(format_count(blocks),
                           " blocks cannot all run at once, as those of a "
                           "cooperative launch must; Kernel::occupying gives the most that can"),
                    CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    }
    return launched;
}

[[gnu::always_inline]] inline Result<> launch_within(const Operation& operation,
                                                     CUfunction function,
                                                     const KernelAttributes& limits,
                                                     const Grid& grid, void** arguments) {
    FERROCU_TRY(check_limits(limits, grid));
    if (grid.options != LaunchOptions() || limits.cluster != Dim3()) [[unlikely]] {
        return launch_with_options(operation, function, limits, grid, arguments);
    }
    return launch_kernel(operation.stream, function, grid, arguments);
}

} // namespace

std::string detail::format_count(const Dim3& count) {
    return count.y == 1 && count.z == 1 ? concat(count.x)
                                        : concat(count.x, " x ", count.y, " x ", count.z);
}

Result<std::size_t> detail::block_size(const Dim3& threads) {
    const std::size_t size = fits(threads, largest_block) ? threads.x * threads.y * threads.z : 0;
    if (size == 0) [[unlikely]] {
        return refuse(concat("a block of ", format_count(threads), " threads is not within 1 to ",
                             largest_block.x, " along x and y, and 1 to ", largest_block.z,
                             " along z"));
    }
    return size;
}

Result<Dim3> detail::cluster_for(const KernelAttributes& kernel, const Dim3& wanted,
                                 const Device& device) {
    if (wanted == Dim3() || wanted == kernel.cluster) {
        return kernel.cluster;
    }
    const std::string asked = concat("a cluster of ", format_count(wanted), " blocks ");
    if (!has_clusters(device)) {
        return fail(ErrorKind::unsupported, "launch a kernel", asked + "needs compute 9.0");
    }
    if (kernel.cluster != Dim3()) {
        return refuse(
            concat(asked, "is not the ", format_count(kernel.cluster), " of its __cluster_dims__"));
    }
    if (!fits(wanted, {largest_cluster, largest_cluster, largest_cluster}) ||
        wanted.x * wanted.y * wanted.z - 1 >= largest_cluster) {
        return refuse(concat(asked, "is not within 1 to ", largest_cluster));
    }
    return wanted;
}

Result<> detail::launch_kernel(CUstream stream, CUfunction kernel, const Grid& grid,
                               void** arguments) {
    if (grid.empty()) {
        return {};
    }
    FERROCU_TRY(check_blocks(grid.blocks));
    return retry_when_full([&] {
        return api().launch_kernel(kernel, narrow(grid.blocks.x), narrow(grid.blocks.y),
                                   narrow(grid.blocks.z), narrow(grid.threads.x),
                                   narrow(grid.threads.y), narrow(grid.threads.z),
                                   narrow(grid.shared_bytes), stream, arguments, nullptr);
    });
}

Result<> Kernel::launch_bytes(const Stream& stream, const Grid& grid, void** arguments,
                              std::span<const ArgumentType> types,
                              std::span<Region> regions) const {
    const KernelState& kernel = *state_;
    if (kernel.code) {
        // It may use any variable of its module.
        regions.back() = kernel.code->region(Access::unbounded);
    }
    FoundRegions found;
    if (find_accesses(kernel, types, arguments, regions, found)) [[unlikely]] {
        // The kernel may run until another stream tells it to stop.
        mark_uses(stream);
    }
    const auto enqueue = [&](Operation& operation) -> Result<> {
        FERROCU_TRY(check_arguments(kernel, operation.root.device, types, arguments));
        if (operation.spans_contexts) [[unlikely]] {
            FERROCU_TRY(check_other_contexts(operation.root, regions.first(regions.size() - 1)));
        }
        const bool is_at_home =
            &record_of(StreamAccess::state(stream).context) == &*kernel.context &&
            &*kernel.context == &operation.root;
        // The owner of a borrowed kernel may have raised its limit on shared memory since.
        if (is_at_home && grid.shared_bytes <= kernel.attributes.max_shared_bytes) [[likely]] {
            return launch_within(operation, kernel.function, kernel.attributes, grid, arguments);
        }
        return launch_within(
            operation, is_at_home ? kernel.function : reinterpret_cast<CUfunction>(kernel.handle),
            FERROCU_TRY(attributes_on(kernel, operation.root.device)), grid, arguments);
    };
    Result<> result = submit(target_of(stream), regions, enqueue, {}, std::move(found));
    if (!result) [[unlikely]] {
        result = fail(result.error().during("launch " + kernel.name));
    }
    return result;
}

} // namespace ferrocu
