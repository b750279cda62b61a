// Telling a loop that waits for another thread from one that is only long.
#pragma once

#include "code.hpp"

#include <utility>

namespace ferrocu::sim::ptx {

/// A loop spins if two rounds of it poll the same addresses, and the second changes no memory.
class SpinDetector {
public:
    /// A strong read by the instruction at `pc`, that many calls deep.
    void note_poll(const void* address, U32 pc, U32 depth) {
        polled_ += std::bit_cast<std::uintptr_t>(address);
        pc_ = pc;
        depth_ = depth;
    }

    void note_change() { has_changed_ = true; }

    /// A poll inside a function counts as made by its call.
    void note_return(U32 call, U32 depth) {
        if (depth_ == depth) {
            pc_ = call;
            --depth_;
        }
    }

    /// For a jump back from `last` to `first`.
    bool spins(U32 first, U32 last, U32 depth) {
        if (polled_ == 0 || depth != depth_ || pc_ < first || pc_ > last) {
            return false;
        }
        const U64 polled = std::exchange(polled_, 0);
        const bool is_same = std::exchange(polled_before_, polled) == polled;
        return !std::exchange(has_changed_, false) && is_same;
    }

private:
    /// The sums of the addresses in this round and in the last.
    U64 polled_ = 0;
    U64 polled_before_ = 0;
    U32 pc_ = 0;
    U32 depth_ = 0;
    bool has_changed_ = false;
};

} // namespace ferrocu::sim::ptx
