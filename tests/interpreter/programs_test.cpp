// Ordinary CUDA programs print what they did on a GPU, however they were compiled, and run clean.
#include "simulated.hpp"

namespace {

using Names = std::initializer_list<const char*>;

void expect_output(const std::string& variant, const std::string& name, const std::string& wanted,
                   const std::vector<std::string>& settings = {}) {
    INFO(variant, " ", name);
    const test::Outcome outcome = test::run_program(variant, name, settings);
    CHECK(outcome.status == 0);
    CHECK(outcome.output == wanted);
}

void expect_as_on_gpu(const std::string& variant, Names names,
                      const std::vector<std::string>& settings = {}) {
    for (const std::string name : names) {
        expect_output(variant, name,
                      test::read_file(test::built("tests/interpreter/expected/" + name + ".txt")),
                      settings);
    }
}

void expect_light_programs(const std::string& variant,
                           const std::vector<std::string>& settings = {}) {
    expect_as_on_gpu(variant,
                     {"matrix_product", "reductions", "scan", "histogram", "stencil", "locks",
                      "groups", "numbers", "streams", "queries"},
                     settings);
    // ptxas 13.0 with -G makes code that gives other values on each run, after several grid.sync().
    if (variant != "debug" || ferrocu_sim() != nullptr) {
        expect_as_on_gpu(variant, {"cooperative"}, settings);
    }
    expect_output(variant, "runtime", "all holds\n", settings);
    expect_output(variant, "language",
                  "thread 37 of one:  3.14 1.500000e+10 u 0xff -1099511627776 zero  |    7 100%\n"
                  "0 results differ from the host's\n"
                  "visits: 200; primes: 5 7\n",
                  settings);
}

} // namespace

// What they printed is of CUDA 13's runtime.
#define NEEDS_CUDA_13()                                                                            \
    NEEDS_DRIVER(13000) if (CUDA_VERSION < 13000) {                                                \
        SKIP("needs CUDA 13");                                                                     \
    }

TEST_CASE("optimised programs print what a GPU did, under any seed") {
    NEEDS_CUDA_13()
    for (const std::string seed : {"0", "1", "6"}) {
        expect_light_programs("plain", {"FERROCU_SIM_SEED=" + seed});
    }
}

TEST_CASE("order through the host, many small blocks and resets raise no false alarm") {
    NEEDS_DRIVER(CUDA_VERSION)
    expect_output("plain", "unusual", "all holds\n", {"FERROCU_SIM_GPUS=h100,h100"});
}

#if HAS_EVERY_VARIANT

TEST_CASE("so do Thrust and CUB") {
    NEEDS_CUDA_13()
    expect_as_on_gpu("libraries", {"thrust", "cub"});
}

TEST_CASE("so do programs that were built with -G") {
    NEEDS_CUDA_13()
    expect_light_programs("debug");
    expect_as_on_gpu("debug", {"thrust", "cub"});
}

TEST_CASE("so do programs for compute 9.0, with -rdc, LZ4 and per-thread default streams") {
    NEEDS_CUDA_13()
    expect_light_programs("linked");
    expect_as_on_gpu("linked", {"thrust", "cub"});
}

#endif

TEST_CASE("a program with the static runtime is told how to build") {
    SIMULATOR_ONLY()
    const test::Outcome outcome = test::run_program("static", "scan");
    INFO(outcome.output);
    CHECK(outcome.status == 3);
    CHECK(outcome.says("`-cudart shared`"));
    CHECK(outcome.says("CMAKE_CUDA_RUNTIME_LIBRARY=Shared"));
}

TEST_CASE("the runtime needs a driver as new as itself, and passes on injected faults") {
    SIMULATOR_ONLY()
    NEEDS_CUDA_13()
    CHECK(test::run_program("plain", "scan", {"FERROCU_SIM_DRIVER=12.8"})
              .says("cudaErrorInsufficientDriver"));
    CHECK(test::run_program("plain", "scan", {"FERROCU_SIM_GPUS=none"}).says("cudaErrorNoDevice"));
    CHECK(test::run_program("plain", "scan", {"FERROCU_SIM_FAIL=cuMemAlloc:2"})
              .says("cudaErrorMemoryAllocation"));
}
