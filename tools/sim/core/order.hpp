// Which work is sure to come before which, whatever order it happens to run in.
#pragma once

#include "state.hpp"

namespace ferrocu::sim {

/// Call as the stream's first operation starts, or goes on.
void begin_operation(const StreamPtr& stream);

/// The point that the operation which is running will reach.
const Point& running_operation();

/// Puts the running operation, and all later work on its stream, after a point that was reached.
void follow(const Point& point);

/// Whether the running operation is sure to come after the point.
bool follows(const Point& point);

/// The host has seen that the point was reached, so all that it queues from now on comes after it.
void tell_host(const Point& point);

/// The stream may have been waiting for the host, so its later work follows all that the host has
/// seen.
void follow_host(Stream& stream);

/// The largest id if nothing is queued.
std::uint64_t oldest_queued_id();

/// Whether the running operation, and all from that id on, come after the point.
bool precedes_work_from(const Point& point, std::uint64_t id);

/// Call when the stream is given work, of which the host has yet to see the end.
void add_unseen(const StreamPtr& stream);

} // namespace ferrocu::sim
