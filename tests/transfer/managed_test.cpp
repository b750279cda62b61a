// Without concurrent managed access, the host faults if it touches managed memory while any kernel
// runs. So the library leaves every such copy to the driver.
#include <numeric>

#include "probes.hpp"

using namespace test;

TEST_CASE("without concurrent access, the driver appends to a managed vector") {
    ON_MACHINE("FERROCU_SIM_GPUS=wsl2")
    auto vector = must(cu::ManagedVector<int>::with_capacity(new_stream(), 4));
    CHECK(calls_in("cuMemcpyHtoDAsync", [&] { must(vector.push_back(7)); }) == 1);
    CHECK(contents(vector) == std::vector{7});
}

TEST_CASE("without concurrent access, the driver copies a host range that is managed memory") {
    ON_MACHINE("FERROCU_SIM_GPUS=wsl2")
    const auto stream = new_stream();
    auto managed = must(cu::ManagedBuffer<int>::allocate(context(), 8));
    std::iota(managed.begin(), managed.end(), 0);
    const std::span range(managed.data(), managed.size());
    auto pinned = must(cu::PinnedBuffer<int>::allocate(context(), 8));
    CHECK(calls_in("cuMemcpyAsync", [&] { must(cu::copy(stream, range, pinned)); }) == 1);
    CHECK(std::ranges::equal(pinned, range));

    CHECK(calls_in("cuMemcpy3DAsync", [&] {
              must(cu::copy_box(stream, range, {{4, 2}, {.x = 2}}, pinned, {{2, 4}}, {2, 2}));
          }) == 1);
    CHECK(std::ranges::equal(std::span(pinned.data(), 4), std::array{2, 3, 6, 7}));

    auto device = must(cu::DeviceBuffer<int>::allocate(stream, 8));
    cu::Batch batch;
    for (std::size_t i = 0; i < 8; ++i) {
        must(batch.add(range.subspan(i, 1), must(device.slice(i, 1))));
    }
    CHECK(calls_in("cuMemcpyHtoDAsync", [&] { must(cu::copy(stream, batch)); }) == 8);
    CHECK(std::ranges::equal(contents(device), range));
}

TEST_CASE("without concurrent access, hints do nothing") {
    ON_MACHINE("FERROCU_SIM_GPUS=wsl2")
    auto managed = must(cu::ManagedBuffer<int>::allocate(context(), 8));
    CHECK(calls_in("cuMemAdvise", [&] { must(cu::advise(managed, cu::Advice::read_mostly)); }) ==
          0);
    CHECK(calls_in("cuMemPrefetchAsync",
                   [&] { must(cu::prefetch(new_stream(), managed, cu::host)); }) == 0);
}
