// How many of a kernel's blocks run at once.
#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.context.detail;
import ferrocu.kernel.detail;
import ferrocu.kernel.check;

namespace ferrocu {

using namespace detail;

namespace {

constexpr std::size_t warp = 32;

struct Occupancy {
    static Result<Occupancy> of(const KernelState& kernel, const Context& context) {
        auto scope = FERROCU_TRY(record_of(context).enter());
        CUfunction function = FERROCU_TRY(function_of(kernel.handle));
        const auto limits = FERROCU_TRY(attributes_on(kernel, context.device()));
        return Occupancy{std::move(scope), record_of(context), function, limits};
    }

    Result<unsigned> blocks_per_sm(std::size_t threads, std::size_t shared_bytes) const {
        int count = 0;
        if (threads <= limits.max_threads && shared_bytes <= limits.max_shared_bytes) {
            FERROCU_TRY(api().occupancy_max_active_blocks_per_multiprocessor(
                &count, function, static_cast<int>(threads), shared_bytes));
        }
        return static_cast<unsigned>(count);
    }

    /// A cluster lies within one group of SMs, so fewer fit than the count of SMs suggests.
    Result<std::size_t> clusters(const Dim3& cluster, std::size_t threads,
                                 std::size_t shared_bytes) const {
        const std::size_t most = FERROCU_TRY(blocks_per_sm(threads, shared_bytes)) *
                                 std::size_t{context.sm_count} /
                                 (cluster.x * cluster.y * cluster.z);
        if (most == 0 || cluster == Dim3()) {
            return most;
        }
        const auto x = static_cast<unsigned>(cluster.x);
        const auto y = static_cast<unsigned>(cluster.y);
        const auto z = static_cast<unsigned>(cluster.z);
        CUlaunchAttribute attribute{};
        attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        attribute.value.clusterDim = {x, y, z};
        const CUlaunchConfig config{x,
                                    y,
                                    z,
                                    static_cast<unsigned>(threads),
                                    1,
                                    1,
                                    static_cast<unsigned>(shared_bytes),
                                    nullptr,
                                    &attribute,
                                    1};
        const auto in_partition = FERROCU_TRY(ContextScope::enter(context));
        int count = 0;
        FERROCU_TRY(api().occupancy_max_active_clusters(&count, function, &config));
        return std::min(most, static_cast<std::size_t>(count));
    }

    ContextScope scope;
    ContextRecord& context;
    CUfunction function;
    KernelAttributes limits;
};

Result<Grid> best_shape(const Occupancy& occupancy, const OccupancyOptions& options) {
    const KernelAttributes& limits = occupancy.limits;
    const Dim3 cluster =
        FERROCU_TRY(cluster_for(limits, options.cluster, occupancy.context.device));
    // Anything above the limit fits no block, and capped there the sums cannot overflow.
    const std::size_t too_much = limits.max_shared_bytes + 1;
    Grid best{0, 0};
    for (auto threads = std::min<std::size_t>(options.max_threads, limits.max_threads); threads > 0;
         threads = round_up(threads, warp) - warp) {
        const std::size_t shared = std::min(options.shared_bytes, too_much) +
                                   std::min(options.shared_bytes_per_thread, too_much) * threads;
        const std::size_t along_x =
            FERROCU_TRY(occupancy.clusters(cluster, threads, shared)) * cluster.x;
        if (along_x * threads > best.blocks.x * best.threads.x) {
            best = {{along_x, cluster.y, cluster.z}, threads, shared, {.cluster = cluster}};
        }
    }
    if (best.empty()) {
        return fail(ErrorKind::invalid_argument, "",
                    concat(cluster == Dim3() ? "no block" : "no cluster of blocks", " of up to ",
                           options.max_threads, " threads fits in ", limits.max_shared_bytes,
                           " bytes of shared memory"));
    }
    return best;
}

} // namespace

Result<Grid> Kernel::occupying(const Context& context, OccupancyOptions options) const {
    return best_shape(FERROCU_TRY(Occupancy::of(*state_, context)), options)
        .map_error(
            [&](const CudaError& error) { return error.during("find a shape for " + name()); });
}

Result<unsigned> Kernel::blocks_per_sm(const Context& context, const Grid& grid) const {
    const auto threads = block_size(grid.threads);
    if (!threads) {
        return fail(threads.error().during("find the occupancy of " + name()));
    }
    return FERROCU_TRY(Occupancy::of(*state_, context)).blocks_per_sm(*threads, grid.shared_bytes);
}

} // namespace ferrocu
