/// Loading, compiling and launching kernels, and graphs.
export module ferrocu.kernel;

export import :grid;
export import :tracked;
export import :argument;
export import :launch;
export import :typed;
export import :code;
export import :graph;
export import :runtime;
