#include "races.hpp"

#include "order.hpp"
#include "region.hpp"

#include <algorithm>
#include <span>

namespace ferrocu::sim {
namespace {

/// After each so many uses of a region, those that all later work follows are dropped.
constexpr std::size_t uses_before_pruning = 16;
constexpr std::size_t most_uses = 256;

constexpr std::uint64_t most_printed = 20;

std::optional<CUdeviceptr> first_shared_byte(std::span<const Range> some,
                                             const std::vector<Range>& others) {
    for (const Range& each : some) {
        const auto other = std::ranges::upper_bound(others, each.begin, {}, &Range::end);
        if (other != others.end() && other->begin < each.end) {
            return std::max(each.begin, other->begin);
        }
    }
    return std::nullopt;
}

bool covers(const std::vector<Range>& whole, const std::vector<Range>& parts) {
    return std::ranges::all_of(parts, [&](const Range& part) {
        const auto found = std::ranges::upper_bound(whole, part.begin, {}, &Range::end);
        return found != whole.end() && found->begin <= part.begin && part.end <= found->end;
    });
}

bool conflicts(Touch touch, bool is_kernel, const MemoryUse& other) {
    const auto [weaker, stronger] = std::minmax(touch, other.touch);
    // A copy may look at a volatile word while a kernel runs, to see its progress.
    const bool is_look =
        stronger == Touch::strong_write && weaker == Touch::read && !(is_kernel && other.is_kernel);
    return weaker <= Touch::write && stronger != Touch::read && stronger != Touch::strong_read &&
           !is_look;
}

std::string describe(const MemoryUse& use) {
    return std::string(use.touch == Touch::read ? "a read" : "a write") + " by " + use.who;
}

std::string describe_other(const MemoryUse& other, CUdeviceptr address) {
    return describe(other) +
           ", on another stream with no order between them: " + describe_address(address);
}

} // namespace

std::optional<std::string> find_race(const Region& region, Range range, Touch touch, Range& clear) {
    const Touch least_signal = touch == Touch::strong_read ? Touch::write : Touch::strong_write;
    const auto may_signal = [&](const MemoryUse& use) {
        return touch >= Touch::update && use.touch >= least_signal;
    };
    Stream& own = *running_operation().stream;
    if (touch == Touch::strong_read ? !region.on_device()
                                    : touch == Touch::update && region.on_host()) {
        follow_host(own);
    }
    for (const MemoryUse& use : region.uses) {
        if (may_signal(use) && first_shared_byte({&range, 1}, *use.ranges) && !follows(use.point)) {
            follow(use.point);
            follow_host(own);
        }
    }
    clear = {region.base, region.end()};
    for (const MemoryUse& use : region.uses) {
        if ((!may_signal(use) && !conflicts(touch, true, use)) || follows(use.point)) {
            continue;
        }
        if (const auto address = first_shared_byte({&range, 1}, *use.ranges)) {
            clear = {region.base, region.end()};
            return describe_other(use, *address);
        }
        const auto next = std::ranges::upper_bound(*use.ranges, range.begin, {}, &Range::end);
        clear.end = next != use.ranges->end() ? std::min(clear.end, next->begin) : clear.end;
        clear.begin =
            next != use.ranges->begin() ? std::max(clear.begin, std::prev(next)->end) : clear.begin;
    }
    return std::nullopt;
}

void record_use(Region& region, MemoryUse use, std::uint64_t since) {
    auto& uses = region.uses;
    for (const MemoryUse& other : uses) {
        // The host can order copies of its own memory by what it sees there.
        if (other.id > since && conflicts(use.touch, use.is_kernel, other) &&
            (use.is_kernel || other.is_kernel || region.on_device()) && !follows(other.point)) {
            if (const auto address = first_shared_byte(*use.ranges, *other.ranges);
                address && region.base <= *address && *address < region.end()) {
                report_race(describe(use) + " races with " + describe_other(other, *address));
                break;
            }
        }
    }
    use.point = running_operation();
    use.id = next_id();
    // Finding the oldest work takes a look at every busy stream, so it is not done each time.
    const bool prunes = ++region.recorded_uses % uses_before_pruning == 0;
    const std::uint64_t oldest = prunes ? oldest_queued_id() : 0;
    std::erase_if(uses, [&](const MemoryUse& other) {
        const bool is_covered = other.point.stream == use.point.stream &&
                                other.touch == use.touch && other.is_kernel == use.is_kernel &&
                                covers(*use.ranges, *other.ranges);
        return is_covered || (prunes && precedes_work_from(other.point, oldest));
    });
    if (uses.size() == most_uses) {
        uses.erase(uses.begin());
    }
    uses.push_back(std::move(use));
}

void record_free(Region& region) {
    if (state().settings.races != Response::ignore) {
        record_use(region,
                   {Touch::write,
                    std::make_shared<std::vector<Range>>(1, Range{region.base, region.end()}),
                    "a free in stream order"});
    }
}

void report_race(const std::string& finding) {
    if (const std::uint64_t count = ++state().races; count <= most_printed) {
        print_diagnostic(finding + (count == most_printed ? "\n    No more races are shown." : ""));
    }
}

} // namespace ferrocu::sim
