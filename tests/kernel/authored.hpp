// For tests of the kernels in authored.cu and hopper.cu. It imports the modules, so include it
// last.
#pragma once

#include "authored.fatbin.h"
#include "hopper.fatbin.h"

#include "launching.hpp"

/// The images hold only PTX, which a GPU's driver must be new enough to compile.
#define NEEDS_AUTHORED()                                                                           \
    if (ferrocu_sim() == nullptr) {                                                                \
        NEEDS_DRIVER(CUDA_VERSION)                                                                 \
    }

#define NEEDS_HOPPER()                                                                             \
    NEEDS_AUTHORED()                                                                               \
    if (test::gpu().properties().compute_capability.major < 9) {                                   \
        SKIP("needs compute 9.0");                                                                 \
    }

namespace test {

using Add = void(const float*, float*, std::size_t, double);
using Weigh = void(cu::View<const float>, cu::View<float>);
using Words = std::vector<unsigned>;

inline cu::Module authored(const cu::Context& owner = context()) {
    return must(cu::Module::load(owner, authored_fatbin));
}

inline cu::Module hopper(const cu::Context& owner = context()) {
    return must(cu::Module::load(owner, hopper_fatbin));
}

/// Whether `second`'s work on one stream waits for `first`'s on another, which is held back.
inline bool waits_for(const std::function<cu::Result<>(const cu::Stream&)>& first,
                      const std::function<cu::Result<>(const cu::Stream&)>& second) {
    const auto early = new_stream();
    const auto late = new_stream();
    const Gate gate(early);
    must(first(early));
    must(second(late));
    const bool has_waited = !must(late.synchronize_for(std::chrono::milliseconds(150)));
    gate.open();
    must(early.synchronize());
    must(late.synchronize());
    return has_waited;
}

} // namespace test
