// Runs two workloads side by side on SMs of their own, and asks the GPU which SMs each one used.
#include "kernels.fatbin.h"

#include <ferrocu/try.hpp>

#include <array>
#include <bitset>
#include <cstdio>
#include <utility>
#include <vector>

import ferrocu;
namespace cu = ferrocu;

namespace {

constexpr std::size_t most_sms = 1024;
using SmSet = std::bitset<most_sms>;

struct Workload {
    cu::Stream stream;
    cu::DeviceBuffer<unsigned> flags;
};

/// Nothing here knows of partitions: work runs on the SMs of its stream's context.
cu::Result<Workload> start(const cu::Context& context, const cu::Kernel& flag_sms) {
    auto stream = FERROCU_TRY(cu::Stream::create(context));
    auto flags = FERROCU_TRY(cu::make_filled(stream, most_sms, 0U));
    FERROCU_TRY(flag_sms.launch(stream, {.blocks = 100'000, .threads = 256}, flags));
    return Workload{stream, std::move(flags)};
}

cu::Result<SmSet> finish(const Workload& workload) {
    const auto flags = FERROCU_TRY(cu::download(workload.stream, workload.flags));
    SmSet used;
    for (std::size_t sm = 0; sm < most_sms; ++sm) {
        used[sm] = flags[sm] != 0;
    }
    std::printf("a workload ran on %zu of its %u SMs\n", used.count(),
                workload.stream.context().sm_count());
    return used;
}

cu::Result<> run() {
    auto device = FERROCU_TRY(cu::Device::best());
    auto module =
        FERROCU_TRY(cu::Module::load(FERROCU_TRY(cu::Context::primary(device)), kernels_fatbin));
    auto flag_sms = FERROCU_TRY(module.kernel("flag_sms"));

    // Only the parts of one call are disjoint. Each count is rounded to what the GPU can give.
    const unsigned sms = device.properties().sm_count;
    auto parts = FERROCU_TRY(cu::Context::partition(device, std::array{sms / 4, sms / 2}));

    const auto small = FERROCU_TRY(start(parts[0], flag_sms));
    const auto large = FERROCU_TRY(start(parts[1], flag_sms));
    const SmSet used_by_small = FERROCU_TRY(finish(small));
    const SmSet used_by_large = FERROCU_TRY(finish(large));
    std::printf("they shared %zu SMs\n", (used_by_small & used_by_large).count());
    return {};
}

} // namespace

int main() {
    const cu::Result<> done = run();
    if (!done) {
        std::fprintf(stderr, "%s\n", done.error().message().c_str());
    }
    return done ? 0 : 1;
}
