// Finding work on two streams that uses the same bytes, with no order between them.
#pragma once

#include "state.hpp"

#include "ptx/interpreter.hpp"

namespace ferrocu::sim {

using ptx::Range;
using ptx::Touch;

/// What one operation has done to a region.
struct MemoryUse {
    Touch touch;
    /// In order, and apart. They may reach beyond the region.
    std::shared_ptr<const std::vector<Range>> ranges;
    /// "a copy", or where a kernel first did this to the allocation.
    std::string who;
    bool is_kernel = false;
    Point point{};
    std::uint64_t id = 0;
};

/// For one access of the running kernel: describes the other side of a race. If the access reads a
/// signal, the kernel comes after whatever gave that. Sets `clear` to the bytes round it that the
/// kernel need not ask about again, for this way of touching them.
std::optional<std::string> find_race(const Region& region, Range range, Touch touch, Range& clear);

/// Adds a use by the running operation, and reports a race with any that was added after `since`.
void record_use(Region& region, MemoryUse use, std::uint64_t since = 0);

/// Freeing races with any use that it does not follow.
void record_free(Region& region);

/// Prints a mistake that stops nothing, and makes the run fail at exit.
void report_race(const std::string& finding);

} // namespace ferrocu::sim
