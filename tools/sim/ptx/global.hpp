// The global memory that a launch has used, and which of its bytes.
#pragma once

#include "code.hpp"

namespace ferrocu::sim::ptx {

/// One bit for each byte of a `Memory`.
class Footprint {
public:
    void add(U64 begin, U64 end);

    [[nodiscard]] bool is_empty() const { return pages_.empty(); }
    [[nodiscard]] std::vector<Range> ranges(U64 base) const;

    /// Who made the first access.
    std::string first;

private:
    /// It reaches as far as its last bit, since many allocations are tiny.
    using Page = std::vector<U64>;
    static constexpr U64 page_bytes = 16 << 10;

    /// By the offset of the first byte.
    std::map<U64, Page> pages_;
};

struct UsedMemory : Memory {
    [[nodiscard]] bool holds(U64 address, unsigned size) const {
        return address >= begin && address < end && size <= end - address;
    }

    /// By `Touch`. A strong read races with nothing, so it has none.
    std::array<Footprint, 4> footprints;
    /// Likewise: the bytes that are known to have no race.
    std::array<Range, 5> clear{};
    bool is_current = false;
};

class GlobalMemory {
public:
    explicit GlobalMemory(Machine& machine) : machine_(machine) {}

    /// Null if the kernel may not use the address.
    [[nodiscard]] UsedMemory* find(U64 address);

    /// After a pause, in which anything may have been freed or used.
    void look_again();

    /// The memory there has been freed.
    void forget(U64 address);

    /// Tells the machine what was used.
    void record();

private:
    Machine& machine_;
    /// By their ends.
    std::map<U64, UsedMemory> used_;
};

} // namespace ferrocu::sim::ptx
