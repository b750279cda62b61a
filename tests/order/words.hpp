// What the tests of order share. It imports the modules, so include it last.
#pragma once

#include <span>
#include <vector>

#include "probes.hpp"

namespace test {

using Words = std::vector<unsigned>;
using WordBuffer = cu::DeviceBuffer<unsigned>;

struct Source {
    const unsigned* data;
};

struct Destination {
    std::size_t count;
    unsigned* data;
};

/// The kernels of words.cu. Loading one waits for the context, so get them before closing a gate.
struct WordKernels {
    cu::Kernel mix;
    cu::Kernel mix_from;
    cu::Kernel set_in;
    cu::Kernel linger;
    cu::Kernel await;
};

[[nodiscard]] const WordKernels& kernels();

inline constexpr cu::Grid one_block{1, 64};

/// A buffer that holds the value, with nothing queued on it.
[[nodiscard]] WordBuffer words_of(const cu::Stream& stream, std::size_t count, unsigned value);

[[nodiscard]] Words downloaded(const cu::Stream& stream, cu::DeviceSpan<const unsigned> words);

/// Queues a fill that the library does not see.
void fill_by_driver(CUstream stream, CUdeviceptr address, std::size_t count, unsigned value);

/// Whether the stream finishes its work without help from this thread.
[[nodiscard]] bool finishes(const cu::Stream& stream);

/// Whether the stream is still busy a little later.
[[nodiscard]] bool is_held_up(const cu::Stream& stream);

/// A stream that other code made, and the library's handle to it.
class Foreign {
public:
    Foreign() = default;
    Foreign(const Foreign&) = delete;
    Foreign& operator=(const Foreign&) = delete;
    ~Foreign() { destroy(); }

    void destroy();

    CUstream handle = foreign_stream();
    cu::Stream stream = must(cu::Stream::borrow(handle));
};

} // namespace test
