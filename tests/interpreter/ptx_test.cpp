// Kernels that are compiled or written as the program runs, and the limits of what is read.
#include <numeric>

#include "launching.hpp"

using namespace test;

namespace {

const std::string ptx_start = ".version 7.0\n.target sm_70\n.address_size 64\n";

cu::Result<> run_ptx(const std::string& body, const std::string& before = "") {
    const auto module = FERROCU_TRY(
        cu::Module::load(context(), ptx_start + before + ".visible .entry k() {\n.reg .b64 r;\n" +
                                        body + "\nret;\n}\n"));
    const auto stream = new_stream();
    FERROCU_TRY(FERROCU_TRY(module.kernel("k")).launch(stream, {}));
    return stream.synchronize();
}

void expect_child_says(const std::vector<std::string>& texts) {
    const Outcome outcome = run_this_case();
    expect_success(outcome);
    expect_said(outcome, texts);
}

} // namespace

TEST_CASE("what NVRTC compiles runs, optimised and with -G, for each architecture") {
    NEEDS_DRIVER(CUDA_VERSION);
    if (!has_nvrtc()) {
        SKIP("needs NVRTC");
    }
    const std::string source = R"(
        template <int Threads> __global__ void running_total(int* values) {
            __shared__ int staged[Threads];
            staged[threadIdx.x] = values[threadIdx.x];
            __syncthreads();
            for (unsigned i = 0; i < threadIdx.x; ++i) values[threadIdx.x] += staged[i];
        })";
    std::vector<int> values(96);
    std::vector<int> totals(96);
    std::iota(values.begin(), values.end(), -7);
    std::partial_sum(values.begin(), values.end(), totals.begin());
    const auto stream = new_stream();
    for (const char* flag :
         {"-lineinfo", "-G", "-arch=compute_75", "-arch=compute_80", "--use_fast_math"}) {
        INFO(flag);
        const auto module = must(cu::Module::compile(
            context(), source, {.flags = {flag}, .kernels = {"running_total<96>"}}));
        auto data = on_gpu(stream, values);
        must(must(module.kernel("running_total<96>")).launch(stream, {{1}, {96}}, data));
        CHECK(contents(data) == totals);
    }
}

TEST_CASE("a stand-in takes the place of a kernel that has PTX") {
    SIMULATOR_ONLY()
    IN_NEW_PROCESS();
    static int runs = 0;
    ferrocu_sim()->define_kernel(
        "k", [](const ferrocu_sim_launch*, void**) { ++runs; }, nullptr, 0);
    CHECK(run_ptx("trap;"));
    CHECK(runs == 1);
}

TEST_CASE("a report has the source's name as it is, less what a terminal would act on") {
    SIMULATOR_ONLY()
    if (!is_child()) {
        return expect_child_says({"at /caf\xc3\xa9/a \"b\\x1b[2J.cu:12: it traps"});
    }
    CHECK_FALSE(run_ptx(".loc 1 12 0\ntrap;", R"(.file 1 "/x/../caf\303\251/a \"b\033[2J.cu")"
                                              "\n"));
}

TEST_CASE("tensor-core, bulk-copy and cluster instructions are refused by name") {
    SIMULATOR_ONLY()
    const std::vector<std::string> names{"wgmma.fence.sync.aligned",
                                         "mma.sync.aligned.m8n8k4.row.col.f64",
                                         "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group",
                                         "barrier.cluster.arrive", "mapa.u64"};
    if (!is_child()) {
        return expect_child_says(names);
    }
    for (const std::string& name : names) {
        CHECK(fails(run_ptx(name + ";"), Kind::unsupported));
    }
    CHECK(run_ptx(""));
}

TEST_CASE("PTX past a limit is refused with that limit") {
    SIMULATOR_ONLY()
    if (!is_child()) {
        return expect_child_says({"nested over 64 deep", "over 1048576 registers", "over 512 KiB",
                                  "up to 1099511627776"});
    }
    const auto nested = [](std::size_t depth) {
        return std::string(depth, '{') + std::string(depth, '}');
    };
    CHECK(run_ptx(nested(63)));
    CHECK_FALSE(run_ptx(nested(100'000)));
    CHECK_FALSE(run_ptx(".reg .b32 %r<1048576>;"));
    CHECK_FALSE(run_ptx(".local .b8 depot[524289];"));
    CHECK_FALSE(run_ptx("", ".global .b8 huge[1099511627777];\n"));
}

TEST_CASE("an image with no PTX names the flag that adds it") {
    SIMULATOR_ONLY()
    if (!is_child()) {
        return expect_child_says({"kernel absent cannot be run", "code=compute_XX"});
    }
    CHECK_FALSE(must(cu::Module::load(context(), cubin_image())).kernel("absent"));
}

TEST_CASE("guards leave a pool's limit and its messages as they are") {
    IN_NEW_PROCESS("FERROCU_GUARDS=on");
    const auto stream = new_stream();
    auto pool = must(cu::Allocator::pool(context()));
    const auto allocate = [&](std::size_t bytes) {
        return cu::DeviceBuffer<std::byte>::allocate(stream, pool, bytes);
    };
    {
        const auto first = must(allocate(1024));
        const auto second = must(allocate(1024));
        CHECK(second.native() > first.native() + 1024);
    }
    pool.set_limit(4 * mib);
    CHECK(allocate(4 * mib));
    CHECK(fails(allocate(8 * mib), Kind::out_of_memory, "allocate 8 MiB"));
}

TEST_CASE("a value of FERROCU_GUARDS that cannot be read is an error") {
    IN_NEW_PROCESS("FERROCU_GUARDS=maybe");
    CHECK(fails(cu::DeviceBuffer<int>::allocate(new_stream(), 1), Kind::invalid_setting,
                "FERROCU_GUARDS"));
}
