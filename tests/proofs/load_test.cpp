// The load program's parts, in short and small forms.
#include "gpu.hpp"
#include "load.hpp"

using namespace test;

TEST_CASE("threads mix allocation, copies, growth and launches, and every byte is right") {
    NEEDS_DRIVER(CUDA_VERSION);
    const load::Mix mix{.threads = 8, .longest = 512 * kib};
    const auto totals = must(load::run_mixed(context(), mix, cu::Seconds(1)));
    CHECK(totals.verified_bytes > 0);
    must(context().synchronize());
    for (const auto kind : {cu::MemoryKind::device, cu::MemoryKind::pinned}) {
        CHECK(must(cu::Allocator::standard(context(), kind)).usage().live == 0);
    }
}

TEST_CASE("the load program's large parts pass at the simulator's scale") {
    SIMULATOR_ONLY()
    const Outcome outcome = run({built("tests/proofs/load"), "transfer", "huge", "history"});
    expect_success(outcome);
    CHECK(outcome.says("3 passed, 0 failed"));
}
