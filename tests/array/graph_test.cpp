// Arrays and vectors with kernels and graphs.
#include <string_view>

#include "gpu.hpp"

using namespace test;
using cu::ErrorKind;

namespace {

using Ints = std::vector<int>;

constexpr std::string_view scale_ptx = R"(
.version 7.0
.target sm_70
.address_size 64
.visible .entry scale(.param .u64 data, .param .u64 count, .param .f32 factor) {
    .reg .pred %past;
    .reg .b32 %block, %width, %thread;
    .reg .b64 %i, %offset, %count, %at;
    .reg .f32 %value, %factor;
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %thread, %tid.x;
    cvt.u64.u32 %offset, %thread;
    mad.wide.u32 %i, %block, %width, %offset;
    ld.param.u64 %count, [count];
    setp.ge.u64 %past, %i, %count;
    @%past ret;
    ld.param.u64 %at, [data];
    ld.param.f32 %factor, [factor];
    mad.lo.u64 %at, %i, 4, %at;
    ld.f32 %value, [%at];
    mul.f32 %value, %value, %factor;
    st.f32 [%at], %value;
    ret;
}
)";

void scale_stand_in(const ferrocu_sim_launch* /*launch*/, void** arguments) {
    const auto count = *static_cast<std::size_t*>(arguments[1]);
    auto* data = static_cast<float*>(ferrocu_sim()->host_pointer(
        *static_cast<CUdeviceptr*>(arguments[0]), count * sizeof(float)));
    for (std::size_t i = 0; data != nullptr && i < count; ++i) {
        data[i] *= *static_cast<float*>(arguments[2]);
    }
}

cu::Result<cu::HostArray<float>> doubled(std::span<const float> values) {
    auto device = FERROCU_TRY(cu::Device::best());
    auto context = FERROCU_TRY(cu::Context::primary(device));
    auto stream = FERROCU_TRY(cu::Stream::create(context));
    auto data = FERROCU_TRY(cu::upload(stream, values));
    auto module = FERROCU_TRY(cu::Module::load(context, scale_ptx));
    auto scale = FERROCU_TRY(module.kernel("scale"));
    FERROCU_TRY(scale.launch(stream, cu::Grid::covering(data.size()), data, data.size(), 2.0F));
    return cu::download(stream, data);
}

} // namespace

TEST_CASE("values go up, through a kernel, and come back in a host array") {
    if (const auto* sim = ferrocu_sim()) {
        const std::size_t sizes[] = {sizeof(float*), sizeof(std::size_t), sizeof(float)};
        sim->define_kernel("scale", scale_stand_in, sizes, 3);
    }
    const auto result = must(doubled(std::vector{1.0F, -2.5F}));
    CHECK(std::vector(result.begin(), result.end()) == std::vector{2.0F, -5.0F});
}

TEST_CASE("a capture takes what runs on the GPU, and survives refusing the rest") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto stream = new_stream();
    auto small = must(cu::DeviceVector<int>::allocate(stream, 4));
    auto large = must(cu::DeviceVector<int>::allocate(stream, 4 * mib));
    auto pinned = must(cu::PinnedVector<int>::allocate(stream));
    must(cu::fill(small, 7));
    const auto graph = must(cu::Graph::capture(stream, [&] {
        CHECK(fails(small.reserve(1000), ErrorKind::capture, "grow a vector"));
        CHECK(fails(small.push_back(1), ErrorKind::capture));
        CHECK(fails(pinned.append(small), ErrorKind::capture));
        CHECK(fails(cu::download(stream, small), ErrorKind::capture, "download 16 B"));
        CHECK(fails(cu::format_columns(stream, small), ErrorKind::capture));
        CHECK(fails(cu::fill_sorted_random(stream, small, 0, 9), ErrorKind::capture));
        CHECK(fails(cu::fill_tabulated(stream, small, [](std::size_t) { return 0; }),
                    ErrorKind::capture));
        CHECK(cu::fill_series(stream, small, 1));
        return large.append(small);
    }));
    CHECK(contents(small) == Ints(4, 7));
    must(graph.launch(stream));
    CHECK(contents(must(large.slice(4 * mib))) == Ints{1, 2, 3, 4});
}

TEST_CASE("a graph's queued launch keeps the memory that a vector lets go of") {
    const auto stream = new_stream();
    auto vector = must(cu::DeviceVector<int>::allocate(stream, 4 * mib));
    auto seen = must(cu::DeviceBuffer<int>::allocate(stream, 2));
    must(vector.resize(64 * mib));
    const auto end = must(vector.slice(64 * mib - 2));
    const auto graph = must(cu::Graph::capture(stream, [&] {
        return cu::fill(stream, end, 3).and_then([&] { return cu::copy(stream, end, seen); });
    }));
    must(graph.launch(stream));
    must(vector.resize(4 * mib));
    must(vector.shrink_to_fit());
    CHECK(vector.capacity() == 4 * mib);
    CHECK(fails(graph.launch(stream), cu::ErrorKind::expired));
    CHECK(contents(seen) == Ints{3, 3});
}
