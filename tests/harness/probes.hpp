// Ways to see what the library does to the driver. It imports the modules, so include it last.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <thread>

#include "gpu.hpp"

namespace test {

using Kind = cu::ErrorKind;

inline cu::Device gpu(int ordinal = 0) {
    return must(cu::Device::at(ordinal));
}

inline CUcontext current_context() {
    CUcontext current = nullptr;
    must(api().ctx_get_current(&current));
    return current;
}

/// How many calls of one driver function, or of all for null, the simulator saw during `work`.
inline std::uint64_t calls_in(const char* function, const std::function<void()>& work) {
    const std::uint64_t before = ferrocu_sim()->calls(function);
    work();
    return ferrocu_sim()->calls(function) - before;
}

/// Whether the simulator holds exactly what it held then.
inline bool driver_holds(const ferrocu_sim_usage& then) {
    const ferrocu_sim_usage now = ferrocu_sim()->usage();
    const bool is_same = std::memcmp(&now, &then, sizeof now) == 0;
    if (!is_same) {
        MESSAGE("it holds ", now.contexts, " contexts, ", now.primary_retains, " retains, ",
                now.streams, " streams, ", now.events, " events, ", now.device_bytes,
                " device bytes, ", now.pinned_bytes, " pinned bytes, ", now.managed_bytes,
                " managed bytes, ", now.reservations, " reservations and ", now.pools, " pools");
    }
    return is_same;
}

/// Whether it holds nothing but the built-in kernels' two images, which are never unloaded.
inline bool driver_holds() {
    ferrocu_sim_usage nothing{};
    nothing.modules = std::min<std::uint64_t>(ferrocu_sim()->usage().modules, 2);
    return driver_holds(nothing);
}

/// Makes the simulator fail calls, as FERROCU_SIM_FAIL does, until it is dropped.
struct Faults {
    explicit Faults(const std::string& spec) { REQUIRE(ferrocu_sim()->fail(spec.c_str()) == 0); }
    Faults(const Faults&) = delete;
    Faults& operator=(const Faults&) = delete;
    ~Faults() { ferrocu_sim()->fail(nullptr); }
};

/// Whether the condition comes true within ten seconds.
inline bool eventually(const std::function<bool()>& condition) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    while (!condition()) {
        if (std::chrono::steady_clock::now() > deadline) {
            return false;
        }
        std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    return true;
}

/// Opens a gate a little later, for a test whose own thread is about to wait behind it.
class OpenSoon {
public:
    explicit OpenSoon(const Gate& gate)
        : thread_([this, &gate] {
              std::this_thread::sleep_for(std::chrono::milliseconds(30));
              has_opened_ = true;
              gate.open();
          }) {}

    [[nodiscard]] bool has_opened() const { return has_opened_; }

private:
    std::atomic<bool> has_opened_ = false;
    std::jthread thread_;
};

/// A capture that the library is not told of, in the driver's strictest mode.
class OutsideCapture {
public:
    explicit OutsideCapture(const cu::Stream& stream) : stream_(stream) {
        const auto guard = must(stream_.context().enter());
        must(api().stream_begin_capture(stream_.native(), CU_STREAM_CAPTURE_MODE_GLOBAL));
    }

    /// Ends the capture, which must be intact, and runs its graph once.
    void end_and_run() const {
        const auto guard = must(stream_.context().enter());
        CUgraph graph = nullptr;
        CUgraphExec runnable = nullptr;
        CHECK(api().stream_end_capture.raw(stream_.native(), &graph) == CUDA_SUCCESS);
        must(api().graph_instantiate_with_flags(&runnable, graph, 0));
        must(api().graph_launch(runnable, stream_.native()));
        must(stream_.synchronize());
        must(api().graph_exec_destroy(runnable));
        must(api().graph_destroy(graph));
    }

private:
    cu::Stream stream_;
};

/// A stream that the library did not make. The test destroys it.
inline CUstream foreign_stream(const cu::Context& owner = context()) {
    const auto guard = must(owner.enter());
    CUstream stream = nullptr;
    must(api().stream_create_with_priority(&stream, CU_STREAM_NON_BLOCKING, 0));
    return stream;
}

/// A context that the library did not make, and that is not current. The test destroys it.
inline CUcontext foreign_context() {
    CUcontext made = nullptr;
    must(api().ctx_create(&made, nullptr, 0, 0, gpu().native()));
    must(api().ctx_pop_current(nullptr));
    return made;
}

} // namespace test
