#include "races.hpp"

#include "order.hpp"
#include "region.hpp"

#include <algorithm>
#include <span>

namespace ferrocu::sim {
namespace {

/// Past this many uses of a region, those that all later work follows are dropped.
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

bool is_contested(const Region& region) {
    return std::ranges::any_of(region.uses,
                               [](const MemoryUse& use) { return !follows(use.point); });
}

std::optional<std::string> find_race(const Region& region, Range range, Touch touch) {
    const auto meets = [&](const MemoryUse& use) {
        return first_shared_byte({&range, 1}, *use.ranges) && !follows(use.point);
    };
    for (const MemoryUse& use : region.uses) {
        const Touch least_signal = touch == Touch::strong_read ? Touch::write : Touch::strong_write;
        if (touch >= Touch::update && use.touch >= least_signal && meets(use)) {
            follow(use.point);
        }
    }
    for (const MemoryUse& use : region.uses) {
        if (conflicts(touch, true, use) && meets(use)) {
            return describe_other(use, *first_shared_byte({&range, 1}, *use.ranges));
        }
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
    const Range first = use.ranges->front();
    const bool prunes = uses.size() >= uses_before_pruning;
    std::erase_if(uses, [&](const MemoryUse& other) {
        const bool is_covered = other.point.stream == use.point.stream &&
                                other.touch == use.touch && other.is_kernel == use.is_kernel &&
                                first.begin <= other.ranges->front().begin &&
                                other.ranges->back().end <= first.end;
        return is_covered || (prunes && precedes_all_work(other.point));
    });
    if (uses.size() == most_uses) {
        uses.erase(uses.begin());
    }
    uses.push_back(std::move(use));
}

void report_race(const std::string& finding) {
    if (const std::uint64_t count = ++state().races; count <= most_printed) {
        print_diagnostic(finding + (count == most_printed ? "\n    No more races are shown." : ""));
    }
}

} // namespace ferrocu::sim
