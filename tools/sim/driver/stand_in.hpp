// Stand-ins: the host functions that run in place of kernels, and their view of memory.
#pragma once

#include "core/state.hpp"

#include <ferrocu_sim.h>

namespace ferrocu::sim {

struct StandIn {
    ferrocu_sim_kernel body = nullptr;
    std::vector<std::size_t> parameter_sizes;
};

using StandIns = std::map<std::string, StandIn>;

/// Starts out as `built_in_stand_ins()`, unless the settings ask for those kernels' PTX.
StandIns& stand_ins();
StandIns built_in_stand_ins();

/// As ferrocu_sim_api::host_pointer.
void* host_pointer(CUdeviceptr address, std::size_t bytes) noexcept;

/// Runs the stand-in as a kernel of the context.
void run_stand_in(const std::string& name, ferrocu_sim_kernel body,
                  const ferrocu_sim_launch& launch, void** arguments, const Context& context);

} // namespace ferrocu::sim
