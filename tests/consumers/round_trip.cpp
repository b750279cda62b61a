// The main job in C++: there and back, and compare. With IMPORTS it imports the modules.
#ifdef IMPORTS
#include <ferrocu/try.hpp>
#else
#include <ferrocu/ferrocu.hpp>
#endif

#include <cstdio>
#include <numeric>
#include <vector>

#ifdef IMPORTS
import ferrocu;
import ferrocu.driver;
#else
#include <ferrocu/driver.hpp>
#endif

namespace cu = ferrocu;

namespace {

cu::Result<std::vector<int>> round_trip(const std::vector<int>& sent) {
    FERROCU_TRY(cu::driver::load());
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
