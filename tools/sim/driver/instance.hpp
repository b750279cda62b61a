// A module as one context has it: its variables, and its kernels once they are decoded.
#pragma once

#include "core/module.hpp"

namespace ferrocu::sim {

struct Instance {
    ContextPtr context;
    ptx::Addresses addresses;
    std::vector<RegionPtr> regions;
    std::map<const ptx::Function*, std::shared_ptr<ptx::Kernel>> kernels;
};

/// The first request allocates and initialises the variables. The module must have PTX.
Instance& instance_of(Module& module, const ContextPtr& context);

/// Frees the variables in every context.
void free_instances(Module& module);

/// Prints why and fails with CUDA_ERROR_NOT_SUPPORTED if the interpreter cannot run it.
std::shared_ptr<ptx::Kernel> decoded_kernel(const Function& function);

/// Device memory that the driver itself holds, and that no report counts.
RegionPtr add_internal_region(const ContextPtr& context, std::size_t size, std::string name);

} // namespace ferrocu::sim
