#include "gpu.hpp"

using namespace test;

TEST_CASE("work behind a gate waits, and then runs") {
    const auto stream = new_stream();
    auto buffer = must(cu::DeviceBuffer<std::uint8_t>::allocate(stream, 5 * mib));
    const auto bytes = noise(buffer.size());
    must(cu::copy(stream, bytes, buffer));
    const Gate gate(stream);
    CHECK_FALSE(must(stream.is_done()));
    gate.open();
    must(stream.synchronize());
    CHECK(contents(buffer) == bytes);
}

TEST_CASE("streams run on the GPU of their context, whichever was opened last") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,a100");
    const auto second = must(cu::Context::primary(must(cu::Device::at(1))));
    CHECK(new_stream().context().device().ordinal() == 0);
}
