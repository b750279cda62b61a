/// Copies in every direction, and the staging engine that makes pageable ones fast.
export module ferrocu.transfer;

export import :settings;
export import :copy;
export import :fill;
export import :box;
export import :batch;
