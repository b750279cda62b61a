// The main job through the modules: there and back, and compare.
#include <ferrocu/try.hpp>

#include <cstdio>
#include <numeric>
#include <vector>

import ferrocu;

namespace cu = ferrocu;

namespace {

cu::Result<std::vector<int>> round_trip(const std::vector<int>& sent) {
    const auto device = FERROCU_TRY(cu::Device::best());
    const auto context = FERROCU_TRY(cu::Context::primary(device));
    const auto stream = FERROCU_TRY(cu::Stream::create(context));
    auto buffer = FERROCU_TRY(cu::DeviceBuffer<int>::allocate(stream, sent.size()));
    std::vector<int> received(sent.size());
    FERROCU_TRY(cu::copy(stream, sent, buffer));
    const cu::DeviceSpan<const int> there = buffer;
    FERROCU_TRY(cu::copy(stream, there, received));
    if (auto idle = stream.synchronize(); idle != cu::Result<>()) {
        return cu::fail(idle.error());
    }
    return received;
}

} // namespace

int main() {
    std::vector<int> sent(2 << 20);
    std::iota(sent.begin(), sent.end(), 0);
    const auto same =
        round_trip(sent).map([&](const std::vector<int>& received) { return received == sent; });
    if (!same.value_or(false)) {
        std::puts(same ? "the data came back changed" : same.error().message().c_str());
        return 1;
    }
    std::printf("verified %zu bytes\n", sent.size() * sizeof(int));
}
