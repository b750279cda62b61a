module;

#include <ferrocu/std.hpp>

#include <cuda.h>
#include <cudaTypedefs.h>
#include <gsl/pointers>

#include <typeinfo>

export module ferrocu;

export extern "C++" {
#include <ferrocu/driver.hpp>
#include <ferrocu/ferrocu.hpp>
}

// g++ 14 drops these from the headers above, though templates need them where they are used.
export using ::operator new;

export namespace std {
using std::type_info;
}

export namespace tl {
using tl::operator==;
}

export namespace tl::detail {
using tl::detail::and_then_impl, tl::detail::expected_map_impl, tl::detail::map_error_impl,
    tl::detail::or_else_impl;
}
