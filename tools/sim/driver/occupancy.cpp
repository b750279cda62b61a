// Occupancy queries.
#include "call.hpp"
#include "function.hpp"

#include "core/context.hpp"
#include "core/device.hpp"
#include "core/module.hpp"

#include <algorithm>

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
