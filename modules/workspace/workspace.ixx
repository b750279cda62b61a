/// A device, streams, a timer and an allocator, ready to use.
export module ferrocu.workspace;
