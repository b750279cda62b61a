// Runs the work that a program could be waiting for outside the driver, such as on a promise or a
// flag in pinned memory. It starts late and leaves all other work queued, so that a missing wait
// still finds old data.
#pragma once

#include "state.hpp"

namespace ferrocu::sim {

/// Call this for each operation that has just joined the stream's queue.
void run_in_background_later(Stream& stream, HostEffect effect);

/// Called by cuInit, so that nothing starts by itself once the real driver would have shut down.
void stop_background_at_exit();

bool is_background_thread();

} // namespace ferrocu::sim
