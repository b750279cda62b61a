/// Which streams use which memory, and when that use ends. docs/architecture.md defines the terms.
export module ferrocu.tracking;

export import :context;
export import :scope;
export import :timeline;
export import :deferred;
export import :block;
export import :classifier;
export import :uses;
export import :submit;
