#include "stand_in.hpp"

#include "core/region.hpp"
#include "core/scheduler.hpp"

namespace ferrocu::sim {
namespace {

struct RunningStandIn {
    const std::string& name;
    const Context& context;
};

// Guarded by the lock, which is held for as long as a stand-in runs.
const RunningStandIn* running_stand_in = nullptr;

} // namespace

StandIns& stand_ins() {
    static auto* const all =
        new StandIns(state().settings.interprets_built_ins ? StandIns() : built_in_stand_ins());
    return *all;
}

void* host_pointer(CUdeviceptr address, std::size_t bytes) noexcept {
    if (in_forked_child()) {
        return nullptr;
    }
    const Lock lock;
    try {
        void* data = translate_address(
            address, bytes, running_stand_in != nullptr ? &running_stand_in->context : nullptr);
        if (data == nullptr && running_stand_in != nullptr && bytes > 0) {
            illegal_access(address, bytes, "kernel " + running_stand_in->name + " cannot reach it");
        }
        return data;
    } catch (...) {
        raise_sticky(CUDA_ERROR_ILLEGAL_ADDRESS);
        return nullptr;
    }
}

void run_stand_in(const std::string& name, ferrocu_sim_kernel body,
                  const ferrocu_sim_launch& launch, void** arguments, const Context& context) {
    const RunningStandIn kernel{name, context};
    running_stand_in = &kernel;
    const Role before = std::exchange(role(), Role::kernel);
    try {
        body(&launch, arguments);
    } catch (...) {
        print_diagnostic("the stand-in for kernel " + name + " threw an exception");
        raise_sticky(CUDA_ERROR_LAUNCH_FAILED);
    }
    role() = before;
    running_stand_in = nullptr;
}

} // namespace ferrocu::sim
