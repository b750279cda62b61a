// The main job in C++: there, through files and back, and compare.
// With IMPORTS it imports the modules.
#ifdef IMPORTS
#include <ferrocu/try.hpp>
#else
#include <ferrocu/ferrocu.hpp>
#endif

#include <unistd.h>

#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

#ifdef IMPORTS
import ferrocu;
import ferrocu.driver;
#else
#include <ferrocu/driver.hpp>
#endif

namespace cu = ferrocu;

namespace {

/// With one FERROCU_TRY inside another, which nvcc needs the macro's help with.
cu::Result<> through_files(const cu::Stream& stream, cu::DeviceBuffer<int>& buffer) {
    // Meson runs several of these programs at once, in one folder.
    const std::string path = "values-" + std::to_string(getpid());
    FERROCU_TRY(cu::write_file(stream, buffer, path));
    const auto values = FERROCU_TRY(cu::load_file<int>(stream, path));
    FERROCU_TRY(cu::save_safetensors(stream, {{"t", values, {2, values.size() / 2}}}, path));
    const auto file = FERROCU_TRY(cu::TensorFile::open(path));
    const auto rows = FERROCU_TRY(FERROCU_TRY(file.find("t")).share(0, 1));
    const auto loaded = FERROCU_TRY(file.load(stream, {{"t", rows}}));
    std::remove(path.c_str());
    FERROCU_TRY(cu::fill(stream, buffer, 0));
    return cu::copy(stream, FERROCU_TRY(loaded[0].as<int>()), buffer);
}

cu::Result<std::vector<int>> round_trip(const std::vector<int>& sent) {
    FERROCU_TRY(cu::driver::load());
    const auto device = FERROCU_TRY(cu::Device::best());
    const auto context = FERROCU_TRY(cu::Context::primary(device));
    const auto stream = FERROCU_TRY(cu::Stream::create(context));
    auto buffer = FERROCU_TRY(cu::DeviceBuffer<int>::allocate(stream, sent.size()));
    std::vector<int> received(sent.size());
    FERROCU_TRY(cu::copy(stream, sent, buffer));
    FERROCU_TRY(through_files(stream, buffer));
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
