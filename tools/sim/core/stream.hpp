// Creating streams, and finding the stream that a handle names.
#pragma once

#include "state.hpp"

namespace ferrocu::sim {

/// From CUDA 13.1 a stream outlives its green context, though it can then only be destroyed.
bool is_detached(const Stream& stream);

/// Resolves the special handles too. `stream_at` also refuses a use that a capture forbids.
StreamPtr find_stream(CUstream handle);
StreamPtr stream_at(CUstream handle);
CUstream create_stream(const ContextPtr& context, unsigned flags, int priority);

constexpr int most_urgent_priority = -5;

} // namespace ferrocu::sim
