// Each mistake that is planted in programs/bugs.cu is named, with its thread and its line.
#include "simulated.hpp"

#include <algorithm>

namespace {

/// "bugs.cu:11", for the line that ends in a comment of this word.
std::string line_marked(const std::string& word) {
    const std::string source = test::read_file(test::built("tests/interpreter/bugs.cu"));
    const std::size_t at = source.find("// " + word + "\n");
    REQUIRE(at != source.npos);
    return "bugs.cu:" + std::to_string(1 + std::ranges::count(source.substr(0, at), '\n'));
}

/// The kernel's name marks the line too.
void expect_found(const std::string& program, const std::string& kernel,
                  std::vector<std::string> texts, const std::vector<std::string>& settings = {}) {
    const test::Outcome outcome = test::run_program("plain", program, settings);
    INFO(program, ": ", outcome.output);
    CHECK(outcome.status != 0);
    texts.insert(texts.end(), {"kernel " + kernel + "(", "block (0,0,0)", line_marked(kernel)});
    test::expect_said(outcome, texts);
}

constexpr const char* illegal = "cudaErrorIllegalAddress";

} // namespace

TEST_CASE("an access one byte out of bounds is a fault, in every kind of memory") {
    SIMULATOR_ONLY()
    const std::string last = "thread (31,0,0)";
    expect_found("overrun", "write_bytes",
                 {last, illegal, "byte 100 of the device allocation of 100 bytes"});
    expect_found("pool_overrun", "write_bytes",
                 {last, illegal, "byte 1024 of the pool's buffer of 1024 bytes"});
    expect_found("pool_underrun", "write_bytes",
                 {"thread (0,0,0)", illegal, "byte -1 of the pool's buffer"});
    expect_found("managed_overrun", "write_bytes",
                 {last, illegal, "byte 4096 of the managed allocation"});
    expect_found("shared_overrun", "overrun_shared", {last, illegal, "byte 33 of", "::first"});
    expect_found("local_overrun", "overrun_local", {illegal, "byte 16 of the local variables"});
}

TEST_CASE("so is a use after free") {
    SIMULATOR_ONLY()
    const std::string freed = "which has been freed";
    expect_found("after_free", "write_bytes", {illegal, freed});
    expect_found("pool_after_free", "write_bytes", {illegal, freed, "byte 0 of the pool's buffer"});
    expect_found("pinned_after_free", "write_bytes", {illegal, freed, "the pinned allocation"});
    expect_found("after_device_free", "use_after_device_free", {illegal, freed, "device's malloc"});
}

TEST_CASE("a misaligned access, a failed assertion and endless recursion are faults") {
    SIMULATOR_ONLY()
    expect_found("misaligned", "read_words",
                 {"cudaErrorMisalignedAddress", "byte 2 of the device"});
    expect_found("pool_misaligned", "read_words",
                 {"cudaErrorMisalignedAddress", "byte 2 of the pool's"});
    expect_found("assertion", "assert_small",
                 {"cudaErrorAssert", "thread (7,0,0)", "`threadIdx.x < limit`"});
    const test::Outcome outcome = test::run_program("plain", "endless_recursion");
    INFO(outcome.output);
    CHECK(outcome.status != 0);
    CHECK(outcome.says(line_marked("endless")));
    CHECK(outcome.says("the stack overflows"));
}

TEST_CASE("a fill past a pool's buffer, and a copy in the wrong direction, are refused") {
    SIMULATOR_ONLY()
    const test::Outcome filled = test::run_program("plain", "pool_fill_overrun");
    CHECK(filled.says("byte 40 of the pool's buffer of 40 bytes"));
    CHECK(filled.says("cudaErrorInvalidValue"));
    CHECK(test::run_program("plain", "wrong_direction").says("cudaErrorInvalidValue"));
}

TEST_CASE("races fail the run under every seed") {
    SIMULATOR_ONLY()
    const std::string warps = "with no barrier between them";
    const std::string streams = "on another stream with no order between them";
    for (const std::string seed : {"0", "1", "2", "3"}) {
        const std::vector settings{"FERROCU_SIM_SEED=" + seed};
        expect_found("read_race", "reverse_with_no_barrier", {warps, "::staged"}, settings);
        expect_found("write_race", "reuse_with_no_barrier", {warps, "::staged"}, settings);
        expect_found("stream_race", "read_words", {streams, line_marked("write_bytes"), "byte 12"},
                     settings);
        expect_found("pool_stream_race", "read_words", {streams, "the pool's buffer"}, settings);
        expect_found("counter_race", "count_with_no_barrier", {warps, "::staged"}, settings);
        expect_found("clearing_race", "clear_with_no_barrier", {warps, "::count"}, settings);
        expect_found("free_race", "write_bytes", {"free"}, settings);
        expect_found("graph_race", "read_words", {streams, line_marked("write_bytes")}, settings);
        expect_found("copy_race", "write_bytes", {streams, "a read by a copy"}, settings);
    }
    expect_found("late_stream_race", "read_words", {streams});
}

TEST_CASE("a race can be only reported, or ignored") {
    SIMULATOR_ONLY()
    for (const std::string program : {"read_race", "stream_race"}) {
        const test::Outcome reported =
            test::run_program("plain", program, {"FERROCU_SIM_RACES=report"});
        CHECK(reported.status == 0);
        CHECK(reported.says("races with"));
        const test::Outcome ignored =
            test::run_program("plain", program, {"FERROCU_SIM_RACES=ignore"});
        CHECK(ignored.status == 0);
        CHECK(ignored.output.empty());
    }
}

TEST_CASE("streams that write neighbouring bytes do not race") {
    SIMULATOR_ONLY()
    const test::Outcome outcome = test::run_program("plain", "interleaved_streams");
    CHECK(outcome.status == 0);
    CHECK_MESSAGE(outcome.output.empty(), outcome.output);
}

TEST_CASE("a kernel that can get no further is named, and does not hang") {
    SIMULATOR_ONLY()
    const std::string stopped = "cudaErrorLaunchTimeout";
    expect_found("two_barriers", "wait_at_two_barriers",
                 {stopped, "a barrier can never be met", "thread (16,0,0)"});
    expect_found("endless_wait", "spin_on_shared", {stopped, "thread (3,0,0)"});
    expect_found("timed_wait", "spin_with_backoff", {stopped}, {"FERROCU_SIM_TIMEOUT=1"});
    expect_found("flag_never_set", "spin_on_global", {stopped, "--timeout"},
                 {"FERROCU_SIM_TIMEOUT=1"});
}

TEST_CASE("what the simulator lacks is named, and the rest goes on") {
    SIMULATOR_ONLY()
    const test::Outcome texture = test::run_program("plain", "texture");
    INFO(texture.output);
    CHECK(texture.status == 0);
    CHECK(texture.says("the instruction tex.1d"));
    CHECK(texture.says(line_marked("fetch_texture")));
    CHECK(texture.says("cudaErrorNotSupported\nthe module's other kernels run"));
    const test::Outcome missing = test::run_program("plain", "missing_function");
    CHECK(missing.says("does not implement cudaMallocArray"));
    CHECK(missing.says("cudaErrorNotSupported"));
}
