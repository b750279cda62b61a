// Primary and ordinary contexts, and each thread's stack of them.
#include "call.hpp"

#include "core/capture.hpp"
#include "core/context.hpp"
#include "core/device.hpp"
#include "core/pool.hpp"
#include "core/scheduler.hpp"
#include "core/stream.hpp"

#include <algorithm>

using namespace ferrocu::sim;

namespace {

void require_context_flags(unsigned flags) {
    const unsigned schedule = flags & CU_CTX_SCHED_MASK;
    const unsigned known = driver_is_at_least(12010) ? unsigned{CU_CTX_FLAGS_MASK} : 0x1fU;
    require(flags <= known && (schedule & (schedule - 1)) == 0);
}

void create_and_push(CUcontext* handle, unsigned flags, CUdevice device) {
    require(handle != nullptr);
    require_context_flags(flags);
    const auto context = make_context(device, flags);
    this_thread().stack.push_back(context);
    *handle = context->handle;
}

/// A context that is destroyed or not active may be made current, but not used.
ContextPtr to_make_current(CUcontext handle) {
    auto context = state().contexts.get(handle, CUDA_ERROR_INVALID_CONTEXT);
    if (context->green != nullptr) {
        for (const Thread* thread : state().threads) {
            if (thread != &this_thread() && std::ranges::count(thread->stack, context) != 0) {
                explain_and_fail(CUDA_ERROR_CONTEXT_ALREADY_IN_USE,
                                 "a green context may be current on only one thread at a time");
            }
        }
    }
    return context;
}

ContextPtr given_or_current(CUcontext handle) {
    return handle != nullptr ? context_at(handle) : current_context();
}

void synchronize_context(const ContextPtr& context) {
    refuse_if_capturing(context);
    synchronize(work_of(context));
    trim_pools_to_threshold();
}

} // namespace

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    return call(__func__, [&] {
        require(context != nullptr);
        *context = retain_primary(device)->handle;
    });
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    return call(__func__, Needs::init, [&] { release_primary(device); });
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice ordinal) {
    return call(__func__, Needs::init, [&] {
        Device& device = device_at(ordinal);
        if (device.primary) {
            drain(work_of(device.primary));
            deactivate(device.primary);
        }
        device.primary_flags = 0;
    });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned* flags, int* active) {
    return call(__func__, Needs::init, [&] {
        const Device& device = device_at(ordinal);
        required(flags) = device.primary_flags;
        required(active) = device.primary && device.primary->alive;
    });
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice ordinal, unsigned flags) {
    return call(__func__, [&] {
        Device& device = device_at(ordinal);
        require_context_flags(flags);
        require((flags & CU_CTX_MAP_HOST) == 0);
        device.primary_flags = flags;
        if (device.primary) {
            device.primary->flags = flags;
        }
    });
}

CUresult cuCtxCreate_v2(CUcontext* context, unsigned flags, CUdevice device) {
    return call(__func__, [&] { create_and_push(context, flags, device); });
}

CUresult cuCtxCreate_v3(CUcontext* context, CUexecAffinityParam* affinities, int count,
                        unsigned flags, CUdevice device) {
    return call(__func__, [&] {
        require(affinities == nullptr || count == 0, CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY);
        create_and_push(context, flags, device);
    });
}

CUresult cuCtxCreate_v4(CUcontext* context, CUctxCreateParams* options, unsigned flags,
                        CUdevice device) {
    return call(__func__, [&] {
        if (options != nullptr) {
            require(options->numExecAffinityParams == 0, CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY);
            require(options->cigParams == nullptr, CUDA_ERROR_NOT_SUPPORTED);
        }
        create_and_push(context, flags, device);
    });
}

CUresult cuCtxDestroy_v2(CUcontext handle) {
    return call(__func__, Needs::init, [&] {
        require(handle != nullptr);
        const auto context = context_at(handle);
        require(!context->primary && context != device_at(context->device).primary,
                CUDA_ERROR_INVALID_CONTEXT);
        drain(work_of(context));
        deactivate(context);
        context->destroyed = true;
        if (auto& stack = this_thread().stack; !stack.empty() && stack.back() == context) {
            stack.pop_back();
        }
    });
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    return call(__func__, Needs::init, [&] {
        require(context != nullptr);
        this_thread().stack.push_back(to_make_current(context));
    });
}

CUresult cuCtxPopCurrent_v2(CUcontext* context) {
    return call(__func__, Needs::init, [&] {
        auto& stack = this_thread().stack;
        require(!stack.empty(), CUDA_ERROR_INVALID_CONTEXT);
        store_if_wanted(context, stack.back()->handle);
        stack.pop_back();
    });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
    return call(__func__, Needs::init, [&] {
        const auto context = handle != nullptr ? to_make_current(handle) : nullptr;
        auto& stack = this_thread().stack;
        if (!stack.empty()) {
            stack.pop_back();
        }
        if (context) {
            stack.push_back(context);
        }
    });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
    return call(__func__, Needs::init, [&] {
        const auto& stack = this_thread().stack;
        required(context) = stack.empty() ? nullptr : stack.back()->handle;
    });
}

CUresult cuCtxGetDevice(CUdevice* device) {
    return call(__func__, Needs::init, [&] { required(device) = current_context()->device; });
}

CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext context) {
    return call(__func__, Needs::init,
                [&] { required(device) = given_or_current(context)->device; });
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
    return call(__func__, Needs::init, [&] { required(id) = given_or_current(context)->id; });
}

CUresult cuCtxGetFlags(unsigned* flags) {
    return call(__func__, [&] {
        const ContextPtr context = owner(current_context());
        required(flags) = context->flags;
        if (context == device_at(context->device).primary) {
            *flags |= CU_CTX_MAP_HOST;
        }
    });
}

CUresult cuCtxSetFlags(unsigned flags) {
    return call(__func__, [&] {
        const ContextPtr context = owner(current_context());
        require_context_flags(flags);
        context->flags = flags;
        if (Device& device = device_at(context->device); device.primary == context) {
            device.primary_flags = flags & ~unsigned{CU_CTX_MAP_HOST};
        }
    });
}

CUresult cuCtxGetApiVersion(CUcontext context, unsigned* version) {
    return call(__func__, Needs::init, [&] {
        given_or_current(context);
        required(version) = 3020;
    });
}

CUresult cuCtxSynchronize() {
    return call(__func__, [] { synchronize_context(current_context()); });
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
    return call(__func__, [&] { synchronize_context(given_or_current(context)); });
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
    return call(__func__, [&] {
        current_context();
        store_if_wanted(least, 0);
        store_if_wanted(greatest, most_urgent_priority);
    });
}

CUresult cuCtxGetLimit(size_t* value, CUlimit limit) {
    return call(__func__, [&] {
        const Context& context = *owner(current_context());
        constexpr std::size_t defaults[] = {1024, 1 << 20, 0, 2, 2048, 64, 0};
        require(static_cast<std::size_t>(limit) < std::size(defaults),
                CUDA_ERROR_UNSUPPORTED_LIMIT);
        const auto set = context.limits.find(limit);
        required(value) = limit == CU_LIMIT_MALLOC_HEAP_SIZE ? context.heap.size
                          : set != context.limits.end()      ? set->second
                                                             : defaults[limit];
    });
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
    return call(__func__, [&] {
        Context& context = *owner(current_context());
        require(limit <= CU_LIMIT_PERSISTING_L2_CACHE_SIZE, CUDA_ERROR_UNSUPPORTED_LIMIT);
        require(limit != CU_LIMIT_MALLOC_HEAP_SIZE || context.heap.used == 0);
        (limit == CU_LIMIT_MALLOC_HEAP_SIZE ? context.heap.size : context.limits[limit]) = value;
    });
}
