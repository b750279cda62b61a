#include "context.hpp"

#include "capture.hpp"
#include "device.hpp"
#include "event.hpp"
#include "module.hpp"
#include "region.hpp"
#include "scheduler.hpp"

#include <numeric>

namespace ferrocu::sim {
namespace {

void activate(const ContextPtr& context) {
    context->alive = true;
    context->heap.used = 0;
    context->legacy_stream = std::make_shared<Stream>();
    context->legacy_stream->context = context;
    context->legacy_stream->legacy = true;
}

} // namespace

ContextPtr current_context() {
    const auto& stack = this_thread().stack;
    require(!stack.empty(), CUDA_ERROR_INVALID_CONTEXT);
    require(stack.back()->alive, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    return stack.back();
}

ContextPtr context_at(CUcontext handle) {
    auto context = state().contexts.get(handle, CUDA_ERROR_INVALID_CONTEXT);
    require(context->alive, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    return context;
}

ContextPtr make_context(CUdevice device, unsigned flags) {
    auto context = std::make_shared<Context>();
    context->device = device;
    context->flags = flags;
    context->sms.resize(static_cast<std::size_t>(device_at(device).model->sms));
    std::iota(context->sms.begin(), context->sms.end(), 0U);
    context->handle = state().contexts.add(context);
    activate(context);
    return context;
}

ContextPtr retain_primary(CUdevice ordinal) {
    Device& device = device_at(ordinal);
    if (!device.primary) {
        device.primary = make_context(ordinal, device.primary_flags);
    } else if (!device.primary->alive) {
        // The handle outlives a reset; the id does not.
        device.primary->id = next_id();
        device.primary->flags = device.primary_flags;
        activate(device.primary);
    }
    ++device.primary_retains;
    return device.primary;
}

void release_primary(CUdevice ordinal) {
    Device& device = device_at(ordinal);
    require(device.primary_retains > 0, CUDA_ERROR_INVALID_CONTEXT);
    if (--device.primary_retains == 0) {
        drain(work_of(device.primary));
        if (device.primary_retains == 0) { // another thread may have retained it meanwhile
            deactivate(device.primary);
        }
    }
}

void deactivate(const ContextPtr& context) {
    State& sim = state();
    for (const auto& capture : std::vector(sim.captures)) {
        if (owner(capture->streams.front()->context) == context) {
            end_capture(*capture);
        }
    }
    const auto belongs = [&](const auto& entry) {
        return entry.second->context && owner(entry.second->context) == context;
    };
    std::erase_if(sim.streams, belongs);
    std::erase_if(sim.events, belongs);
    std::erase_if(sim.arrays, belongs);
    std::erase_if(sim.textures, belongs);
    std::erase_if(sim.functions, belongs);
    std::erase_if(sim.modules, belongs);
    std::erase_if(sim.regions, [&](const auto& entry) {
        return belongs(entry) && !entry.second->outlives_context;
    });
    for (const auto& [handle, library] : sim.libraries) {
        library->instances.erase(context->id);
    }
    for (const auto& [handle, other] : sim.contexts) {
        other->peers.erase(context.get());
        if (other->primary == context) {
            other->alive = false;
        }
    }
    context->peers.clear();
    context->legacy_stream = nullptr;
    context->alive = false;
}

} // namespace ferrocu::sim
