// The simulator as a program that uses ferrocu meets it.
#include <future>

#include "probes.hpp"

using namespace test;

TEST_CASE("a program can wait on a promise that a stream's callback keeps") {
    const auto stream = new_stream();
    auto pinned = must(cu::PinnedBuffer<int>::allocate(context(), 1));
    const auto promise = std::make_shared<std::promise<void>>();
    const auto called = promise->get_future();
    must(cu::fill(stream, pinned, 7));
    must(stream.call([promise] { promise->set_value(); }));
    REQUIRE(called.wait_for(std::chrono::minutes(1)) == std::future_status::ready);
    CHECK(contents(pinned).front() == 7);
}

TEST_CASE("a leaked context is reported with the program's memory, and without ferrocu's rings") {
    SIMULATOR_ONLY();
    if (!is_child()) {
        const Outcome outcome = run_this_case({"FERROCU_SIM_LEAKS=report", "FERROCU_STAGING=2"});
        expect_success(outcome);
        CHECK_MESSAGE(outcome.says("leaked at exit: 1 context, 1 pinned allocation (100 bytes)\n"),
                      outcome.output);
        return;
    }
    const auto leaked = must(cu::Context::borrow(foreign_context()));
    auto buffer = must(cu::DeviceBuffer<std::uint8_t>::allocate(leaked, 4 * mib));
    must(cu::copy(std::vector<std::uint8_t>(4 * mib), buffer));
    REQUIRE(ferrocu_sim()->usage().pinned_allocations > 0);
    REQUIRE(ferrocu_sim()->usage().events > 0);
    static std::array<char, 100> registered;
    const auto guard = must(leaked.enter());
    must(api().mem_host_register(registered.data(), registered.size(), 0));
}

TEST_CASE("the simulator is found and set up by settings as a file of them leaves them") {
    const char* path = std::getenv("FERROCU_DRIVER");
    ON_MACHINE("FERROCU_DRIVER=\"" + std::string(path != nullptr ? path : "") + "\"\r",
               "FERROCU_SIM_GPUS=\xEF\xBB\xBF'h100, t4,'\r");
    CHECK(ferrocu_sim() != nullptr);
    CHECK(must(cu::Device::count()) == 2);
}
