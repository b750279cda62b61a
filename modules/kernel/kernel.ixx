/// Loading, compiling and launching kernels; graphs.
export module ferrocu.kernel;
