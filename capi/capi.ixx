/// What the C headers' functions share. It is not installed.
export module ferrocu.capi;

export import :boundary;
export import :contexts;
