import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

/// Forgetting a point costs at most a wait that was not needed, and keeps each wait cheap.
constexpr std::size_t most_known_streams = 64;

bool has_calls_left(const Passed& stream, std::uint64_t calls) noexcept {
    return stream.calls.load(std::memory_order_acquire) < calls;
}

std::uint64_t serial_of(const History::Entry& entry) noexcept {
    return entry.stream->serial;
}

} // namespace

History History::with(const Entry& added, const History& before, Order order) const {
    auto merged = std::make_shared<std::vector<Entry>>();
    merged->reserve(entries().size() + before.entries().size() + 1);
    // Each list is in order of serial, so their heads give the next stream.
    std::array lists{std::span<const Entry>(&added, 1), before.entries(), entries()};
    for (;;) {
        const Entry* next = nullptr;
        for (const auto& list : lists) {
            if (!list.empty() && (next == nullptr || serial_of(list[0]) > serial_of(*next))) {
                next = list.data();
            }
        }
        if (next == nullptr) {
            break;
        }
        Point point = 0;
        std::uint64_t calls = 0;
        std::uint64_t age = next->age;
        for (auto& list : lists) {
            if (!list.empty() && list[0].stream == next->stream) {
                const bool has_point = order == Order::certain || &list == &lists.back();
                point = std::max(point, has_point ? list[0].point : 0);
                calls = std::max(calls, list[0].calls);
                age = std::min(age, list[0].age);
                list = list.subspan(1);
            }
        }
        if (has_calls_left(*next->stream, calls) || !next->stream->includes(point)) {
            merged->push_back({next->stream, point, calls, age + 1});
        }
    }
    for (std::uint64_t oldest = most_known_streams / 2;
         merged->size() > most_known_streams && oldest != 0; oldest /= 2) {
        std::erase_if(*merged, [&](const Entry& entry) {
            return entry.age > oldest && !has_calls_left(*entry.stream, entry.calls);
        });
    }
    History result;
    result.entries_ = std::move(merged);
    return result;
}

Point History::point_of(std::uint64_t serial) const noexcept {
    const auto found = std::lower_bound(
        entries().begin(), entries().end(), serial,
        [](const Entry& entry, std::uint64_t wanted) { return serial_of(entry) > wanted; });
    return found != entries().end() && serial_of(*found) == serial ? found->point : 0;
}

bool History::has_origin(std::uint64_t origin) const noexcept {
    return std::any_of(entries().begin(), entries().end(),
                       [&](const Entry& entry) { return entry.stream->origin == origin; });
}

bool History::has_unfinished_calls() const noexcept {
    return std::any_of(entries().begin(), entries().end(), [](const Entry& entry) {
        return has_calls_left(*entry.stream, entry.calls);
    });
}

void History::pass() const noexcept {
    for (const Entry& entry : entries()) {
        entry.stream->raise(entry.point);
    }
}

} // namespace ferrocu::detail
