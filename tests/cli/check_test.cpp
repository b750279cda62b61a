#include "command.hpp"

using namespace test;

namespace {

void expect_verified(const Outcome& outcome, std::size_t bytes) {
    CHECK_MESSAGE(outcome.status == 0, outcome.output);
    CHECK_MESSAGE(outcome.output.ends_with("\nverified " + std::to_string(bytes) + " bytes\n"),
                  outcome.output);
}

} // namespace

TEST_CASE("check verifies generated data, and gives rates only on a real GPU") {
    const Outcome outcome = ferrocu({"check", "--size", "3,000,001"});
    expect_verified(outcome, 3'000'001);
    CHECK(outcome.says("plain driver") == (ferrocu_sim() == nullptr));
}

TEST_CASE("check works in a partition, and says how large it is") {
    NEEDS_DRIVER(12040);
    const Outcome outcome = ferrocu({"check", "--sms", " 20 ", "--size", "1.5 MiB"});
    expect_verified(outcome, 3 * mib / 2);
    CHECK(outcome.says("using 16 SMs"));
}

TEST_CASE("check reads empty files, files of unknown size and pipes") {
    const Scratch scratch;
    expect_verified(ferrocu({"check", scratch.write("empty", "")}), 0);
    const std::string file = scratch.write("a %s b", "12345");
    expect_verified(run({"sh", "-c", R"(cat "$1" | "$0" check -)", command(), file}), 5);
    expect_verified(simulated({}, {"check", "/proc/sys/kernel/ostype"}), 6);
}

TEST_CASE("check takes a file that is larger than the GPU") {
    const Scratch scratch;
    const std::string file = scratch.write("large", std::string(40 * mib + 3, 'x'));
    expect_verified(simulated({"--gpus", "t4/32MiB", "--leaks", "fail"}, {"check", file}),
                    40 * mib + 3);
}

TEST_CASE("check's device is any name of a GPU") {
    for (const char* name : {"1", " 0001:3E:00.0", "best"}) {
        expect(simulated({"--gpus", "a100,h100@0001:3e:00.0"},
                         {"check", "--device", name, "--size", "1k"}),
               0, "GPU 1: ");
    }
    expect(simulated({}, {"check", "--device", "7"}), 1, "the GPUs are 0 (");
}

TEST_CASE("check names the cause of each failure") {
    const Scratch scratch;
    expect(simulated({}, {"check", scratch.path("absent")}), 1, "No such file");
    expect(simulated({}, {"check", scratch.path()}), 1, "Is a directory");
    expect(simulated({}, {"check", "--size", "12 parsecs"}), 1, "\"12 parsecs\"");
    expect(simulated({}, {"check", "--sms", "-1"}), 1, "not a number of SMs");
    expect(simulated({"--driver", "12.4"}, {"check", "--sms", "999"}), 1, "between 1 and 132");
    expect(simulated({}, {"check", "file", "--size", "1"}), 2, "excludes");
    expect(simulated({"--fail", "cuMemcpyDtoDAsync:1:ILLEGAL_ADDRESS"}, {"check", "--size", "9"}),
           1, "invalid address");
}

TEST_CASE("check finds the one byte that a driver loses") {
    const char* driver = std::getenv("FERROCU_DRIVER");
    const Outcome outcome =
        ferrocu({"check", "--size", "100000"},
                {"FERROCU_DRIVER=" + built("tests/cli/liblossy_driver.so"),
                 std::string("LOSSY_DRIVER_OF=") + (driver != nullptr ? driver : "libcuda.so.1")});
    expect(outcome, 1, "byte 99999 went up as");
    CHECK_FALSE(outcome.says("verified"));
}

TEST_CASE("check's JSON keeps a file's name as text") {
    const Scratch scratch;
    const Outcome outcome = simulated({}, {"check", "--json", scratch.write("a\"b\\\xff", "abc")});
    expect(outcome, 0, R"(a\"b\\)");
    expect(outcome, 0, R"("verified_bytes": 3)");
    expect(outcome, 0, R"("upload_rate": null)");
}
