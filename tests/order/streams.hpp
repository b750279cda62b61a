// The streams and buffers that most cases begin with. It imports the modules, so include it last.
#pragma once

#include "words.hpp"

namespace test {

inline constexpr std::size_t count = 1024;

struct TwoStreams {
    const WordKernels& kernel = kernels();
    cu::Stream a = new_stream();
    cu::Stream b = new_stream();
    WordBuffer data = words_of(a, count, 1);
    WordBuffer other = words_of(a, count, 0);
};

} // namespace test
