// Sends known bytes to the GPU and back. It imports the modules, so include it last.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>
#include <thread>

#include "gpu.hpp"

namespace test {

using Byte = std::uint8_t;
using Bytes = std::vector<Byte>;

inline constexpr std::size_t large_ring = 32 * mib;
inline constexpr std::size_t small_ring = 2 * mib;
/// Long enough to go round a large ring twice.
inline constexpr std::size_t longest_trip = 2 * large_ring + 3 * mib + 77;

/// Known bytes. Their period is a prime, so a piece that lands in the wrong place shows.
inline std::span<const Byte> sample(std::size_t size, std::size_t offset = 0) {
    static const Bytes all = [] {
        const Bytes period = noise(1'000'003);
        Bytes bytes;
        bytes.reserve(longest_trip + 2 * mib);
        while (bytes.size() < longest_trip + mib) {
            bytes.insert(bytes.end(), period.begin(), period.end());
        }
        return bytes;
    }();
    return std::span(all).subspan(offset, size);
}

inline Bytes sample_vector(std::size_t size, std::size_t offset = 0) {
    const auto bytes = sample(size, offset);
    return {bytes.begin(), bytes.end()};
}

inline bool same(std::span<const Byte> left, std::span<const Byte> right) {
    return left.size() == right.size() &&
           (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0);
}

inline bool all_are(std::span<const Byte> bytes, Byte value) {
    return bytes.empty() ||
           (bytes[0] == value && same(bytes.first(bytes.size() - 1), bytes.subspan(1)));
}

/// Uploads and downloads, and says whether the same bytes came back. Safe on any thread.
inline bool round_trip(const cu::Stream& stream, cu::DeviceSpan<Byte> device,
                       std::size_t offset = 0) {
    const auto sent = sample(device.size(), offset);
    Bytes back(device.size());
    return cu::copy(stream, sent, device) && cu::copy(stream, device, back) && same(sent, back);
}

inline bool round_trip(const cu::Stream& stream, std::size_t size, std::size_t offset = 0) {
    auto device = cu::DeviceBuffer<Byte>::allocate(stream, size);
    return device && round_trip(stream, device->span(), offset);
}

/// Limits staging until it is dropped.
struct StagingLimit {
    explicit StagingLimit(unsigned threads) { cu::set_staging_limit(threads); }
    StagingLimit(const StagingLimit&) = delete;
    StagingLimit& operator=(const StagingLimit&) = delete;
    ~StagingLimit() { cu::set_staging_limit(std::nullopt); }
};

} // namespace test
