// The state of an event.
#pragma once

#include "pages.hpp"
#include "state.hpp"

#include <atomic>
#include <chrono>

namespace ferrocu::sim {

/// One recording of an event.
struct Recording {
    Point point;
    std::shared_ptr<std::chrono::steady_clock::time_point> time; // set when the point is reached
};

/// How an interprocess event looks to every process. Each number counts recordings.
struct SharedProgress {
    std::atomic<std::uint64_t> recorded, wanted, completed;
};

struct Event {
    ContextPtr context;
    unsigned flags = 0;
    Recording recording; // its stream is null until the event is recorded

    std::shared_ptr<Capture> capture; // where it was last recorded, if that was in a capture
    std::set<std::size_t> dependencies;

    std::shared_ptr<SharedFile> file; // holds the SharedProgress of an interprocess event
    bool imported = false;
};

} // namespace ferrocu::sim
