/// What the C headers' functions share.
export module ferrocu.capi;

export import :errors;
export import :contexts;
export import :handles;
export import :untracked;
export import :kernels;
