// Finding the pieces of a batch that write what another reads or writes.
#include "gpu/shapes.hpp"

#include <ferrocu/try.hpp>

import ferrocu.transfer.detail;

namespace ferrocu::detail {
namespace {

constexpr std::size_t line_size = 64;
constexpr std::size_t lines_in_page = 32;

/// A larger piece takes far longer to copy than to sort.
constexpr std::size_t largest_noted = 4 * kib;

struct Interval {
    std::uint64_t begin;
    std::uint64_t end;
};

tl::unexpected<CudaError> collision(const char* what, const Interval& one, const Interval& other) {
    const std::uint64_t begin = std::max(one.begin, other.begin);
    return fail(ErrorKind::invalid_argument, "copy a batch",
                concat(what, " the ", format_size(std::min(one.end, other.end) - begin), " at ",
                       format_address(begin), ", and pieces run in no order"));
}

/// Sorts by `begin`. Dealing the ranges into buckets by address is several times as quick as
/// comparing them, which would take longer than copying small pieces does.
void sort_by_address(std::span<Interval> ranges, std::vector<Interval>& spare) {
    const auto is_lower = [](const Interval& a, const Interval& b) { return a.begin < b.begin; };
    constexpr std::size_t few = 16;
    if (std::is_sorted(ranges.begin(), ranges.end(), is_lower)) {
        return;
    }
    if (ranges.size() <= few) {
        return std::sort(ranges.begin(), ranges.end(), is_lower);
    }
    std::uint64_t lowest = ranges.front().begin;
    std::uint64_t highest = lowest;
    for (const Interval& range : ranges) {
        lowest = std::min(lowest, range.begin);
        highest = std::max(highest, range.begin);
    }
    // One or two buckets for each range, so that few share one.
    const auto shift = std::bit_width((highest - lowest) / (2 * ranges.size()));
    std::vector<std::size_t> ends(((highest - lowest) >> shift) + 1);
    for (const Interval& range : ranges) {
        ++ends[(range.begin - lowest) >> shift];
    }
    for (std::size_t start = 0; std::size_t& end : ends) {
        start += std::exchange(end, start);
    }
    spare.assign(ranges.begin(), ranges.end());
    for (const Interval& range : spare) {
        ranges[ends[(range.begin - lowest) >> shift]++] = range;
    }
    for (std::size_t start = 0; const std::size_t end : ends) {
        if (end - start > 1) {
            sort_by_address(ranges.subspan(start, end - start), spare);
        }
        start = end;
    }
}

Result<> check_by_sorting(std::span<const Pieces::Group> groups, std::size_t count) {
    std::vector<Interval> written;
    written.reserve(count);
    for (const Pieces::Group& group : groups) {
        for (const gpu::Move& move : group.moves) {
            written.push_back({move.to, move.to + move.bytes});
        }
    }
    std::vector<Interval> spare;
    sort_by_address(written, spare);
    for (std::size_t i = 1; i < written.size(); ++i) {
        if (written[i].begin < written[i - 1].end) {
            return collision("two pieces write", written[i - 1], written[i]);
        }
    }
    for (const Pieces::Group& group : groups) {
        for (const gpu::Move& move : group.moves) {
            const Interval read{move.from, move.from + move.bytes};
            if (read.end <= written.front().begin || read.begin >= written.back().end) {
                continue;
            }
            const auto next = std::upper_bound(
                written.begin(), written.end(), read.begin,
                [](std::uint64_t at, const Interval& each) { return at < each.end; });
            if (next->begin < read.end) {
                return collision("one piece writes and another reads", *next, read);
            }
        }
    }
    return {};
}

} // namespace

CollisionFilter::Page& CollisionFilter::find(std::uint32_t number) noexcept {
    for (std::size_t at = (number * 0x9e3779b97f4a7c15U) >> 32U;; ++at) {
        if (Page& page = pages_[at & (pages_.size() - 1)];
            page.lines == 0 || page.number == number) {
            return page;
        }
    }
}

void CollisionFilter::add(const gpu::Move& move) {
    if (!is_clear_) {
        return;
    }
    // Stays false if this throws.
    is_clear_ = false;
    read_ = {std::min(read_.first, move.from), std::max(read_.second, move.from + move.bytes)};
    written_ = {std::min(written_.first, move.to), std::max(written_.second, move.to + move.bytes)};
    bool is_clear = move.bytes <= largest_noted &&
                    (read_.second <= written_.first || written_.second <= read_.first);
    if (is_clear && 4 * (used_ + 3) > 3 * pages_.size()) {
        for (const Page& page : std::exchange(
                 pages_, std::vector<Page>(std::max<std::size_t>(4 * pages_.size(), 16)))) {
            if (page.lines != 0) {
                find(page.number) = page;
            }
        }
    }
    const std::uint64_t end = divide_up(move.to + move.bytes, line_size);
    for (std::uint64_t line = move.to / line_size, count = 0; is_clear && line < end;
         line += count) {
        count = std::min(end - line, lines_in_page - line % lines_in_page);
        const std::uint32_t lines = ~std::uint32_t{0} >> (lines_in_page - count)
                                                             << line % lines_in_page;
        const auto number = static_cast<std::uint32_t>(line / lines_in_page);
        Page& page = find(number);
        is_clear = (page.lines & lines) == 0;
        used_ += page.lines == 0 ? 1 : 0;
        page = {number, page.lines | lines};
    }
    is_clear_ = is_clear;
    if (!is_clear) {
        pages_ = std::vector<Page>();
    }
}

Result<> Pieces::check_apart() const {
    return filter_.is_clear() ? Result<>() : check_by_sorting(groups_, count_);
}

} // namespace ferrocu::detail
