/// Loading, compiling and launching kernels, and graphs.
export module ferrocu.kernel;

export import :grid;
export import :argument;
export import :launch;
export import :code;
export import :graph;
