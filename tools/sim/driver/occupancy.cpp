// Occupancy queries.
#include "call.hpp"
#include "function.hpp"

#include "core/context.hpp"
#include "core/device.hpp"
#include "core/module.hpp"

#include <algorithm>
#include <span>

using namespace ferrocu::sim;

namespace {

/// A CUkernel may stand for a function only from CUDA 12.6.
std::shared_ptr<Function> function_to_measure(CUfunction handle) {
    auto function = function_at(handle);
    require(function->context || driver_is_at_least(12060), CUDA_ERROR_INVALID_HANDLE);
    return function;
}

} // namespace

int ferrocu::sim::active_blocks(const Function& function, int threads, std::size_t shared,
                                CUdevice ordinal) {
    const Device& device = device_at(ordinal);
    const int most_shared =
        attribute_of(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, ordinal);
    if (threads > function.entry.max_threads || std::cmp_greater(shared, most_shared)) {
        return 0;
    }
    const Model& model = *device.model;
    const int per_block =
        static_cast<int>(shared) + function.entry.static_shared +
        attribute_of(device, CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK);
    return std::min({model.blocks_per_sm, model.threads_per_sm / round_up(threads, 32),
                     (model.shared_kib_per_sm << 10) / round_up(std::max(per_block, 1), 128)});
}

std::size_t ferrocu::sim::cluster_size(const Function& function, const CUlaunchConfig& config,
                                       CUdevice ordinal) {
    require(config.numAttrs == 0 || config.attrs != nullptr);
    std::vector<std::size_t> sides;
    if (function.entry.code != nullptr) {
        sides = function.entry.code->required_cluster;
    }
    for (const CUlaunchAttribute& each : std::span(config.attrs, config.numAttrs)) {
        if (each.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
            const auto [x, y, z] = each.value.clusterDim;
            const std::vector<std::size_t> asked{x, y, z};
            require(sides.empty() || sides == asked, CUDA_ERROR_INVALID_CLUSTER_SIZE);
            sides = asked;
        }
    }
    sides.resize(3, 1);
    const std::size_t size = sides[0] * sides[1] * sides[2];
    const bool allows_more =
        attribute_of(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, ordinal) != 0;
    const std::size_t most = device_at(ordinal).model->major < 9 ? 1 : allows_more ? 16 : 8;
    require(size != 0 && size <= most && config.gridDimX % sides[0] == 0 &&
                config.gridDimY % sides[1] == 0 && config.gridDimZ % sides[2] == 0,
            CUDA_ERROR_INVALID_CLUSTER_SIZE);
    return size;
}

// A GPU fits fewer, since its SMs are in groups of uneven sizes, which a cluster cannot span.
CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction handle,
                                      const CUlaunchConfig* config) {
    return call(__func__, [&] {
        const auto context = current_context();
        const auto function = function_to_measure(handle);
        const std::size_t size = cluster_size(*function, required(config), context->device);
        const auto threads =
            static_cast<int>(config->blockDimX * config->blockDimY * config->blockDimZ);
        require(threads > 0);
        required(clusters) =
            static_cast<int>(context->sms.size() / size) *
            active_blocks(*function, threads, config->sharedMemBytes, context->device);
    });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t shared) {
    return call(__func__, [&] {
        const CUdevice device = current_context()->device;
        require(threads > 0);
        required(blocks) = active_blocks(*function_to_measure(function), threads, shared, device);
    });
}

CUresult cuOccupancyMaxPotentialBlockSize(int* grid, int* block, CUfunction handle,
                                          CUoccupancyB2DSize shared_for, size_t shared, int limit) {
    return call(__func__, [&] {
        const auto context = current_context();
        const auto function = function_to_measure(handle);
        require(limit >= 0);
        required(grid) = required(block) = 0;
        int best = 0;
        int threads = std::min(limit == 0 ? 1024 : limit, function->entry.max_threads);
        for (; threads > 0; threads = round_up(threads, 32) - 32) {
            const int blocks = active_blocks(
                *function, threads, shared_for ? shared_for(threads) : shared, context->device);
            if (blocks * threads > best) {
                best = blocks * threads;
                *block = threads;
                *grid = blocks * static_cast<int>(context->sms.size());
            }
        }
    });
}
