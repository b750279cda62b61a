#include "harness.hpp"
#include "tensor_files.hpp"

#include <cstdio>

namespace {

/// Runs an example. On the simulator, a leak fails it.
test::Outcome example(const std::string& name, std::vector<std::string> settings = {},
                      std::vector<std::string> arguments = {}) {
    settings.emplace_back("FERROCU_SIM_LEAKS=fail");
    arguments.insert(arguments.begin(), test::built("examples/" + name));
    return test::run(arguments, settings);
}

void expect(const test::Outcome& outcome, int status, const std::vector<std::string>& texts) {
    INFO(outcome.output);
    CHECK(outcome.status == status);
    test::expect_said(outcome, texts);
}

} // namespace

TEST_CASE("first_steps doubles its numbers") {
    expect(example("first_steps"), 0,
           {" SMs, ", "2 x 1 = 2\n2 x 2 = 4\n2 x 3 = 6\n2 x 4 = 8\n2 x 5 = 10\n"});
}

TEST_CASE("first_steps runs on the GPU that is named") {
    SIMULATOR_ONLY();
    const std::string machine = "FERROCU_SIM_GPUS=t4,h100";
    expect(example("first_steps", {machine}), 0, {"GPU 1: ", "= 10\n"});
    expect(example("first_steps", {machine}, {"0"}), 0, {"GPU 0: ", "= 10\n"});
    expect(example("first_steps", {machine}, {"7"}), 1, {"T4", "H100"});
}

TEST_CASE("tensors doubles one rank's rows") {
    const test::Scratch folder;
    const std::string header = "{" + test::entry("w", "F32", "3,2", 0, 24) + "," +
                               test::entry("step", "U8", "", 24, 25) + "}";
    const std::string model = folder.write(
        "model", test::safetensors_file(header, test::bytes_of<float>({1, 2, 3, 4, 5, 6}) + "s"));
    expect(example("tensors", {}, {model, folder.path("out"), "1", "2"}), 0,
           {"saved 2 tensors, with 2 floats doubled"});
    CHECK(folder.read("out").ends_with(test::bytes_of<float>({10, 12}) + "s"));
}

#if HAS_NVCC_EXAMPLES

TEST_CASE("with_nvcc runs its kernel between an upload and a download") {
    NEEDS_DRIVER(CUDA_VERSION);
    expect(example("with_nvcc"), 0, {"verified 16777216 bytes"});
}

TEST_CASE("matrix_product agrees with the host") {
    NEEDS_DRIVER(CUDA_VERSION);
    expect(example("matrix_product"), 0, {"the 70 x 50 product is right"});
}

TEST_CASE("reduction sums a million numbers") {
    NEEDS_DRIVER(CUDA_VERSION);
    expect(example("reduction"), 0, {"found the sum 500000500000\n"});
}

#endif

TEST_CASE("every example starts with no driver, and says what is missing") {
    for (const char* name :
         {"first_steps", "legacy", "pipeline", "partitions", "out_of_memory", "fault_injection"}) {
        expect(example(name, {"FERROCU_DRIVER=/nowhere/libcuda.so.1"}), 1,
               {"/nowhere/libcuda.so.1"});
    }
}

TEST_CASE("the legacy C program makes its round trip") {
    NEEDS_DRIVER(12040);
    expect(example("legacy"), 0,
           {"asked for 20 SMs, and got ", "1048576 numbers went to the GPU and came back\n"});
}

TEST_CASE("the legacy C program reports a failure, and cleans up") {
    NEEDS_DRIVER(12040);
    SIMULATOR_ONLY();
    const test::Outcome outcome = example("legacy", {"FERROCU_SIM_FAIL=cuMemAlloc:1+"});
    expect(outcome, 1, {"got 16 of 132\n", "alloc_dev_mem", "out of memory"});
    CHECK_FALSE(outcome.says("came back"));
    CHECK_FALSE(outcome.says("leak"));
}

TEST_CASE("the pipeline gets every chunk, in whatever order its streams run") {
    for (int seed = 0; seed < (ferrocu_sim() != nullptr ? 3 : 1); ++seed) {
        // Twice the sum of 1 to 5,000,000.
        expect(example("pipeline", {"FERROCU_SIM_SEED=" + std::to_string(seed)}), 0,
               {"10 chunks on 3 streams\n", "the sum is 25000005000000\n"});
    }
}

TEST_CASE("the pipeline's streams never wait for each other") {
    SIMULATOR_ONLY()
    expect(example("pipeline", {"FERROCU_SIM_FAIL=cuStreamWaitEvent:1+"}), 0,
           {"the sum is 25000005000000\n"});
}

TEST_CASE("the partitions' workloads keep to their own SMs") {
    NEEDS_DRIVER(12040);
    const test::Outcome outcome = example("partitions");
    expect(outcome, 0, {"they shared 0 SMs\n"});
    unsigned used[2] = {};
    unsigned granted[2] = {};
    INFO(outcome.output);
    REQUIRE(std::sscanf(outcome.output.c_str(),
                        "a workload ran on %u of its %u SMs a workload ran on %u of its %u SMs",
                        &used[0], &granted[0], &used[1], &granted[1]) == 4);
    CHECK(granted[0] < granted[1]);
    for (const int part : {0, 1}) {
        CHECK(used[part] > 0);
        CHECK(used[part] <= granted[part]);
    }
}

TEST_CASE("out_of_memory halves its buffer until it fits") {
    NEEDS_DRIVER(CUDA_VERSION);
    // The sum of 0 to 2^22 - 1.
    expect(example("out_of_memory"), 0,
           {"allocate 16 MiB", "allocate 8 MiB", "out of memory", "working in 4 MiB\n",
            "the sum is 8796090925056\n"});
}

TEST_CASE("fault_injection passes its own checks") {
    const test::Outcome outcome = example("fault_injection");
    expect(outcome, 0, {"ok: it triples\n"});
    if (ferrocu_sim() != nullptr) {
        expect(outcome, 0,
               {"ok: it reports a full GPU\n", "ok: it works again afterwards\n",
                "ok: it leaks nothing\n", "ok: it reports a fault\n"});
    }
}
