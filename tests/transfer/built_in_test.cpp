// Loading a kernel waits for its context, so no copy or fill may be the one to load it.
#include "engine.hpp"

using namespace test;

namespace {

using Triple = std::array<char, 3>;

/// A fill, a batch and a box, each of which would take a kernel.
void expect_right_copies(const cu::Stream& stream) {
    auto triples = must(cu::DeviceBuffer<Triple>::allocate(stream, 1000));
    must(cu::fill(stream, triples, Triple{1, 2, 3}));

    const auto sent = noise(mib);
    auto device = must(cu::DeviceBuffer<std::uint8_t>::allocate(stream, mib));
    cu::Batch batch;
    for (std::size_t at = 0; at < mib; at += 64 * kib) {
        must(batch.add(std::span(sent).subspan(at, 64 * kib), must(device.slice(at, 64 * kib))));
    }
    must(cu::copy(stream, batch));
    std::vector<std::uint8_t> back(mib);
    const cu::Placement left{{1024, 1024}};
    const cu::Placement right{{1024, 1024}, {512}};
    must(cu::copy_box(stream, device, left, back, left, {512, 1024}));
    must(cu::copy_box(stream, device, right, back, right, {512, 1024}));
    CHECK(back == sent);
    CHECK(std::ranges::count(must(cu::download(stream, triples)), Triple{1, 2, 3}) == 1000);
}

void expect_kernels_beside_a_stall(const cu::Stream& stream, bool has_kernels) {
    const Gate gate(stream.context(), foreign_stream(stream.context()));
    if (ferrocu_sim() == nullptr) {
        return expect_right_copies(stream);
    }
    CHECK((calls_in("cuLaunchKernel", [&] { expect_right_copies(stream); }) > 0) == has_kernels);
}

} // namespace

TEST_CASE("the first fill, batch and box run while another stream waits for this thread") {
    NEEDS_DRIVER(CUDA_VERSION);
    if (!is_child()) {
        expect_success(run_this_case({"CUDA_MODULE_LOADING=EAGER"}));
    }
    IN_NEW_PROCESS("CUDA_MODULE_LOADING=LAZY");
    const auto foreign = must(cu::Context::borrow(foreign_context()));
    // The library has made no stream here, so it takes the routes with no kernel.
    expect_kernels_beside_a_stall(must(cu::Stream::borrow(foreign_stream(foreign))), false);
    expect_kernels_beside_a_stall(must(cu::Stream::create(foreign)), true);
    // A context that the library opens has them from the start.
    expect_kernels_beside_a_stall(must(cu::Stream::borrow(foreign_stream())), true);
    expect_kernels_beside_a_stall(must(cu::Stream::create(must(cu::Context::partition(gpu(), 16)))),
                                  true);
}

TEST_CASE("with no kernels a box is still staged, in runs that end within its rows and slices") {
    IN_NEW_PROCESS();
    const auto foreign = must(cu::Context::borrow(foreign_context()));
    const auto stream = must(cu::Stream::borrow(foreign_stream(foreign)));
    for (const cu::Dim3& extent : {cu::Dim3{23, 301, 700}, cu::Dim3{700'001, 3, 2}}) {
        const cu::Placement inner{{extent.x + 9, extent.y + 2, extent.z + 1}, {5, 1, 1}};
        const auto sent = noise(extent.x * extent.y * extent.z);
        std::vector<std::uint8_t> wanted(inner.shape.x * inner.shape.y * inner.shape.z);
        auto device = must(cu::upload(stream, wanted));
        for (std::size_t row = 0; row < extent.y * extent.z; ++row) {
            const std::size_t line = (1 + row / extent.y) * inner.shape.y + 1 + row % extent.y;
            std::copy_n(&sent[row * extent.x], extent.x, &wanted[line * inner.shape.x + 5]);
        }
        const auto up = [&] { must(cu::copy_box(stream, sent, {extent}, device, inner, extent)); };
        // The driver would make it in one call, as could a burst with its longer runs.
        must(stream.synchronize());
        cu::detail::BurstMember::of_this_thread() = {};
        if (ferrocu_sim() != nullptr) {
            CHECK(calls_in("cuMemcpy3DAsync", up) > 1);
        } else {
            up();
        }
        CHECK(std::ranges::equal(must(cu::download(stream, device)), wanted));
        std::vector<std::uint8_t> back(sent.size());
        must(cu::copy_box(stream, device, inner, back, {extent}, extent));
        CHECK(back == sent);
    }
}

TEST_CASE("the first stream is made at once while a stream that the library knows is busy") {
    NEEDS_DRIVER(CUDA_VERSION);
    IN_NEW_PROCESS();
    const auto foreign = must(cu::Context::borrow(foreign_context()));
    const auto busy = must(cu::Stream::default_of(foreign));
    const Gate gate(busy);
    expect_right_copies(must(cu::Stream::create(foreign)));
    gate.open();
    must(busy.synchronize());
    expect_kernels_beside_a_stall(must(cu::Stream::create(foreign)), true);
}

TEST_CASE("the built-in kernels run on an older driver of the toolkit's major version") {
    const std::string oldest = "FERROCU_SIM_DRIVER=" + std::to_string(CUDA_VERSION / 1000) + ".0";
    ON_MACHINE(oldest);
    expect_kernels_beside_a_stall(new_stream(), true);
}

TEST_CASE("where the built-in kernels cannot load, a new stream does not ask about the others") {
    ON_MACHINE("FERROCU_SIM_GPUS=v100", "FERROCU_SIM_DRIVER=12.0");
    const std::array earlier{new_stream(), new_stream()};
    CHECK(calls_in("cuStreamQuery", [] { new_stream(); }) <= 1);
}
