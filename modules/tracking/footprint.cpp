import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

/// Enough for a pipeline of a few hundred chunks in flight on four streams.
constexpr std::size_t most_ranges = 128;

constexpr std::uint64_t last_address = ~std::uint64_t{0};

/// The first range that ends after the address.
template <class Ranges>
auto first_after(Ranges& ranges, std::uint64_t address) noexcept {
    return std::upper_bound(
        ranges.begin(), ranges.end(), address,
        [](std::uint64_t at, const RangeMap::Range& range) { return at < range.end; });
}

} // namespace

void RangeMap::add(Range added, Point passed) {
    // Most work repeats itself.
    if (const auto same = first_after(ranges_, added.begin);
        same != ranges_.end() && same->begin <= added.begin && added.end <= same->end &&
        (same->point >= added.point || (same->begin == added.begin && same->end == added.end))) {
        same->point = std::max(same->point, added.point);
        return;
    }
    // Threads can bring their points in any order.
    added.point = std::max(added.point, latest(added.begin, added.end));
    insert(added);
    if (ranges_.size() > most_ranges) [[unlikely]] {
        compact(passed);
    }
}

void RangeMap::insert(Range added) {
    // Those that overlap or touch it are replaced, but for their parts outside it.
    const auto first = first_after(ranges_, std::max<std::uint64_t>(added.begin, 1) - 1);
    const auto last = std::find_if(first, ranges_.end(),
                                   [&](const Range& range) { return range.begin > added.end; });
    std::array<Range, 3> parts{};
    std::size_t count = 0;
    const auto append = [&](const Range& part) {
        if (count != 0 && parts[count - 1].point == part.point) {
            parts[count - 1].end = part.end;
        } else {
            parts[count++] = part;
        }
    };
    if (first != last && first->begin < added.begin) {
        append({first->begin, added.begin, first->point});
    }
    append(added);
    if (first != last && std::prev(last)->end > added.end) {
        append({added.end, std::prev(last)->end, std::prev(last)->point});
    }
    ranges_.insert(ranges_.erase(first, last), parts.data(), parts.data() + count);
}

void RangeMap::compact(Point passed) {
    std::erase_if(ranges_, [&](const Range& range) { return range.point <= passed; });
    // Down to half, so that the cost is spread over many additions.
    if (ranges_.size() <= most_ranges / 2) {
        return;
    }
    std::size_t joins = ranges_.size() - most_ranges / 2;
    std::vector<std::uint64_t> gaps(ranges_.size() - 1);
    for (std::size_t i = 0; i < gaps.size(); ++i) {
        gaps[i] = ranges_[i + 1].begin - ranges_[i].end;
    }
    std::sort(gaps.begin(), gaps.end());
    const std::uint64_t widest_joined = gaps[joins - 1];
    std::size_t kept = 0;
    for (std::size_t i = 1; i < ranges_.size(); ++i) {
        Range& before = ranges_[kept];
        if (joins != 0 && ranges_[i].begin - before.end <= widest_joined) {
            before = {before.begin, ranges_[i].end, std::max(before.point, ranges_[i].point)};
            --joins;
        } else {
            ranges_[++kept] = ranges_[i];
        }
    }
    ranges_.resize(kept + 1);
}

Point RangeMap::latest(std::uint64_t begin, std::uint64_t end) const noexcept {
    Point point = 0;
    for (auto range = first_after(ranges_, begin); range != ranges_.end() && range->begin < end;
         ++range) {
        point = std::max(point, range->point);
    }
    return point;
}

void Footprint::add(const Region& region, Point point, Point passed) {
    latest_ = std::max(latest_, point);
    if (region.access == Access::none || region.bytes == 0) {
        return;
    }
    latest_ordered_ = std::max(latest_ordered_, point);
    if (region.access == Access::unbounded) {
        unbounded_ = std::max(unbounded_, point);
    } else {
        (region.access == Access::read ? reads_ : writes_)
            .add({region.address, region.address + region.bytes, point}, passed);
    }
}

Point Footprint::conflict(const Region& region) const noexcept {
    if (region.access == Access::none || region.bytes == 0) {
        return 0;
    }
    if (region.access == Access::unbounded) {
        return writes_.latest(0, last_address);
    }
    const std::uint64_t end = region.address + region.bytes;
    return std::max({unbounded_, writes_.latest(region.address, end),
                     region.access == Access::write ? reads_.latest(region.address, end) : 0});
}

bool Footprint::is_within(const Region& region) const noexcept {
    const auto holds = [&](const RangeMap& map) {
        const auto ranges = map.ranges();
        return ranges.empty() || (region.address <= ranges.front().begin &&
                                  ranges.back().end <= region.address + region.bytes);
    };
    return unbounded_ == 0 && holds(reads_) && holds(writes_);
}

void Footprint::list(const Region& model, std::vector<Region>& regions) const {
    const auto append = [&](const RangeMap& map, Access access) {
        for (const RangeMap::Range& range : map.ranges()) {
            Region& region = regions.emplace_back(model.as(access));
            region.address = range.begin;
            region.bytes = range.end - range.begin;
        }
    };
    append(reads_, Access::read);
    append(writes_, Access::write);
    if (unbounded_ != 0 || latest_ordered_ == 0) {
        regions.push_back(model.as(unbounded_ != 0 ? Access::unbounded : Access::none));
        regions.back().bytes = std::max<std::size_t>(model.bytes, 1);
    }
}

} // namespace ferrocu::detail
