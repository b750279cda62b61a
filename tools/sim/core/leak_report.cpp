// The report of what the program still holds at exit.
#include "state.hpp"
#include "usage.hpp"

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
        print_diagnostic("leaked at exit: " + leaks);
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
} // namespace ferrocu::sim
