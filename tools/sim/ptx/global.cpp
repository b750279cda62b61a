#include "global.hpp"

#include <algorithm>

namespace ferrocu::sim::ptx {

void Footprint::add(U64 begin, U64 end) {
    Page* page = nullptr;
    for (U64 length = 0; begin < end; begin += length) {
        if (page == nullptr || begin % page_bytes == 0) {
            page = &pages_[begin - begin % page_bytes];
        }
        length = std::min(end - begin, 64 - begin % 64);
        const std::size_t word = begin % page_bytes / 64;
        page->resize(std::max(page->size(), word + 1));
        (*page)[word] |= low_bits(length) << begin % 64;
    }
}

std::vector<Range> Footprint::ranges(U64 base) const {
    std::vector<Range> found;
    for (const auto& [start, page] : pages_) {
        for (U64 at = 0; at < 64 * page.size();) {
            const U64 word = page[at / 64] >> at % 64;
            const auto ones = static_cast<U64>(std::countr_one(word));
            if (ones == 0) {
                at += std::min(64 - at % 64, static_cast<U64>(std::countr_zero(word)));
                continue;
            }
            if (found.empty() || found.back().end != base + start + at) {
                found.push_back({base + start + at, 0});
            }
            at += ones;
            found.back().end = base + start + at;
        }
    }
    return found;
}

UsedMemory* GlobalMemory::find(U64 address) {
    if (const auto known = used_.upper_bound(address);
        known != used_.end() && known->second.is_current && known->second.begin <= address) {
        return &known->second;
    }
    const std::optional<Memory> found = machine_.memory_at(address);
    if (!found) {
        return nullptr;
    }
    UsedMemory& used = used_[found->end];
    if (used.owner != found->owner || used.begin != found->begin) {
        used = {};
    }
    static_cast<Memory&>(used) = *found;
    used.clear = {};
    used.is_current = true;
    return &used;
}

void GlobalMemory::look_again() {
    for (auto& [end, used] : used_) {
        used.is_current = false;
    }
}

void GlobalMemory::forget(U64 address) {
    if (const auto known = used_.upper_bound(address);
        known != used_.end() && known->second.begin <= address) {
        used_.erase(known);
    }
}

void GlobalMemory::record() {
    for (auto& [end, used] : used_) {
        for (const Touch touch : {Touch::read, Touch::write, Touch::strong_write, Touch::update}) {
            if (Footprint& footprint = used.footprints.at(static_cast<std::size_t>(touch));
                !footprint.is_empty()) {
                machine_.record(used, touch, footprint.ranges(used.begin),
                                std::move(footprint.first));
            }
        }
    }
}

} // namespace ferrocu::sim::ptx
