// The parts of the load program. It imports the modules, so include it last.
#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

#include <ferrocu/ferrocu.hpp>

namespace cu = ferrocu;

namespace load {

struct Mix {
    unsigned threads = 16;
    /// No array has more words.
    std::size_t longest = 0;
    std::uint64_t seed = 0;
};

struct Totals {
    std::uint64_t steps = 0;
    std::uint64_t verified_bytes = 0;
};

/// Allocation, copies, boxes, batches, growth and launches on new threads, each of which takes
/// every kind of step at least once. It fails at the first error or wrong byte.
cu::Result<Totals> run_mixed(const cu::Context& context, const Mix& mix, cu::Seconds duration);

/// 10 GiB of pageable memory each way, which must go about as fast as 1 GiB does.
cu::Result<> run_transfer(const cu::Context& context);

/// More than 2^32 elements through copy, fill, box and growth.
cu::Result<> run_huge(const cu::Context& context);

/// From 1,000 to 100,000 streams, workspaces and deferred buffers, and from 1 to 128 live streams.
cu::Result<> run_history(const cu::Context& context);

inline cu::Result<> require(bool condition, std::string_view what, std::string_view complaint) {
    if (!condition) {
        return cu::fail(cu::ErrorKind::other, what, complaint);
    }
    return {};
}

/// A number that depends on every bit of the index.
inline std::uint64_t scramble(std::uint64_t index) {
    const std::uint64_t spread = (index + 1) * 0x9e3779b97f4a7c15U;
    return spread ^ (spread >> 32U);
}

} // namespace load
