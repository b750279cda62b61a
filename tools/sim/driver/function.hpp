// What launches and occupancy queries need of a loaded kernel.
#pragma once

#include "core/module.hpp"

namespace ferrocu::sim {

std::shared_ptr<Function> function_at(CUfunction handle);
int attribute_of(const Function& function, CUfunction_attribute attribute, CUdevice device);

/// How many of its blocks one SM can hold.
int active_blocks(const Function& function, int threads, std::size_t shared, CUdevice ordinal);

/// The blocks in each cluster of the launch, which must be ones that the kernel and its GPU allow.
std::size_t cluster_size(const Function& function, const CUlaunchConfig& config, CUdevice ordinal);

/// The function that a library's kernel is in the context. The first request loads it.
CUfunction instance_in(const ContextPtr& context, const Function& kernel);

} // namespace ferrocu::sim
