// Queued work. Waits, polls and the background thread drive it, in an order the seed decides.
#pragma once

#include "state.hpp"

namespace ferrocu::sim {

/// The seed's next choice.
std::uint64_t random_below(std::uint64_t limit);

/// Queues the operation, or adds it to the stream's capture.
void submit(const StreamPtr& stream, Operation operation);
void submit_work(const StreamPtr& stream, std::function<void()> work,
                 HostEffect effect = HostEffect::write);

bool reached(const Point& point);

/// A copy, because running work changes the set.
std::vector<StreamPtr> busy_streams();

/// What must finish for the stream or the context to be idle.
std::vector<Point> work_of(const StreamPtr& stream);
std::vector<Point> work_of(const ContextPtr& context);

/// These drop the lock while they are blocked, so callers must look shared state up again.
/// `synchronize` is `drain` followed by `check_sticky`. Only it orders later work after the points,
/// so a wait that no program should count on is a `drain`.
void drain(const std::vector<Point>& points);
void synchronize(const std::vector<Point>& points);
void pause_briefly();

/// Makes some progress and says whether the points are reached. Never blocks.
bool poll(const std::vector<Point>& points);

/// Runs one operation that the stream's next one needs, or that one itself, if any can run.
bool advance(const StreamPtr& stream);
bool can_advance(const StreamPtr& stream);

/// Removes the points that are reached, and advances towards one of the rest, if any can be.
bool advance_one_of(std::vector<Point>& points);

/// Cancels all queued work, and makes later calls fail with the code.
void raise_sticky(CUresult code);
void check_sticky();
void run_cancelled_work();

} // namespace ferrocu::sim
