#include "global.hpp"

#include <algorithm>

namespace ferrocu::sim::ptx {

void Footprint::add(U64 begin, U64 end, U64 size) {
    if (!bits_) {
        bits_.reset(static_cast<U64*>(std::calloc(size / 64 + 1, sizeof(U64))));
        if (!bits_) {
            throw std::bad_alloc();
        }
    }
    lowest_ = std::min(lowest_, begin);
    highest_ = std::max(highest_, end);
    for (U64 length = 0; begin < end; begin += length) {
        length = std::min(end - begin, 64 - begin % 64);
        bits_[begin / 64] |= low_bits(length) << begin % 64;
    }
}

std::vector<Range> Footprint::ranges(U64 base) const {
    std::vector<Range> found;
    for (U64 at = lowest_; at < highest_;) {
        const U64 word = bits_[at / 64] >> at % 64;
        const U64 room = 64 - at % 64;
        const U64 ones = static_cast<U64>(std::countr_one(word));
        if (ones == 0) {
            at += std::min(room, static_cast<U64>(std::countr_zero(word)));
            continue;
        }
        if (found.empty() || found.back().end != base + at) {
            found.push_back({base + at, 0});
        }
        at += ones;
        found.back().end = base + at;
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
