#include "order.hpp"

#include <algorithm>

namespace ferrocu::sim {
namespace {

// Whatever is forgotten counts as ordered, so a race may be missed, but none is made up.
constexpr std::size_t most_remembered = 64;
constexpr std::size_t most_unseen_streams = 256;

struct Running {
    Point point;
    std::uint64_t id = 0;
};

Running& running() {
    static auto* const one = new Running;
    return *one;
}

/// Whether the host had seen the stream reach `count` before it queued the operation of that id.
bool was_seen(const Stream& stream, std::uint64_t count, std::uint64_t id) {
    const auto first = std::ranges::lower_bound(stream.sightings, count, {}, &Sighting::count);
    return count <= stream.seen_long_ago || (first != stream.sightings.end() && first->id < id);
}

const Predecessors& predecessors_at(const Point& point) {
    static const auto* const none = new Predecessors;
    const Stream& stream = *point.stream;
    const auto after = std::ranges::upper_bound(stream.history, point.count, {}, &Followed::from);
    if (after != stream.history.begin()) {
        return std::prev(after)->predecessors;
    }
    return stream.history.size() == most_remembered ? after->predecessors : *none;
}

void see(Stream& stream, std::uint64_t count) {
    if (!was_seen(stream, count, UINT64_MAX)) {
        if (stream.sightings.size() == most_remembered) {
            stream.seen_long_ago = stream.sightings.front().count;
            stream.sightings.erase(stream.sightings.begin());
        }
        stream.sightings.push_back({count, next_id()});
    }
    // A host function is seen as it starts, while its stream is still busy.
    if (count == stream.queued && count == stream.finished) {
        state().unseen.erase(stream.id);
    }
}

} // namespace

void begin_operation(const StreamPtr& stream) {
    const Operation& operation = stream->queue.front();
    running() = {{stream, stream->finished + 1}, std::max(operation.id, stream->heard_host)};
    for (const Point& point : operation.after) {
        follow(point);
    }
    if (operation.awaits_signal) {
        // The signal may have come from the host, or from any of these.
        follow_host(*stream);
        for (const auto& [id, other] : state().unseen) {
            follow({other, other->finished});
        }
    }
}

const Point& running_operation() {
    return running().point;
}

bool follows(const Point& point) {
    const auto& [own, id] = running();
    if (point.stream == own.stream || was_seen(*point.stream, point.count, id)) {
        return true;
    }
    const Predecessors& known = predecessors_at(own);
    const auto found = known.find(point.stream->id);
    return found != known.end() && found->second.count >= point.count;
}

void follow_host(Stream& stream) {
    stream.heard_host = next_id();
    if (running().point.stream.get() == &stream) {
        running().id = stream.heard_host;
    }
}

void follow(const Point& point) {
    Stream& waiter = *running().point.stream;
    waiter.heard_host = std::max(waiter.heard_host, point.stream->heard_host);
    running().id = std::max(running().id, waiter.heard_host);
    if (follows(point)) {
        return;
    }
    const Point& own = running().point;
    Predecessors joined = predecessors_at(own);
    joined[point.stream->id] = {point.stream, point.count};
    for (const auto& [id, each] : predecessors_at(point)) {
        Predecessor& known = joined[id];
        known = each.count > known.count ? each : known;
    }
    std::erase_if(joined, [&](const auto& entry) {
        const StreamPtr other = entry.second.stream.lock();
        return !other || was_seen(*other, entry.second.count, running().id);
    });
    for (; joined.size() > most_unseen_streams; joined.erase(joined.begin())) {
        const auto& [other, count] = joined.begin()->second;
        other.lock()->seen_long_ago = std::max(other.lock()->seen_long_ago, count);
    }
    auto& history = own.stream->history;
    if (!history.empty() && history.back().from == own.count) {
        history.pop_back();
    } else if (history.size() == most_remembered) {
        history.erase(history.begin());
    }
    history.push_back({own.count, std::move(joined)});
}

void tell_host(const Point& point) {
    for (const auto& [id, each] : predecessors_at(point)) {
        if (const StreamPtr other = each.stream.lock()) {
            see(*other, each.count);
        }
    }
    see(*point.stream, point.count);
}

std::uint64_t oldest_queued_id() {
    std::uint64_t oldest = UINT64_MAX;
    for (const auto& [id, stream] : state().busy) {
        oldest = stream->queue.empty() ? oldest : std::min(oldest, stream->queue.front().id);
    }
    return oldest;
}

bool precedes_work_from(const Point& point, std::uint64_t id) {
    return was_seen(*point.stream, point.count, std::min(id, running().id));
}

void add_unseen(const StreamPtr& stream) {
    auto& unseen = state().unseen;
    unseen.emplace(stream->id, stream);
    if (unseen.size() > state().busy.size() + most_unseen_streams) {
        const auto idle = std::ranges::find_if(unseen, [](const auto& entry) {
            return entry.second->finished == entry.second->queued;
        });
        tell_host({idle->second, idle->second->finished});
    }
}

} // namespace ferrocu::sim
