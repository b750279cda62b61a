import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

/// Forgetting a point costs at most a wait that was not needed, and keeps each wait cheap.
constexpr std::size_t most_known_streams = 64;

bool has_calls_left(const History::Entry& entry) noexcept {
    return entry.stream->calls.load(std::memory_order_acquire) < entry.calls;
}

} // namespace

History History::with(const Entry& added, const History& before, Order order) const {
    auto merged = std::make_shared<std::vector<Entry>>();
    merged->reserve(entries().size() + before.entries().size() + 1);
    const auto merge = [&](const Entry& entry, bool has_point) {
        const Point point = has_point ? entry.point : 0;
        if (entry.stream->includes(point) && !has_calls_left(entry)) {
            return;
        }
        const auto known = std::find_if(merged->begin(), merged->end(), [&](const Entry& each) {
            return each.stream == entry.stream;
        });
        if (known != merged->end()) {
            known->point = std::max(known->point, point);
            known->calls = std::max(known->calls, entry.calls);
        } else if (merged->size() < most_known_streams || has_calls_left(entry)) {
            merged->push_back({entry.stream, point, entry.calls});
        }
    };
    // The newest first, since the last are the ones to be forgotten.
    merge(added, order == Order::certain);
    for (const Entry& entry : entries()) {
        merge(entry, true);
    }
    for (const Entry& entry : before.entries()) {
        merge(entry, order == Order::certain);
    }
    History result;
    result.entries_ = std::move(merged);
    return result;
}

Point History::point_of(std::uint64_t serial) const noexcept {
    for (const Entry& entry : entries()) {
        if (entry.stream->serial == serial) {
            return entry.point;
        }
    }
    return 0;
}

bool History::has_origin(std::uint64_t origin) const noexcept {
    return std::any_of(entries().begin(), entries().end(),
                       [&](const Entry& entry) { return entry.stream->origin == origin; });
}

bool History::has_unfinished_calls() const noexcept {
    return std::any_of(entries().begin(), entries().end(), has_calls_left);
}

void History::pass() const noexcept {
    for (const Entry& entry : entries()) {
        entry.stream->raise(entry.point);
    }
}

} // namespace ferrocu::detail
