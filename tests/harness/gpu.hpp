// For tests of the modules. It imports them, so include it after every other header.
#pragma once

#include "harness.hpp"

#include <cuda.h>
#include <cudaTypedefs.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <source_location>
#include <span>

#include <ferrocu/driver.detail.hpp>
#include <ferrocu/driver.hpp>
#include <ferrocu/ferrocu.hpp>
#include <ferrocu/support.hpp>

namespace cu = ferrocu;

namespace test {

/// The value, or else the case fails here with the error's message.
template <class T>
T must(cu::Result<T> result, std::source_location at = std::source_location::current()) {
    if (!result) {
        ADD_FAIL_AT(at.file_name(), static_cast<int>(at.line()), result.error().message());
    }
    return cu::detail::take_value(result);
}

/// Whether it failed with this kind, and with a message that has these words.
template <class T>
bool fails(const cu::Result<T>& result, cu::ErrorKind kind, const std::string& words = "") {
    const std::string message = result ? "success" : result.error().message();
    const bool matches =
        !result && result.error().kind() == kind && message.find(words) != std::string::npos;
    if (!matches) {
        MESSAGE("the result was: ", message);
    }
    return matches;
}

inline const cu::driver::Api& api() {
    return *must(cu::driver::load());
}

/// The primary context of the first GPU, which stays open because a real one is slow to open.
inline const cu::Context& context() {
    static const cu::Context primary = must(cu::Context::primary(must(cu::Device::at(0))));
    return primary;
}

inline cu::Stream new_stream() {
    return must(cu::Stream::create(context()));
}

/// Bytes that depend on the seed and on their position.
inline std::vector<std::uint8_t> noise(std::size_t count, std::uint64_t seed = 1) {
    std::vector<std::uint8_t> bytes(count);
    std::uint8_t* data = bytes.data();
    for (std::size_t i = 0; i < count; ++i) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        data[i] = static_cast<std::uint8_t>(seed >> 56U);
    }
    return bytes;
}

/// What is in the memory, by a blocking copy.
template <cu::GpuMemory M>
auto contents(const M& memory) {
    std::vector<cu::detail::ValueOf<const M>> values(memory.size());
    must(cu::copy(memory, values));
    return values;
}

/// Holds back a stream's later work until it is opened or dropped, on hardware too.
class Gate {
public:
    explicit Gate(const cu::Stream& stream) : Gate(stream.context(), stream.native()) {}

    Gate(const cu::Context& owner, CUstream stream) : word_(next_word()) {
        const cu::driver::Entry<PFN_cuStreamWaitValue32_v11070> wait("cuStreamWaitValue32", 11070);
        const auto guard = must(owner.enter());
        must(wait(stream, reinterpret_cast<CUdeviceptr>(&word_), 1, CU_STREAM_WAIT_VALUE_EQ));
    }

    Gate(const Gate&) = delete;
    Gate& operator=(const Gate&) = delete;
    ~Gate() { open(); }

    void open() const { std::atomic_ref(word_).store(1); }

private:
    /// Each word is used once: the stream may read it long after the gate is gone.
    static unsigned& next_word() {
        static std::atomic<std::size_t> used = 0;
        static const auto pinned = [] {
            // Never freed, since a stream may be behind a gate when the process exits.
            static auto& words = *new std::vector<unsigned>(std::size_t{1} << 16U);
            const auto guard = must(context().enter());
            std::atexit([] {
                // Unpinning would wait for ever behind a gate that was left closed.
                const bool all_open =
                    std::ranges::count(words, 1U) == std::ssize(std::span(words).first(used));
                if (const auto entered = context().enter(); entered && all_open) {
                    cu::detail::api().mem_host_unregister.raw(words.data());
                }
            });
            must(api().mem_host_register(words.data(), words.size() * sizeof(unsigned),
                                         CU_MEMHOSTREGISTER_PORTABLE |
                                             CU_MEMHOSTREGISTER_DEVICEMAP));
            return &words;
        }();
        return pinned->at(used++);
    }

    unsigned& word_;
};

} // namespace test
