/// Which streams use which memory, and when that use ends. docs/architecture.md defines the terms.
export module ferrocu.tracking;

export import :failures;
export import :context;
export import :scope;
export import :history;
export import :deferred;
export import :timeline;
export import :footprint;
export import :block;
export import :addresses;
export import :classifier;
export import :uses;
export import :capture;
export import :submit;
export import :order;
