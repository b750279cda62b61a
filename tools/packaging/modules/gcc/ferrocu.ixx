module;

#include <ferrocu/std.hpp>

#include <cuda.h>
#include <cudaTypedefs.h>

export module ferrocu;

export extern "C++" {
#include <ferrocu/driver.hpp>
#include <ferrocu/ferrocu.hpp>
}
