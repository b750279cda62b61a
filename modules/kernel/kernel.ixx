/// Loading, compiling and launching kernels; graphs; the kernels that the library carries.
export module ferrocu.kernel;

export import :grid;
export import :tracked;
export import :launch;
export import :code;
export import :graph;
export import :built_in;
export import :generate;
