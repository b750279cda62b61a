// The lifetime of primary and ordinary contexts.
#pragma once

#include "state.hpp"

namespace ferrocu::sim {

ContextPtr current_context();
ContextPtr context_at(CUcontext handle);
ContextPtr make_context(CUdevice device, unsigned flags);
ContextPtr retain_primary(CUdevice device);
void release_primary(CUdevice device);

/// Destroys everything that belongs to the context. Its work must have been drained.
void deactivate(const ContextPtr& context);

} // namespace ferrocu::sim
