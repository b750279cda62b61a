// A program prints the same with boost as without, and its large pageable copies are taken.
#include "boosted.hpp"

#include <filesystem>
#include <regex>
#include <sstream>

using namespace test;

namespace {

std::vector<std::string> lines_of(const std::string& text) {
    std::vector<std::string> lines;
    std::istringstream stream(text);
    for (std::string line; std::getline(stream, line);) {
        if (!line.starts_with("ferrocu boost: ")) {
            lines.push_back(line);
        }
    }
    return lines;
}

/// Gives the boosted run.
Outcome expect_same(std::vector<std::string> program,
                    const std::vector<std::string>& settings = {}) {
    const User user;
    const Outcome plain = user.run(program, settings);
    program.insert(program.begin(), {"--report", "--"});
    Outcome boosted = user.boost(program, settings);
    CHECK_MESSAGE(plain.status == 0, plain.output);
    CHECK_MESSAGE(boosted.status == 0, boosted.output);
    const auto wanted = lines_of(plain.output);
    const auto got = lines_of(boosted.output);
    CHECK(got.size() == wanted.size());
    for (std::size_t i = 0; i < std::min(wanted.size(), got.size()); ++i) {
        CHECK(got[i] == wanted[i]);
    }
    return boosted;
}

std::string report_in(const Outcome& outcome) {
    return outcome.output.substr(
        std::min(outcome.output.find("ferrocu boost"), outcome.output.size()));
}

void expect_taken(const Outcome& outcome, const std::string& up, const std::string& down) {
    CHECK_MESSAGE(outcome.says("took uploads: " + up + " cop"), up, " in ", report_in(outcome));
    CHECK_MESSAGE(outcome.says("took downloads: " + down + " cop"), down, " in ",
                  report_in(outcome));
}

Outcome expect_same_group(const std::string& group, const std::vector<std::string>& reasons = {}) {
    Outcome boosted = expect_same({copier(), group});
    std::smatch counts;
    REQUIRE(std::regex_search(boosted.output, counts,
                              std::regex(R"(to be taken: (\d+) up, (\d+) down)")));
    expect_taken(boosted, counts[1], counts[2]);
    for (const std::string& reason : reasons) {
        CHECK_MESSAGE(boosted.says("(" + reason), reason, " in ", report_in(boosted));
    }
    CHECK_MESSAGE(!boosted.says("staging failed"), report_in(boosted));
    return boosted;
}

} // namespace

TEST_CASE("every entry point moves the same bytes, on both sides of the threshold") {
    NEEDS_TWO_CORES();
    const Outcome boosted = expect_same_group("entries", {"small"});
    CHECK_FALSE(boosted.says("CUDA_ERROR"));
}

TEST_CASE("only copies between pageable memory and the context's device memory are taken") {
    NEEDS_TWO_CORES();
    expect_same_group("memory",
                      {"managed", "not between pageable", "another context's", "arguments"});
}

TEST_CASE("on each kind of stream a copy waits as the driver's does") {
    NEEDS_TWO_CORES();
    const Outcome boosted = expect_same_group("streams");
    CHECK(boosted.says("returned at once"));
    CHECK(boosted.says("waited"));
}

TEST_CASE("a copy sees what earlier work wrote to its source") {
    NEEDS_TWO_CORES();
    CHECK(expect_same_group("earlier-work", {"the stream was busy"})
              .says("beside a held stream: CUDA_SUCCESS returned"));
}

TEST_CASE("copies in and beside a capture come to the same") {
    NEEDS_TWO_CORES();
    expect_same_group("captures", {"a stream capture"});
}

TEST_CASE("threads that copy at once get the same bytes") {
    NEEDS_TWO_CORES();
    expect_same_group("threads");
}

TEST_CASE("bad arguments get the driver's codes, and change nothing") {
    NEEDS_TWO_CORES();
    expect_same_group("arguments", {"arguments", "no current context", "a CUDA array"});
}

TEST_CASE("a context ends when its program says so, and a forked child gets the driver's answer") {
    NEEDS_TWO_CORES();
    CHECK(expect_same_group("lifetimes", {"a forked child"}).says("the primary context has ended"));
}

TEST_CASE("a program with no large pageable copy gets no thread, pinned memory or context") {
    expect_same_group("no-large-copy", {"small"});
}

TEST_CASE("under each injected fault a copy gives right data or an error") {
    SIMULATOR_ONLY();
    NEEDS_TWO_CORES();
    const Outcome outcome = User().boost({"--report", copier(), "faults"});
    expect(outcome, 0, "right data or an error");
    CHECK(outcome.says("staging failed"));
}

TEST_CASE("a copy that the engine has no ring for is not reported as taken") {
    SIMULATOR_ONLY();
    NEEDS_TWO_CORES();
    const Outcome outcome = User().boost({"--report", copier(), "round-trip"},
                                         {"FERROCU_SIM_FAIL=cuMemHostRegister:1+"});
    expect(outcome, 0, "the bytes came back");
    CHECK(outcome.says("2 copies, 8 MiB (no ring"));
}

TEST_CASE("with one thread, or a setting that it cannot read, everything is passed through") {
    for (const std::string value : {"1", "off", "lots"}) {
        const Outcome boosted = expect_same({copier(), "round-trip"}, {"FERROCU_STAGING=" + value});
        expect_taken(boosted, "0", "0");
        CHECK(boosted.says("2 copies, 8 MiB (one usable core"));
    }
    const std::string core = std::to_string(sched_getcpu());
    expect(expect_same({"taskset", "-c", core, copier(), "round-trip"}, {"FERROCU_STAGING"}), 0,
           "2 copies, 8 MiB (one usable core");
}

TEST_CASE("a GPU that reads pageable memory, and another driver for the engine, are left alone") {
    SIMULATOR_ONLY();
    NEEDS_TWO_CORES();
    expect(expect_same({copier(), "round-trip"}, {"FERROCU_SIM_GPUS=gh200"}), 0,
           "2 copies, 8 MiB (the GPU reads pageable memory itself)");
    expect(expect_same({copier(), "round-trip"}, {"FERROCU_DRIVER=libm.so.6"}), 0,
           "2 copies, 8 MiB (FERROCU_DRIVER names another driver)");
}

TEST_CASE("a program that uses ferrocu itself is not staged twice") {
    const User user;
    const std::string header = "{'descr':'|u1','fortran_order':False,'shape':(8388608,)}\n";
    const std::string file = user.scratch.write(
        "in.npy", std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0' +
                      header + std::string(8 * mib, 'x'));
    const Outcome outcome =
        user.boost({"--report", command(), "load", file, "--save", user.scratch.path("out.npy")},
                   {"FERROCU_DRIVER"});
    expect(outcome, 0, "(not between pageable and device memory)");
    expect_taken(outcome, "0", "0");
}

TEST_CASE("programs with the static runtime print the same, with either default stream") {
    GPU_ONLY();
    NEEDS_TWO_CORES();
    for (const std::string streams : {"legacy", "per-thread"}) {
        const std::string program = built("tests/boost/with_runtime_" + streams);
        if (!std::filesystem::exists(program)) {
            SKIP("needs the static runtime");
        }
        expect_taken(expect_same({program}), "6", "6");
    }
}
