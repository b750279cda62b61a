#include <stdexcept>
#include <thread>
#include <type_traits>

#include "gpu.hpp"

using namespace test;

static_assert(!std::is_move_constructible_v<cu::TraceRange>, "so none is ever moved from");

namespace {

/// Runs `work` in a new process that has the recorder for a profiler, and looks for these lines.
void expect_trace(void (*work)(), const std::string& lines) {
    if (is_child()) {
        CHECK_NOTHROW(work());
        return;
    }
    const Outcome outcome =
        run_this_case({"NVTX_INJECTION64_PATH=" + built("tests/trace/trace_recorder.so")});
    expect_success(outcome);
    CHECK_MESSAGE(outcome.says(lines), outcome.output);
}

} // namespace

TEST_CASE("a profiler sees nested ranges and marks, with their colours") {
    const auto work = [] {
        const cu::TraceRange outer("outer");
        {
            const cu::TraceRange inner("step " + std::to_string(7), cu::Color{0x12, 0x34, 0x56});
            cu::trace_mark("black", cu::Color{});
        }
        cu::trace_mark(std::string("plain"));
        cu::trace_mark(static_cast<const char*>(nullptr));
    };
    expect_trace(work, "push 0 [outer]\npush 1 [step 7] ff123456\nmark 2 [black] ff000000\npop 1\n"
                       "mark 1 [plain]\nmark 1 []\npop 0\n");
}

TEST_CASE("a range ends when an exception leaves its scope, and is its own thread's") {
    const auto work = [] {
        cu::detail::push_range("main");
        std::thread([] {
            try {
                const cu::TraceRange range("worker");
                throw std::runtime_error("stop");
            } catch (const std::runtime_error& error) {
                cu::trace_mark(error.what());
            }
        }).join();
        cu::detail::pop_range();
    };
    expect_trace(work, "push 0 [main]\npush 0 [worker]\npop 0\nmark 0 [stop]\npop 0\n");
}

TEST_CASE("a profiler sees the library load a module, in a domain of its own") {
    const auto work = [] {
        must(cu::Module::load(
            context(), ".version 7.0\n.target sm_50\n.address_size 64\n.entry nothing() { ret; }"));
    };
    expect_trace(work, "ferrocu: push 0 [load module]\nferrocu: pop\n");
}

TEST_CASE("with no profiler, or a missing one, ranges are silent and start no driver") {
    if (!is_child()) {
        for (const char* setting : {"NVTX_INJECTION64_PATH", "NVTX_INJECTION64_PATH=/no/such.so"}) {
            const Outcome outcome = run_this_case({setting});
            expect_success(outcome);
            CHECK_FALSE(outcome.says("unseen"));
        }
        return;
    }
    {
        const cu::TraceRange range("unseen");
        cu::trace_mark("unseen");
    }
    cu::detail::pop_range();
    CHECK(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) == nullptr);
}
