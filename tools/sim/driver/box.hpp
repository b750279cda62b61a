// The shape of a copy or fill. A linear one is a box of one row.
#pragma once

#include "core/region.hpp"

#include <atomic>
#include <cstring>

namespace ferrocu::sim {

/// Stores the bytes as one atomic word, if they are one.
template <class Word>
bool store_word(std::byte* to, const void* from, std::size_t bytes) {
    if (bytes != sizeof(Word) || address_of(to) % sizeof(Word) != 0) {
        return false;
    }
    Word word = 0;
    std::memcpy(&word, from, sizeof word);
    std::atomic_ref(*reinterpret_cast<Word*>(to)).store(word);
    return true;
}

/// As memmove. A single word may be a flag that the host polls, so it is stored atomically.
inline void store_bytes(std::byte* to, const void* from, std::size_t bytes) {
    if (!store_word<std::uint32_t>(to, from, bytes) &&
        !store_word<std::uint64_t>(to, from, bytes)) {
        std::memmove(to, from, bytes);
    }
}

/// a * b + c, refused if it overflows.
inline std::size_t multiply_add(std::size_t a, std::size_t b, std::size_t c) {
    require(b == 0 || a <= (SIZE_MAX - c) / b);
    return a * b + c;
}

/// The bytes from the first of a box that is not empty to its last.
inline std::size_t span_of(const Layout& layout, const Extent& extent) {
    return multiply_add(extent.depth - 1, layout.slice,
                        multiply_add(extent.height - 1, layout.pitch, extent.width));
}

} // namespace ferrocu::sim
