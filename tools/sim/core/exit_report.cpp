// The report at exit: faults that were never reached, races, and what the program still holds.
#include "event.hpp"
#include "host_mappings.hpp"
#include "region.hpp"
#include "state.hpp"
#include "usage.hpp"

#include <cstdio>
#include <unistd.h>

namespace ferrocu::sim {
namespace {

void report_unreached_faults() {
    for (const Fault& fault : state().faults) {
        if (fault.from_settings && fault.seen < fault.nth) {
            print_diagnostic("the fault " + std::string(fault.function) + ":" +
                             std::to_string(fault.nth) + " was never reached: the program made " +
                             std::to_string(fault.seen) +
                             (fault.seen == 1 ? " such call" : " such calls"));
        }
    }
}

/// ferrocu keeps staging rings and events for as long as a context lives, and the program cannot
/// free them. They end with their context, so leaving them out never empties the report.
ferrocu_sim_usage usage_of_program() {
    ferrocu_sim_usage usage = current_usage();
    // ferrocu looks up every function, which a program that links the driver has no need to do.
    if (!state().calls.contains("cuGetProcAddress")) {
        return usage;
    }
    for (const auto& [handle, event] : state().events) {
        usage.events -= event->flags == CU_EVENT_DISABLE_TIMING ? 1U : 0U;
    }
    for (const auto& [base, region] : state().regions) {
        if (region->kind == Kind::registered && is_left_out_of_forks(base)) {
            --usage.pinned_allocations;
            usage.pinned_bytes -= region->size;
        }
    }
    return usage;
}

std::string describe_leaks() {
    const ferrocu_sim_usage usage = usage_of_program();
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

void report_at_exit(int status, void*) {
    if (in_forked_child()) {
        return;
    }
    const Lock lock;
    report_unreached_faults();
    const Settings& settings = state().settings;
    bool fails = state().races != 0 && settings.races == Response::fail;
    if (fails) {
        print_diagnostic("the run fails for its races; `--races report` lets it pass");
    }
    // After a sticky error the driver refuses to free anything, so the program is not to blame.
    if (settings.leaks != Response::ignore && state().sticky == CUDA_SUCCESS) {
        if (const std::string leaks = describe_leaks(); !leaks.empty()) {
            print_diagnostic("leaked at exit: " + leaks);
            fails |= settings.leaks == Response::fail;
        }
    }
    if (fails && status == 0) {
        std::fflush(nullptr);
        _exit(1);
    }
}

/// A handler added this late runs after every other, and after all libraries' destructors.
[[gnu::destructor]] void schedule_report() {
    on_exit(report_at_exit, nullptr);
}

} // namespace
} // namespace ferrocu::sim
