// Test data for the check and the benchmarks.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>

namespace cli {

/// Fills `bytes` with data that differs at every position of a stream. `position` is where they
/// start in that stream, and a multiple of 8.
inline void generate(std::span<std::byte> bytes, std::uint64_t position = 0) {
    for (std::size_t at = 0; at < bytes.size(); at += 8) {
        std::uint64_t word = (position + at + 1) * 0x9e3779b97f4a7c15U;
        word ^= word >> 29U;
        if (bytes.size() - at >= 8) {
            std::memcpy(&bytes[at], &word, 8);
        } else {
            std::memcpy(&bytes[at], &word, bytes.size() - at);
        }
    }
}

} // namespace cli
