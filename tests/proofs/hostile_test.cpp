// States that a library does not choose: exit, fork, unloading, faults, limits and others'
// captures.
#include <ferrocu.h>

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "everything.hpp"

using namespace test;

namespace {

/// Runs the rest of the case in a process that must end well and print nothing but this.
#define IN_QUIET_PROCESS(expected)                                                                 \
    if (!is_child()) {                                                                             \
        const Outcome outcome = run_this_case({"FERROCU_SIM_LEAKS=ignore"});                       \
        CHECK(outcome.status == 0);                                                                \
        CHECK(outcome.output == (expected));                                                       \
        return;                                                                                    \
    }

constexpr const char* one_pass = "1 passed, 0 failed, 0 skipped\n";

/// Made before the driver is loaded, so destroyed after the driver has shut down.
std::unique_ptr<Everything> outlives_driver;

/// A thread that makes staged transfers until one fails or it is stopped.
class Traffic {
public:
    Traffic()
        : thread_([this, stream = new_stream()] {
              while (!stops_ && (result_ = staged_trip(stream, trips_ % 2 == 1))) {
                  ++trips_;
              }
              has_ended_ = true;
          }) {
        REQUIRE(eventually([this] { return trips_ > 1; }));
    }

    Traffic(const Traffic&) = delete;
    Traffic& operator=(const Traffic&) = delete;
    ~Traffic() { stops_ = true; }

    [[nodiscard]] bool has_ended() const { return has_ended_; }

    /// The last transfer's result.
    cu::Result<> stop() {
        stops_ = true;
        thread_.join();
        return result_;
    }

private:
    std::atomic<bool> stops_ = false;
    std::atomic<bool> has_ended_ = false;
    std::atomic<int> trips_ = 0;
    cu::Result<> result_;
    std::jthread thread_;
};

void check_each_fails(Everything& everything, Kind kind) {
    for (const auto& [name, result] : everything.try_each()) {
        CHECK_MESSAGE(fails(result, kind), name);
    }
}

void check_usable(const cu::Context& owner) {
    Everything fresh(owner);
    CHECK(fresh.has_right_values());
    must(owner.synchronize());
}

/// A staged round trip through the shared library's C functions.
bool copies_through(void* library) {
#define FIND(function) reinterpret_cast<decltype(&(function))>(dlsym(library, #function))
    const auto sent = noise(3 * mib);
    std::vector<std::uint8_t> back(sent.size());
    void* device = nullptr;
    return FIND(ferrocu_allocate)(nullptr, sent.size(), &device) == FERROCU_OK &&
           FIND(ferrocu_copy)(nullptr, sent.data(), device, sent.size()) == FERROCU_OK &&
           FIND(ferrocu_copy)(nullptr, device, back.data(), back.size()) == FERROCU_OK &&
           FIND(ferrocu_free)(nullptr, device) == FERROCU_OK &&
           // A failure leaves the thread a message, which is freed when the thread ends.
           FIND(ferrocu_device_count)(nullptr) == FERROCU_INVALID_ARGUMENT && back == sent;
#undef FIND
}

} // namespace

TEST_CASE("everything can be left in statics and thread-locals at exit") {
    IN_QUIET_PROCESS(one_pass)
    outlives_driver = std::make_unique<Everything>(context());
    static Everything ends_before_driver(context());
    thread_local Everything ends_first(context());
    CHECK(ends_before_driver.has_right_values());
    ends_before_driver.queue_work();
}

TEST_CASE("a process can exit with transfers queued that will never run") {
    IN_QUIET_PROCESS("exiting\n")
    const auto stream = new_stream();
    // The gates' memory is a static too, and must outlast the others.
    Gate(stream).open();
    must(staged_trip(stream));
    static auto pinned = must(cu::PinnedBuffer<std::uint8_t>::allocate(context(), mib));
    static auto device = must(cu::DeviceBuffer<std::uint8_t>::allocate(context(), mib));
    const Gate gate(stream);
    must(cu::copy(stream, pinned, device));
    must(cu::copy(stream, device, pinned));
    must(cu::copy_async(stream, device, std::vector<std::uint8_t>(mib)));
    REQUIRE_FALSE(must(stream.is_done()));
    std::puts("exiting");
    std::exit(0);
}

TEST_CASE("a process can exit while other threads are in the middle of transfers") {
    IN_QUIET_PROCESS("exiting\n")
    const std::array<Traffic, 3> traffic;
    std::puts("exiting");
    std::exit(0);
}

TEST_CASE("a child that is forked in the middle of a transfer gets errors, and harms nothing") {
    IN_QUIET_PROCESS(one_pass)
    auto everything = std::make_unique<Everything>(context());
    Traffic traffic;
    for (int round = 0; round < 5; ++round) {
        const pid_t child = fork();
        REQUIRE(child >= 0);
        if (child == 0) {
            alarm(20);
            check_each_fails(*everything, Kind::not_permitted);
            void* pointer = nullptr;
            CHECK(ferrocu_allocate(nullptr, 8, &pointer) == FERROCU_NOT_PERMITTED);
            everything.reset();
            _exit(0);
        }
        int status = -1;
        waitpid(child, &status, 0);
        CHECK(status == 0);
    }
    must(traffic.stop());
    CHECK(everything->has_right_values());
}

TEST_CASE("the shared library can be closed under its workers and its users' threads") {
    IN_QUIET_PROCESS(one_pass)
    for (int round = 0; round < 2; ++round) {
        void* library = dlopen(built("capi/libferrocu.so.0").c_str(), RTLD_NOW | RTLD_LOCAL);
        REQUIRE_MESSAGE(library != nullptr, std::string(dlerror()));
        std::jthread([&] {
            CHECK(copies_through(library));
            CHECK(dlclose(library) == 0);
        }).join();
    }
}

TEST_CASE("after a kernel's fault every operation says so, on every thread") {
    IN_NEW_PROCESS()
    const auto poke = kernel("poke");
    auto everything = std::make_unique<Everything>(context());
    Traffic traffic;
    must(launch_fault(poke, everything->stream));
    CHECK(fails(everything->stream.synchronize(), Kind::device_fault));
    check_each_fails(*everything, Kind::device_fault);
    CHECK(eventually([&] { return traffic.has_ended(); }));
    CHECK(fails(traffic.stop(), Kind::device_fault));
    everything.reset();
    CHECK(current_context() == nullptr);
}

TEST_CASE("everything expires with a context that other code destroys") {
    IN_QUIET_PROCESS(one_pass)
    CUcontext handle = foreign_context();
    auto everything = std::make_unique<Everything>(must(cu::Context::borrow(handle)));
    CHECK(everything->has_right_values());
    must(api().ctx_destroy(handle));
    // The new context may get the old one's handle and addresses.
    const auto next = must(cu::Context::create(gpu()));
    Everything successor(next);
    check_each_fails(*everything, Kind::expired);
    everything.reset();
    CHECK(successor.has_right_values());
    must(next.synchronize());
}

TEST_CASE("everything expires when other code resets the GPU") {
    IN_QUIET_PROCESS(one_pass)
    auto everything = std::make_unique<Everything>(must(cu::Context::primary(gpu())));
    CHECK(everything->has_right_values());
    const cu::driver::Entry<PFN_cuDevicePrimaryCtxReset_v11000> reset("cuDevicePrimaryCtxReset",
                                                                      11000);
    must(reset(gpu().native()));
    const auto reopened = must(cu::Context::primary(gpu()));
    Everything successor(reopened);
    check_each_fails(*everything, Kind::expired);
    everything.reset();
    CHECK(successor.has_right_values());
    must(reopened.synchronize());
}

TEST_CASE("with no memory that may be locked, copies work and pinning works or says why not") {
    IN_QUIET_PROCESS(one_pass)
    const rlimit none{0, 0};
    REQUIRE(setrlimit(RLIMIT_MEMLOCK, &none) == 0);
    const auto stream = new_stream();
    // Whether the limit binds a real driver depends on the system and on the user.
    std::optional<Faults> binds;
    if (ferrocu_sim() != nullptr) {
        binds.emplace("cuMemHostRegister:1+,cuMemHostAlloc:1+");
    }
    must(staged_trip(stream));
    must(staged_trip(stream, true));
    auto pinned = cu::PinnedBuffer<float>::allocate(context(), 4 * mib);
    if (pinned) {
        must(cu::fill(*pinned, 5));
        CHECK((*pinned)[4 * mib - 1] == 5);
    } else {
        CHECK(fails(pinned, Kind::out_of_memory, "16 MiB"));
    }
}

TEST_CASE("everything can be dropped during another thread's capture, which survives") {
    NEEDS_DRIVER(12040);
    IN_QUIET_PROCESS(one_pass)
    const auto stream = new_stream();
    auto result = on_gpu(stream, Floats(8, 0));
    for (const cu::Context& owner : {context(), must(cu::Context::partition(gpu(), 8))}) {
        auto everything = std::make_unique<Everything>(owner);
        const OutsideCapture capture(stream);
        must(cu::fill(stream, result, static_cast<float>(owner.sm_count())));
        std::jthread([&] { everything.reset(); }).join();
        capture.end_and_run();
        CHECK(contents(result) == Floats(8, static_cast<float>(owner.sm_count())));
    }

    auto with_own_context = std::make_unique<Everything>(must(cu::Context::create(gpu())));
    const auto graph = must(cu::Graph::capture(stream, [&] {
        std::jthread([&] { with_own_context.reset(); }).join();
        return cu::fill(stream, result, 1);
    }));
    must(graph.launch(stream));
    CHECK(contents(result) == Floats(8, 1));
    check_usable(context());
}
