// Tests a function of your own with no GPU: `ferrocu sim -- fault_injection`. The simulator fails
// the driver calls that you name, and counts what is left behind. On a GPU only the first check
// runs.
#include "kernels.fatbin.h"

#include <ferrocu/try.hpp>
#include <ferrocu_sim.h>

#include <cstdio>

import ferrocu;
namespace cu = ferrocu;

namespace {

/// The code under test, which knows nothing of the simulator.
cu::Result<float> tripled(float value) {
    auto gpu = FERROCU_TRY(cu::Workspace::create("best"));
    auto module = FERROCU_TRY(cu::Module::load(gpu.context(), kernels_fatbin));
    auto scale = FERROCU_TRY(module.kernel("scale"));
    auto data = FERROCU_TRY(cu::make_filled(gpu.stream(), 1, value));
    FERROCU_TRY(scale.launch(gpu.stream(), cu::Grid::covering(1), data, data.size(), 3.0F));
    return FERROCU_TRY(cu::download(gpu.stream(), data))[0];
}

int failures = 0;

void check(const char* claim, bool holds) {
    std::printf("%s: %s\n", holds ? "ok" : "FAILED", claim);
    failures += holds ? 0 : 1;
}

/// Calls it, and shows any error.
cu::Result<float> attempt() {
    cu::Result<float> result = tripled(2);
    if (!result) {
        std::printf("    %s\n", result.error().message().c_str());
    }
    return result;
}

bool fails_with(cu::ErrorKind kind) {
    const cu::Result<float> result = attempt();
    return !result && result.error().kind() == kind;
}

} // namespace

int main() {
    check("it triples", attempt().value_or(0) == 6);

    if (const ferrocu_sim_api* simulator = ferrocu_sim()) {
        simulator->fail("cuMemCreate:1+,cuMemAlloc:1+");
        check("it reports a full GPU", fails_with(cu::ErrorKind::out_of_memory));

        simulator->fail(nullptr);
        check("it works again afterwards", attempt().value_or(0) == 6);
        const ferrocu_sim_usage held = simulator->usage();
        check("it leaks nothing", held.device_bytes == 0 && held.streams == 0);

        // Last, because a fault ruins the context, here as on a GPU.
        simulator->fail("cuLaunchKernel:1:ILLEGAL_ADDRESS");
        check("it reports a fault", fails_with(cu::ErrorKind::device_fault));
    }
    return failures == 0 ? 0 : 1;
}
