// A stream capture in progress, and the calls that it forbids.
#pragma once

#include "state.hpp"

namespace ferrocu::sim {

struct Capture {
    std::uint64_t id = next_id();
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    std::uint64_t thread = 0;
    std::vector<StreamPtr> streams; // the origin first; empty once the capture has ended
    Graph graph;
    bool invalidated = false;

    bool active() const { return !streams.empty(); }
};

/// Whether using `stream` would make it wait for a blocking stream of the capture.
bool implicitly_joins(const Stream& stream, const Capture& capture);

void add_node(Stream& stream, Operation operation);

/// Invalidates the capture and fails the call.
[[noreturn]] void invalidate_and_fail(Capture& capture, CUresult code);

/// Each of these fails the call, and invalidates the captures that forbid it.
void refuse_if_unsafe_in_capture();
void refuse_if_capturing(const Stream& stream);
void refuse_if_capturing(const ContextPtr& context);
void refuse_implicit_dependency(const Stream& stream);

/// Ends the capture. The caller must hold a reference to it.
void end_capture(Capture& capture);

} // namespace ferrocu::sim
