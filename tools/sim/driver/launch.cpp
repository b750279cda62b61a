// Kernel launches.
#include "call.hpp"
#include "function.hpp"
#include "machine.hpp"
#include "stand_in.hpp"

#include "core/module.hpp"
#include "core/scheduler.hpp"
#include "core/stream.hpp"

#include <algorithm>
#include <cstring>
#include <span>

using namespace ferrocu::sim;

namespace {

void check_shape(const ferrocu_sim_launch& launch, const Function& function, CUdevice device) {
    constexpr unsigned largest_grid[] = {INT32_MAX, 65535, 65535};
    constexpr unsigned largest_block[] = {1024, 1024, 64};
    unsigned threads = 1;
    for (int axis = 0; axis < 3; ++axis) {
        require(launch.grid[axis] > 0 && launch.grid[axis] <= largest_grid[axis]);
        require(launch.block[axis] > 0 && launch.block[axis] <= largest_block[axis]);
        threads *= launch.block[axis];
    }
    require(std::cmp_less_equal(threads, function.entry.max_threads));
    const auto& required_block = function.entry.required_block;
    require(required_block.empty() || std::ranges::equal(required_block, launch.block));
    require(std::cmp_less_equal(
        launch.shared_bytes,
        attribute_of(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, device)));
}

/// Null if it has no stand-in.
ferrocu_sim_kernel body_of(const Function& function) {
    const auto found = stand_ins().find(function.name);
    if (found == stand_ins().end()) {
        return nullptr;
    }
    if (!std::ranges::equal(function.entry.parameters, found->second.parameter_sizes, {},
                            &Parameter::size)) {
        explain_and_fail(CUDA_ERROR_INVALID_VALUE,
                         "kernel " + function.name + " and its stand-in have different parameters");
    }
    return found->second.body;
}

/// The arguments as they are now, laid out as the kernel's parameters.
std::vector<std::byte> copy_arguments(const Entry& entry, void** arguments, void** extra) {
    std::vector<std::byte> bytes(entry.parameter_bytes());
    require(arguments == nullptr || extra == nullptr);
    if (extra == nullptr) {
        for (const auto& [offset, size] : entry.parameters) {
            require(arguments != nullptr && *arguments != nullptr);
            std::memcpy(bytes.data() + offset, *arguments++, size);
        }
        return bytes;
    }
    const std::byte* buffer = nullptr;
    std::size_t size = 0;
    for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) {
            buffer = static_cast<const std::byte*>(extra[1]);
        } else {
            require(extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE);
            size = required(static_cast<const std::size_t*>(extra[1]));
        }
    }
    if (!bytes.empty()) {
        require(buffer != nullptr && size >= bytes.size());
        std::memcpy(bytes.data(), buffer, bytes.size());
    }
    return bytes;
}

void submit_stand_in(const StreamPtr& stream, const std::shared_ptr<Function>& function,
                     ferrocu_sim_kernel body, const ferrocu_sim_launch& shape,
                     const std::vector<std::byte>& bytes) {
    submit_work(stream, [function, context = stream->context, shape, body, bytes] {
        auto scratch = bytes; // a stand-in may change its arguments, and a graph runs again
        std::vector<void*> pointers;
        pointers.reserve(function->entry.parameters.size());
        for (const Parameter& parameter : function->entry.parameters) {
            pointers.push_back(scratch.data() + parameter.offset);
        }
        run_stand_in(function->name, body, shape, pointers.data(), *owner(context));
    });
}

/// Says whether the launch is cooperative.
bool read_attributes(const CUlaunchConfig& config) {
    require(config.numAttrs == 0 || config.attrs != nullptr);
    bool is_cooperative = false;
    for (const CUlaunchAttribute& each : std::span(config.attrs, config.numAttrs)) {
        is_cooperative |= each.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && each.value.cooperative != 0;
        // The others only tune a launch. The interpreter refuses what could observe a cluster.
        if (each.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT ||
            each.id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT) {
            explain_and_fail(CUDA_ERROR_NOT_SUPPORTED,
                             "a launch has an event, which the simulator does not implement");
        }
    }
    return is_cooperative;
}

void launch_kernel(CUfunction handle, const CUlaunchConfig& config, bool is_cooperative,
                   void** arguments, void** extra) {
    const ContextPtr context = stream_at(config.hStream)->context;
    auto function = function_at(handle);
    if (!function->context) {
        function = function_at(instance_in(owner(context), *function));
    }
    require(function->context == owner(context), CUDA_ERROR_INVALID_HANDLE);
    const ferrocu_sim_launch shape{{config.gridDimX, config.gridDimY, config.gridDimZ},
                                   {config.blockDimX, config.blockDimY, config.blockDimZ},
                                   config.sharedMemBytes,
                                   static_cast<unsigned>(context->sms.size()),
                                   context->sms.data()};
    check_shape(shape, *function, context->device);
    cluster_size(*function, config, context->device);
    const auto threads = static_cast<int>(config.blockDimX * config.blockDimY * config.blockDimZ);
    const std::size_t capacity =
        context->sms.size() * static_cast<std::size_t>(active_blocks(
                                  *function, threads, shape.shared_bytes, context->device));
    require(!is_cooperative ||
                std::size_t{config.gridDimX} * config.gridDimY * config.gridDimZ <= capacity,
            CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    const auto body = body_of(*function);
    auto bytes = copy_arguments(function->entry, arguments, extra);
    // Again, because loading the kernel drops the lock.
    const StreamPtr stream = stream_at(config.hStream);
    if (body != nullptr) {
        return submit_stand_in(stream, function, body, shape, bytes);
    }
    submit_interpreted(stream, function,
                       {std::to_array(shape.grid), std::to_array(shape.block), shape.shared_bytes,
                        std::move(bytes), context->sms, std::max<std::size_t>(capacity, 1),
                        is_cooperative ? 1U : 0U});
}

} // namespace

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void** arguments, void** extra) {
    return call(__func__, [&] {
        launch_kernel(
            handle, {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, nullptr, 0},
            false, arguments, extra);
    });
}

CUresult cuLaunchCooperativeKernel(CUfunction handle, unsigned grid_x, unsigned grid_y,
                                   unsigned grid_z, unsigned block_x, unsigned block_y,
                                   unsigned block_z, unsigned shared, CUstream stream,
                                   void** arguments) {
    return call(__func__, [&] {
        launch_kernel(
            handle, {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, nullptr, 0},
            true, arguments, nullptr);
    });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction handle, void** arguments,
                          void** extra) {
    return call(__func__, [&] {
        const bool is_cooperative = read_attributes(required(config));
        launch_kernel(handle, *config, is_cooperative, arguments, extra);
    });
}
