module;

#include <ferrocu.h>

/// What a C caller's kernel is.
export module ferrocu.capi:kernels;

export import ferrocu;

extern "C++" {
export struct ferrocu_kernel {
    ferrocu::Kernel kernel;
};
} // extern "C++"
