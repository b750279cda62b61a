/// Streams, events, host callbacks and the timer.
export module ferrocu.stream;

export import :event;
export import :queue;
export import :timer;
