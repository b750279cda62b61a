// ferrocu.h: launching kernels.
#include <ferrocu.h>
#include <ferrocu/try.hpp>

import ferrocu.kernel.detail;
import ferrocu.capi;

using namespace ferrocu;
using capi::guarded;
using capi::require;

namespace {

Dim3 count_of(const ferrocu_xyz& given) noexcept {
    return {given.x, std::max<std::size_t>(given.y, 1), std::max<std::size_t>(given.z, 1)};
}

Dim3 cluster_of(const ferrocu_grid& given) noexcept {
    return count_of({std::max<std::size_t>(given.cluster.x, 1), given.cluster.y, given.cluster.z});
}

ferrocu_xyz xyz_of(const Dim3& count) noexcept {
    return {count.x, count.y, count.z};
}

Result<Grid> grid_of(const ferrocu_grid& given) {
    FERROCU_TRY(
        capi::check_flags(given.flags, FERROCU_LAUNCH_COOPERATIVE | FERROCU_LAUNCH_DEPENDENT |
                                           FERROCU_LAUNCH_PRIORITY | FERROCU_LAUNCH_CARVEOUT));
    const auto has = [&](unsigned flag) { return (given.flags & flag) != 0; };
    return Grid{
        count_of(given.blocks),
        count_of(given.threads),
        given.shared_bytes,
        {.cooperative = has(FERROCU_LAUNCH_COOPERATIVE),
         .cluster = cluster_of(given),
         .dependent = has(FERROCU_LAUNCH_DEPENDENT),
         .priority = has(FERROCU_LAUNCH_PRIORITY) ? std::optional(given.priority) : std::nullopt,
         .shared_carveout =
             has(FERROCU_LAUNCH_CARVEOUT) ? std::optional(given.shared_carveout) : std::nullopt}};
}

/// The arguments of one launch, as a caller in C++ would have given them.
struct LaunchArguments {
    Result<> add(const ferrocu_argument& given, const detail::KernelParameter& parameter) {
        FERROCU_TRY(require(given.value, "an argument's value"));
        values.push_back(const_cast<void*>(given.value));
        detail::ArgumentType& type = types.emplace_back(detail::ArgumentType{.size = given.size});
        std::uint64_t address = 0;
        if (given.size != sizeof address ||
            !parameter.elements.contains(detail::ScalarType::other)) {
            return {};
        }
        std::memcpy(&address, given.value, sizeof address);
        if (const auto buffer = capi::any_buffer_at(address, held.emplace_back());
            buffer.block != nullptr) {
            type.kind = detail::ArgumentKind::owner;
            type.region = regions.size();
            regions.push_back(buffer);
        } else if (parameter.is_pointer) {
            type.kind = detail::ArgumentKind::pointer;
            type.name = "a pointer";
        }
        return {};
    }

    std::vector<void*> values;
    std::vector<detail::ArgumentType> types;
    std::vector<detail::Region> regions;
    std::list<detail::FoundRegions> held;
};

} // namespace

ferrocu_grid ferrocu_grid_covering(size_t elements, size_t threads) {
    const Grid covering = Grid::covering(elements, threads);
    ferrocu_grid grid{};
    grid.blocks = xyz_of(covering.blocks);
    grid.threads = xyz_of(covering.threads);
    return grid;
}

ferrocu_status ferrocu_kernel_occupy(const ferrocu_kernel* kernel, CUcontext context,
                                     ferrocu_grid* grid) {
    return guarded(__func__, [&]() -> Result<> {
        FERROCU_TRY(require(kernel, "kernel"));
        FERROCU_TRY(require(grid, "grid"));
        OccupancyOptions options{.shared_bytes = grid->shared_bytes, .cluster = cluster_of(*grid)};
        options.max_threads = grid->threads.x != 0 ? grid->threads.x : options.max_threads;
        const Grid best =
            FERROCU_TRY(kernel->kernel.occupying(FERROCU_TRY(capi::context_for(context)), options));
        grid->blocks = xyz_of(best.blocks);
        grid->threads = xyz_of(best.threads);
        return {};
    });
}

ferrocu_status ferrocu_launch(CUstream stream, const ferrocu_kernel* kernel, ferrocu_grid grid,
                              const ferrocu_argument* arguments, size_t count) {
    return guarded(__func__, [&]() -> Result<> {
        FERROCU_TRY(require(kernel, "kernel"));
        FERROCU_TRY(count != 0 ? require(arguments, "arguments") : Result<>());
        const Grid shape = FERROCU_TRY(grid_of(grid));
        const auto target = FERROCU_TRY(capi::stream_for(stream));
        const auto& parameters = detail::KernelAccess::state(kernel->kernel).signature.parameters;
        const detail::KernelParameter unknown;
        LaunchArguments all;
        for (std::size_t i = 0; i < count; ++i) {
            FERROCU_TRY(
                all.add(arguments[i], count == parameters.size() ? parameters[i] : unknown));
        }
        all.regions.emplace_back();
        return detail::KernelAccess::launch(kernel->kernel, target, shape, all.values.data(),
                                            all.types, all.regions);
    });
}
