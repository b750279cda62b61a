// A case with no mark states the driver's contract, and must pass on a real GPU too.
#pragma once

#include <doctest/doctest.h>
#include <ferrocu_sim.h>

#include <atomic>
#include <string>
#include <vector>

#define OK(call) REQUIRE((call) == CUDA_SUCCESS)
#define SIMULATOR_ONLY doctest::skip(ferrocu_sim() == nullptr)

constexpr std::size_t mib = std::size_t{1} << 20;

/// A fresh context with two non-blocking streams, a device block and a pinned one.
struct Gpu {
    static constexpr std::size_t bytes = 4096;

    explicit Gpu(CUdevice ordinal = 0);
    ~Gpu();
    Gpu(const Gpu&) = delete;
    Gpu& operator=(const Gpu&) = delete;

    /// Downloads one word in the order of `stream`.
    unsigned read(CUdeviceptr address) const;

    CUcontext context = nullptr;
    CUstream stream = nullptr, other = nullptr;
    CUdeviceptr device = 0;
    unsigned* pinned = nullptr;
};

/// Holds a stream in a way that works on hardware.
class Gate {
public:
    Gate(const Gpu& gpu, CUstream stream) : word_(gpu.pinned[Gpu::bytes / sizeof(unsigned) - 1]) {
        std::atomic_ref(word_).store(0);
        OK(cuStreamWaitValue32(stream, reinterpret_cast<CUdeviceptr>(&word_), 1,
                               CU_STREAM_WAIT_VALUE_EQ));
    }
    ~Gate() { open(); }
    Gate(const Gate&) = delete;
    Gate& operator=(const Gate&) = delete;

    void open() const { std::atomic_ref(word_).store(1); }

private:
    unsigned& word_;
};

CUevent make_event(unsigned flags = CU_EVENT_DISABLE_TIMING);
CUmemLocation on_device(CUdevice ordinal);

/// Registers code to run as a process of its own, since the driver reads its settings once.
struct Scenario {
    Scenario(const char* name, void (*body)());
};

struct Outcome {
    int status; // 128 + the signal, if one ended the process
    std::string output;

    bool says(const char* text) const { return output.find(text) != std::string::npos; }
};

/// Runs a scenario with these NAME=value settings, and no others of the simulator's.
Outcome run(const std::string& scenario, const std::vector<std::string>& settings = {});

/// As `run`, and checks that it passed.
Outcome passes(const std::string& scenario, const std::vector<std::string>& settings = {});
