// Kernel launches.
#include "call.hpp"
#include "function.hpp"
#include "stand_in.hpp"

#include "core/module.hpp"
#include "core/scheduler.hpp"
#include "core/stream.hpp"

#include <algorithm>
#include <cstring>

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

ferrocu_sim_kernel body_of(const Function& function) {
    const auto found = stand_ins().find(function.name);
    if (found == stand_ins().end()) {
        print_diagnostic("kernel " + function.name +
                         " has no stand-in; the simulator runs no device code, so give it one with "
                         "define_kernel from ferrocu_sim.h");
        throw Failure{CUDA_ERROR_NOT_SUPPORTED};
    }
    if (!std::ranges::equal(function.entry.parameters, found->second.parameter_sizes, {},
                            &Parameter::size)) {
        print_diagnostic("kernel " + function.name + " and its stand-in have different parameters");
        throw Failure{CUDA_ERROR_INVALID_VALUE};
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

} // namespace

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream_handle, void** arguments, void** extra) {
    return call(__func__, [&] {
        const ContextPtr context = stream_at(stream_handle)->context;
        auto function = function_at(handle);
        if (!function->context) {
            function = function_at(instance_in(owner(context), *function));
        }
        require(function->context == owner(context), CUDA_ERROR_INVALID_HANDLE);
        const ferrocu_sim_launch launch{{grid_x, grid_y, grid_z},
                                        {block_x, block_y, block_z},
                                        shared,
                                        static_cast<unsigned>(context->sms.size()),
                                        context->sms.data()};
        check_shape(launch, *function, context->device);
        const auto body = body_of(*function);
        const auto bytes = copy_arguments(function->entry, arguments, extra);
        submit_work(stream_at(stream_handle), [function, context, launch, body, bytes] {
            auto scratch = bytes; // a stand-in may change its arguments, and a graph runs again
            std::vector<void*> pointers;
            pointers.reserve(function->entry.parameters.size());
            for (const Parameter& parameter : function->entry.parameters) {
                pointers.push_back(scratch.data() + parameter.offset);
            }
            run_stand_in(function->name, body, launch, pointers.data(), *owner(context));
        });
    });
}
