/// Ranges and marks for a profiler.
export module ferrocu.trace;
