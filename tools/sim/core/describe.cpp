// Saying where an address lies, for a report.
#include "region.hpp"

#include <algorithm>

namespace ferrocu::sim {
namespace {

struct Candidate {
    Range range;
    std::string name;
    bool is_freed;
    std::uint64_t made = 0;
};

std::string name_of(const Region& region) {
    constexpr const char* names[] = {
        "the device allocation",   "the stream-ordered allocation", "the mapping",
        "the imported allocation", "the managed allocation",        "the pinned allocation",
        "the registered range"};
    return region.name.empty() ? names[static_cast<std::size_t>(region.kind)] : region.name;
}

void add_candidates(const Region& region, std::uint64_t time, std::vector<Candidate>& candidates) {
    if (region.buffers.empty()) {
        candidates.push_back({{region.base, region.end()}, name_of(region), false});
    }
    for (const auto& [address, history] : region.buffers) {
        if (const PoolBuffer* buffer = buffer_at(history, time)) {
            candidates.push_back(
                {buffer->range, "the pool's buffer", buffer->freed < time, buffer->made});
        }
    }
}

} // namespace

std::string describe_address(CUdeviceptr address, std::uint64_t time) {
    constexpr std::uint64_t furthest = 1 << 20;
    std::vector<Candidate> candidates;
    const auto& regions = state().regions;
    const auto after = regions.upper_bound(address);
    if (after != regions.begin()) {
        add_candidates(*std::prev(after)->second, time, candidates);
    }
    if (after != regions.end()) {
        add_candidates(*after->second, time, candidates);
    }
    for (const RegionPtr& region : state().freed) {
        candidates.push_back({{region->base, region->end()}, name_of(*region), true});
    }
    const auto distance = [&](const Candidate& each) {
        return address < each.range.begin
                   ? each.range.begin - address
                   : address + 1 - std::min<CUdeviceptr>(address + 1, each.range.end);
    };
    // Of several, the latest is the one that a stale pointer most likely meant.
    const auto nearest = std::ranges::min_element(candidates, {}, [&](const Candidate& each) {
        return std::pair(distance(each), ~each.made);
    });
    if (nearest == candidates.end() || distance(*nearest) > furthest) {
        return is_readable(address) ? "that is the host's pageable memory"
                                    : "no allocation is near it";
    }
    const auto& [begin, end] = nearest->range;
    std::array<char, 24> start{};
    std::snprintf(start.data(), start.size(), "0x%llx", static_cast<unsigned long long>(begin));
    return "that is byte " + std::to_string(static_cast<std::int64_t>(address - begin)) + " of " +
           nearest->name + " of " + std::to_string(end - begin) + " bytes at " + start.data() +
           (nearest->is_freed ? ", which has been freed" : "");
}

} // namespace ferrocu::sim
