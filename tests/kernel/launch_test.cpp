#include "launching.hpp"

using namespace test;

namespace {

using Bytes = std::vector<std::uint8_t>;

static_assert(cu::Grid::covering(1000) == cu::Grid{4, 256});
static_assert(cu::Grid::covering(1024, 128) == cu::Grid{8, 128});
static_assert(cu::Grid::covering({33, 8, 3}, {16, 8}) == cu::Grid{{3, 1, 3}, {16, 8}});
static_assert(cu::Grid::covering(SIZE_MAX).blocks.x == SIZE_MAX / 256 + 1);
static_assert(cu::Grid::covering(0).empty());

static_assert(cu::detail::KernelArgument<cu::DeviceBuffer<int>&> &&
              cu::detail::KernelArgument<float*> &&
              cu::detail::KernelArgument<const std::array<int, 3>&>);
static_assert(!cu::detail::KernelArgument<Floats&> &&
              !cu::detail::KernelArgument<std::span<float>> &&
              !cu::detail::KernelArgument<std::string_view> &&
              !cu::detail::KernelArgument<int (&)[3]>);

bool reverses(const cu::Kernel& reverse, const cu::Stream& stream, std::size_t size) {
    auto bytes = noise(size);
    auto data = on_gpu(stream, bytes);
    must(reverse.launch(stream, cu::Grid{1, 256}.with_shared(size), data,
                        static_cast<unsigned>(size)));
    std::ranges::reverse(bytes);
    return contents(data) == bytes;
}

} // namespace

TEST_CASE("arguments of every size and alignment arrive, and memory of every kind as a pointer") {
    const auto stream = new_stream();
    const auto sum = kernel("sum_arguments");
    const auto from = on_gpu(stream, std::vector{-1.0, 100000.0});
    const Mixed mixed{20, 0.5, {0, 0, 300}};
    auto pinned = must(cu::PinnedBuffer<double>::allocate(context(), 1));
    auto managed = must(cu::ManagedBuffer<double>::allocate(context(), 2));
    must(sum.launch(stream, {}, char{1}, must(from.slice(1)), mixed, pinned, short{4000}));
    must(sum.launch(stream, {}, char{1}, nullptr, mixed, managed.span(), short{4000}));
    must(sum.launch(stream, {}, char{0}, from, Mixed{}, managed.as_ptr() + 1, short{0}));
    must(stream.synchronize());
    CHECK(pinned[0] == 104321.5);
    CHECK(managed[0] == 4321.5);
    CHECK(managed[1] == -1.0);
}

TEST_CASE("a wrong count or size of arguments is an error, and nothing runs") {
    if (must(cu::driver::version()) < 12040) {
        SKIP("needs CUDA 12.4");
    }
    const auto stream = new_stream();
    const auto scale = kernel("scale");
    auto data = on_gpu(stream, Floats{1});
    CHECK(fails(scale.launch(stream, {}, data, data.size()), Kind::invalid_argument,
                "launch scale: it takes 3 arguments, not 2"));
    CHECK(fails(scale.launch(stream, {}, data, data.size(), 2.0), Kind::invalid_argument,
                "argument 3 has 8 B, and the kernel takes 4 B"));
    CHECK(fails(scale.launch(stream, {}, data, 1, 2.0F), Kind::invalid_argument, "argument 2"));
    CHECK(fails(kernel("nothing").launch(stream, {}, 1), Kind::invalid_argument, "0 arguments"));
    CHECK(contents(data) == Floats{1});
}

TEST_CASE("kernels launch on a driver that cannot describe their parameters") {
    ON_MACHINE("FERROCU_SIM_DRIVER=12.0");
    CHECK(scales(kernel("scale")));
}

TEST_CASE(
    "a shape arrives on every axis, an empty one runs nothing, and a wrong one is explained") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto stream = new_stream();
    const auto report = must(must(cu::Module::load(context(), ptx_image())).kernel("report_shape"));
    auto shape = on_gpu(stream, std::vector<unsigned>(6));
    must(report.launch(stream, {{2, 3, 4}, {5, 6, 1}}, shape));
    must(report.launch(stream, cu::Grid::covering(0, 32), shape));

    const auto refuses = [&](const cu::Grid& grid, const char* words) {
        return fails(report.launch(stream, grid, shape), Kind::invalid_argument, words);
    };
    CHECK(refuses({(std::size_t{1} << 32U) + 1, 1}, "4294967297 blocks"));
    CHECK(refuses({{1, 65536}, 1}, "1 x 65536 x 1 blocks"));
    CHECK(refuses({1, {16, 9}}, "limit of 128"));
    CHECK(refuses({1, (std::size_t{1} << 32U) + 1}, "4294967297 threads"));
    CHECK(refuses(cu::Grid::covering(10, 0), "0 threads"));
    CHECK(refuses({1, 1, std::size_t{1} << 32U}, "4294967296 bytes of shared memory"));
    CHECK(contents(shape) == std::vector<unsigned>{2, 3, 4, 5, 6, 1});
}

TEST_CASE("a launch can have all the shared memory that the GPU allows") {
    NEEDS_DRIVER(12040);
    const auto reverse = kernel("reverse");
    const std::size_t most = reverse.attributes().max_shared_bytes;
    CHECK(most > 48 * kib);
    CHECK(reverses(reverse, new_stream(), 1000));
    CHECK(reverses(reverse, new_stream(), most));
    CHECK(
        reverses(reverse, must(cu::Stream::create(must(cu::Context::partition(gpu(), 16)))), most));
}

TEST_CASE("a borrowed kernel keeps the limit on shared memory that its owner sets") {
    constexpr auto limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    const auto stream = new_stream();
    const auto guard = must(context().enter());
    CUlibrary library = nullptr;
    must(api().library_load_data(&library, fatbin_image().data(), nullptr, nullptr, 0, nullptr,
                                 nullptr, 0));
    const auto from_module = must(must(cu::Module::borrow(context(), library)).kernel("reverse"));
    CUkernel handle = from_module.native();
    const auto borrowed = must(cu::Kernel::borrow(context(), handle));
    int bytes = 0;
    must(api().kernel_get_attribute(&bytes, limit, handle, gpu().native()));
    CHECK(bytes == 48 * kib);
    CHECK(borrowed.attributes().max_shared_bytes == 48 * kib);
    CHECK(fails(borrowed.launch(stream, {1, 1, 50000}, nullptr, 0U), Kind::invalid_argument,
                "limit of 49152"));

    must(api().kernel_set_attribute(limit, 50000, handle, gpu().native()));
    CHECK(reverses(from_module, stream, 50000));
    CUfunction function = nullptr;
    must(api().kernel_get_function(&function, handle));
    const cu::driver::Entry<PFN_cuFuncSetAttribute_v9000> set("cuFuncSetAttribute", 9000);
    must(set(function, limit, 60000));
    CHECK(reverses(borrowed, stream, 60000));
    CHECK(must(borrowed.blocks_per_sm(context(), {1, 32, 60000})) > 0);
    CHECK(fails(borrowed.launch(stream, {1, 1, 60001}, nullptr, 0U), Kind::invalid_argument,
                "limit of 60000"));
    must(api().library_unload(library));
}

TEST_CASE("one load serves another GPU, with that GPU's limits") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,a100");
    const auto reverse = kernel("reverse");
    const auto stream = must(cu::Stream::create(must(cu::Context::primary(gpu(1)))));
    CHECK(reverses(reverse, stream, 163 * kib));
    CHECK(fails(reverse.launch(stream, {1, 1, 164 * kib}, nullptr, 0U), Kind::invalid_argument,
                "limit of 166912"));
    CHECK(must(reverse.occupying(stream.context())).blocks.x % 108 == 0);
}

TEST_CASE("attributes tell what the kernel was built for") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto loaded = must(cu::Module::load(context(), ptx_image()));
    const auto attributes = must(loaded.kernel("report_shape")).attributes();
    const std::string ptx(ptx_image().begin(), ptx_image().end());
    const auto [major, minor] = gpu().properties().compute_capability;
    CHECK(ptx.find(".target sm_" + std::to_string(attributes.ptx_version)) != std::string::npos);
    CHECK(attributes.binary_version == 10 * major + minor);
    CHECK(attributes.max_threads == 128);
    CHECK(attributes.registers > 0);
    CHECK(attributes.static_shared_bytes == 0);
}

TEST_CASE("an occupying shape fills the context's SMs, within the limits given") {
    NEEDS_DRIVER(12040);
    const auto reverse = kernel("reverse");
    const auto threads_per_sm = static_cast<std::size_t>(
        must(gpu().attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)));
    for (const auto& where : {context(), must(cu::Context::partition(gpu(), 16))}) {
        const auto grid = must(reverse.occupying(where, {.max_threads = 300}));
        CHECK(grid.threads.x == 256);
        CHECK(grid.blocks.x * grid.threads.x == threads_per_sm * where.sm_count());
        CHECK(must(reverse.blocks_per_sm(where, grid)) * where.sm_count() == grid.blocks.x);
    }
    const std::size_t most = reverse.attributes().max_shared_bytes;
    CHECK(must(reverse.occupying(context(), {.shared_bytes = most})) ==
          cu::Grid{context().sm_count(), 1024, most});
    const auto hungry = must(reverse.occupying(context(), {16, kib}));
    CHECK(hungry.shared_bytes == 16 + kib * hungry.threads.x);
    CHECK(hungry.shared_bytes <= most);

    CHECK(fails(reverse.occupying(context(), {.shared_bytes_per_thread = SIZE_MAX / 32 + 1}),
                Kind::invalid_argument, "no block"));
    CHECK(must(reverse.blocks_per_sm(context(), {1, 32, most + 1})) == 0);
    CHECK(fails(reverse.blocks_per_sm(context(), {1, 0}), Kind::invalid_argument, "0 threads"));
}

TEST_CASE("a buffer that a launch uses is not reused until the launch has run") {
    const auto home = new_stream();
    const auto other = new_stream();
    const auto scale = kernel("scale");
    const Floats ones(256, 1.0F);
    auto data = on_gpu(home, ones);
    const auto span = data.span();
    // Whatever code a fill needs is loaded now, since that would wait for the gate.
    must(cu::fill(home, data, 1.0F));
    must(other.wait_for(home));
    const Gate gate(other);
    must(launch_scale(scale, other, data, 2.0F));
    data = {};
    auto next = must(cu::DeviceBuffer<float>::allocate(home, ones.size()));
    must(cu::fill(home, next, 1.0F));
    gate.open();
    must(context().synchronize());
    CHECK(contents(next) == ones);
    CHECK(fails(launch_scale(scale, other, span, 2.0F), Kind::expired, "launch scale"));
}

TEST_CASE("a launch on the default or a borrowed stream leaves the thread as it was") {
    const auto scale = kernel("scale");
    CUstream foreign = foreign_stream();
    CUcontext before = current_context();
    CHECK(scales(scale, must(cu::Stream::default_of(context()))));
    CHECK(scales(scale, must(cu::Stream::borrow(foreign))));
    CHECK(current_context() == before);
    must(api().stream_destroy(foreign));
}

TEST_CASE("threads share a kernel") {
    const auto scale = kernel("scale");
    std::atomic<int> right = 0;
    {
        std::vector<std::jthread> threads(4);
        for (auto& thread : threads) {
            thread = std::jthread([&] { right += scales(scale) ? 1 : 0; });
        }
    }
    CHECK(right == 4);
}

TEST_CASE("a launch asks the driver nothing about the kernel, and records no event") {
    SIMULATOR_ONLY();
    const auto stream = new_stream();
    const auto scale = kernel("scale");
    auto data = on_gpu(stream, Floats{1});
    const auto launch = [&] { must(launch_scale(scale, stream, data, 2.0F)); };
    for (const char* function : {"cuKernelGetParamInfo", "cuKernelGetAttribute",
                                 "cuKernelSetAttribute", "cuKernelGetFunction", "cuEventRecord"}) {
        CHECK(calls_in(function, launch) == 0);
    }
    CHECK(calls_in("cuLaunchKernel", launch) == 1);
}

TEST_CASE("kernels of two partitions run on disjoint SMs, as many as each reports") {
    NEEDS_DRIVER(12040);
    const auto parts = must(cu::Context::partition(gpu(), {16, 32}));
    const auto mark = kernel("mark_sms");
    Bytes taken(1024);
    for (const auto& part : parts) {
        const auto stream = must(cu::Stream::create(part));
        auto seen = on_gpu(stream, Bytes(taken.size()));
        must(mark.launch(stream, {1024, 1024}, seen));
        const Bytes marks = contents(seen);
        CHECK(std::ranges::count(marks, 1) == part.sm_count());
        std::ranges::transform(marks, taken, taken.begin(), std::plus());
    }
    CHECK(std::ranges::max(taken) == 1);
}

TEST_CASE("a kernel's fault reaches the caller as sticky, and what is alive is dropped quietly") {
    IN_NEW_PROCESS();
    const auto stream = new_stream();
    const auto poke = kernel("poke");
    auto data = on_gpu(stream, Bytes(100));
    auto pinned = must(cu::PinnedBuffer<std::uint8_t>::allocate(context(), 100));
    const auto graph =
        must(cu::Graph::capture(stream, [&] { return cu::copy(stream, data, pinned); }));
    must(graph.launch(stream));
    must(launch_fault(poke, stream));
    const auto waited = stream.synchronize();
    REQUIRE(fails(waited, Kind::device_fault, "invalid address"));
    CHECK(waited.error().is_sticky());
    CHECK(fails(poke.launch(stream, {}, data, std::size_t{0}), Kind::device_fault));
}

// For compute-sanitizer to catch: kernel_tests --no-skip --test-case="planted fault". Without the
// sanitizer a GPU lets the write through.
TEST_CASE("planted fault" * doctest::skip()) {
    const auto stream = new_stream();
    auto data = must(cu::DeviceBuffer<std::uint8_t>::allocate(context(), 1000));
    must(kernel("poke").launch(stream, {}, data, data.size()));
    CHECK(fails(stream.synchronize(), Kind::device_fault));
}
