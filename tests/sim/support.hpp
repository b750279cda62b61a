// A case with no mark states the driver's contract, and must pass on a real GPU too.
#pragma once

#include "harness.hpp"

#include <atomic>
#include <thread>

#define OK(call) REQUIRE((call) == CUDA_SUCCESS)

using test::mib;

#if CUDA_VERSION >= 13000
/// The form that every driver has, which these headers no longer declare.
extern "C" CUresult cuCtxCreate_v2(CUcontext* context, unsigned flags, CUdevice device);
#endif

/// A current context with two new non-blocking streams, a device block and a pinned one.
struct Gpu {
    static constexpr std::size_t bytes = 4096;

    /// In a context that the cases share, because a real one is slow to make.
    Gpu();
    /// In a context of its own, which takes everything with it when this is dropped.
    explicit Gpu(CUdevice ordinal);
    ~Gpu();
    Gpu(const Gpu&) = delete;
    Gpu& operator=(const Gpu&) = delete;

    /// Downloads one word in the order of `stream`.
    unsigned read(CUdeviceptr address) const;

    CUcontext context = nullptr;
    CUstream stream = nullptr, other = nullptr;
    CUdeviceptr device = 0;
    unsigned* pinned = nullptr;

private:
    Gpu(CUcontext made, bool is_own);

    bool is_own_;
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
    bool is_open() const { return std::atomic_ref(word_).load() == 1; }

    /// Opens it late enough for a call that does not wait to have returned.
    [[nodiscard]] std::jthread open_soon() const {
        return std::jthread([this] {
            std::this_thread::sleep_for(std::chrono::milliseconds(50));
            open();
        });
    }

private:
    unsigned& word_;
};

CUevent make_event(unsigned flags = CU_EVENT_DISABLE_TIMING);
CUmemLocation on_device(CUdevice ordinal);
