#include "shared.hpp"

#include <algorithm>

namespace ferrocu::sim::ptx {

SharedMemory::SharedMemory(std::vector<SharedVariable> variables, U32 dynamic_bytes)
    : variables_(std::move(variables)) {
    variables_.back().size = dynamic_bytes;
    std::erase_if(variables_, [](const SharedVariable& each) { return each.size == 0; });
    const std::size_t size =
        variables_.empty() ? 0 : variables_.back().offset + variables_.back().size;
    bytes_.resize(size);
    valid_.resize(size);
    words_.resize((size + 3) / 4);
    for (const SharedVariable& each : variables_) {
        std::fill_n(&valid_[each.offset], each.size, 1);
    }
}

void SharedMemory::start() {
    std::ranges::fill(bytes_, fresh_byte);
    // The words keep the last block's accesses, which all lie before these clocks.
    Clocks all{};
    for (unsigned warp = 0; warp < warp_size && !words_.empty(); ++warp) {
        all[warp] = clocks_[warp][warp];
    }
    for (unsigned warp = 0; warp < warp_size && !words_.empty(); ++warp) {
        clocks_[warp] = all;
        ++clocks_[warp][warp];
    }
}

std::string SharedMemory::describe(U64 offset) const {
    if (variables_.empty()) {
        return "the kernel has no shared memory";
    }
    const auto distance = [&](const SharedVariable& each) {
        const U64 end = U64{each.offset} + each.size;
        return offset < each.offset ? each.offset - offset : offset - std::min(offset, end);
    };
    const SharedVariable& nearest = *std::ranges::min_element(variables_, {}, distance);
    return "that is byte " + std::to_string(static_cast<I64>(offset - nearest.offset)) + " of " +
           demangle(nearest.name) + ", which has " + std::to_string(nearest.size) + " bytes";
}

void SharedMemory::release(unsigned warp, Clocks& clocks) {
    for (unsigned other = 0; other < warp_size; ++other) {
        clocks[other] = std::max(clocks[other], clocks_[warp][other]);
    }
    ++clocks_[warp][warp];
}

void SharedMemory::acquire(unsigned warp, const Clocks& clocks) {
    for (unsigned other = 0; other < warp_size; ++other) {
        clocks_[warp][other] = std::max(clocks_[warp][other], clocks[other]);
    }
}

void SharedMemory::signal(unsigned warp, Touch touch) {
    if (touch != Touch::strong_write) {
        acquire(warp, signalled_);
    }
    if (touch != Touch::strong_read) {
        release(warp, signalled_);
    }
}

std::optional<SharedMemory::Race> SharedMemory::check(U64 offset, unsigned size, Access access,
                                                      bool writes, bool changes) {
    const unsigned warp = access.thread / warp_size;
    const Clocks& known = clocks_[warp];
    access.clock = known[warp];
    access.bytes = static_cast<std::uint8_t>(low_bits(std::min(size, 4U)) << offset % 4);
    const auto is_unordered = [&](const Access& other) {
        return other.clock > known[other.thread / warp_size] && (other.bytes & access.bytes) != 0;
    };
    // A loop of compare-and-swap starts with a plain read, whose value is only a guess.
    const auto races_with = [&](const Access& other, bool other_writes) {
        const bool is_guess = (access.is_swap && !other_writes) || (other.is_swap && !writes);
        return is_unordered(other) && !is_guess && (!other.is_strong || !access.is_strong);
    };
    const auto keep_in = [&](Access& kept) {
        const bool goes_on = kept.thread / warp_size == warp && kept.clock == access.clock &&
                             kept.is_strong == access.is_strong;
        const std::uint8_t before = goes_on ? kept.bytes : 0;
        kept = access;
        kept.bytes |= before;
    };
    std::optional<Race> race;
    for (Word& word : std::span(words_).subspan(offset / 4, (size + 3) / 4)) {
        // Many threads may write the value that is there already, as in setting a flag.
        for (const Access& write : word.writes) {
            race = (!writes || changes) && races_with(write, true) ? Race{write, true} : race;
        }
        if (!writes) {
            if (word.reads[0].thread / warp_size != warp) {
                word.reads[1] = word.reads[0];
            }
            keep_in(word.reads[0]);
            continue;
        }
        for (const Access& read : word.reads) {
            race = changes && races_with(read, false) ? Race{read, false} : race;
        }
        if (Access& last = word.writes[access.is_strong ? 1 : 0]; changes || is_unordered(last)) {
            keep_in(last);
        }
    }
    return race;
}

} // namespace ferrocu::sim::ptx
