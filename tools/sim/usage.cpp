// What the program holds, and the report of what it still holds at exit.
#include "usage.hpp"

#include "region.hpp"

#include <cstdio>
#include <unistd.h>

namespace ferrocu::sim {
namespace {

std::string describe_leaks() {
    const ferrocu_sim_usage usage = current_usage();
    std::string text;
    const auto add = [&](std::uint64_t count, const char* what, std::uint64_t bytes = 0) {
        if (count != 0) {
            text += (text.empty() ? "" : ", ") + std::to_string(count) + " " + what;
            text += count == 1 ? "" : "s";
            text += bytes == 0 ? "" : " (" + std::to_string(bytes) + " bytes)";
        }
    };
    add(usage.contexts, "context");
    add(usage.primary_retains, "primary context retain");
    add(usage.streams, "stream");
    add(usage.events, "event");
    add(usage.device_allocations, "device allocation", usage.device_bytes);
    add(usage.pinned_allocations, "pinned allocation", usage.pinned_bytes);
    add(usage.managed_bytes, "managed byte");
    add(usage.reservations, "address reservation");
    add(usage.pools, "pool");
    add(state().modules.size(), "module");
    add(usage.graphs, "graph");
    return text;
}

void report_leaks(int status, void*) {
    if (in_forked_child()) {
        return;
    }
    const Lock lock;
    const Leaks mode = state().settings.leaks;
    // After a sticky error the driver refuses to free anything, so the program is not to blame.
    if (mode == Leaks::ignore || state().sticky != CUDA_SUCCESS) {
        return;
    }
    if (const std::string leaks = describe_leaks(); !leaks.empty()) {
        say("leaked at exit: " + leaks);
        if (mode == Leaks::fail && status == 0) {
            std::fflush(nullptr);
            _exit(1);
        }
    }
}

/// A handler added this late runs after every other, and after all libraries' destructors.
[[gnu::destructor]] void schedule_report() {
    on_exit(report_leaks, nullptr);
}

} // namespace

ferrocu_sim_usage current_usage() {
    const State& sim = state();
    ferrocu_sim_usage usage{};
    for (const auto& [handle, context] : sim.contexts) {
        usage.contexts += context->destroyed ? 0U : 1U;
    }
    usage.streams = sim.streams.size();
    usage.events = sim.events.size();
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
