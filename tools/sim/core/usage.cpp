#include "usage.hpp"

#include "device_memory.hpp"
#include "region.hpp"

namespace ferrocu::sim {
ferrocu_sim_usage current_usage() {
    const State& sim = state();
    ferrocu_sim_usage usage{};
    for (const auto& [handle, context] : sim.contexts) {
        usage.contexts += context->destroyed ? 0U : 1U;
    }
    usage.streams = sim.streams.size();
    usage.events = sim.events.size();
    usage.device_allocations = sim.textures.size();
    usage.reservations = sim.reservations.size();
    usage.pools = sim.pools.size();
    usage.modules = sim.modules.size() + sim.libraries.size();
    usage.graphs = sim.graphs.size() + sim.executable_graphs.size();
    for (const Device& device : sim.devices) {
        usage.contexts -= device.primary ? 1U : 0U;
        usage.pools -= device.default_pool != nullptr ? 1U : 0U;
        usage.primary_retains += device.primary_retains;
    }
    std::set<const Physical*> physical; // alive through a handle, a mapping or both
    for (const auto& [handle, memory] : sim.physical) {
        physical.insert(memory.get());
    }
    for (const auto& [base, region] : sim.regions) {
        if (!region->name.empty()) {
            continue;
        }
        if (region->physical) {
            physical.insert(region->physical.get());
        } else if (region->kind == Kind::managed) {
            usage.managed_bytes += region->size;
        } else if (region->on_host()) {
            ++usage.pinned_allocations;
            usage.pinned_bytes += region->size;
        } else if (!region->freed) {
            ++usage.device_allocations;
            usage.device_bytes += region->size;
        }
    }
    for (const Physical* memory : physical) {
        ++usage.device_allocations;
        usage.device_bytes += memory->size;
    }
    return usage;
}

} // namespace ferrocu::sim
