module;

#include <ferrocu/nodiscard.hpp>

// What the installed interfaces need. Each header here adds to the time of every user's file.
#include <tl/expected.hpp>
#ifndef FERROCU_DETAIL_HEADERS
#include <gsl/pointers> // Of the headers, only ferrocu.driver's includes it.
#endif

#include <array>
#include <atomic>
#include <bit>
#include <compare>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <initializer_list>
#include <memory>
#include <memory_resource>
#include <new>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

// Only durations are needed, and the whole header brings streams and formatting with it.
#if __has_include(<bits/chrono.h>) && !defined(FERROCU_INTERNAL)
#include <bits/chrono.h>
#else
#include <chrono>
#endif

#ifdef FERROCU_INTERNAL
#include <gsl/gsl>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <exception>
#include <fstream>
#include <iterator>
#include <limits>
#include <list>
#include <map>
#include <mutex>
#include <numeric>
#include <set>
#include <sstream>
#include <stdexcept>
#include <thread>
#endif

/// The names that the other modules take from the standard library, GSL and tl::expected. It is
/// private to them: `import ferrocu` does not pass it on.
///
/// Each unit that includes a header carries its own copy of it, and every importer must merge all
/// the copies. With one copy, here, the library and its users compile several times faster.
export module ferrocu.std;

// NOLINTBEGIN(misc-unused-using-decls)

export using ::operator new, ::operator delete;

#ifdef __GLIBCXX__
// The operators of its iterators.
export namespace __gnu_cxx {
using __gnu_cxx::operator==, __gnu_cxx::operator<=>, __gnu_cxx::operator-, __gnu_cxx::operator+;
} // namespace __gnu_cxx
#endif

export namespace gsl {
using gsl::not_null;
} // namespace gsl

export namespace std {
using std::array, std::as_bytes, std::atomic, std::begin, std::bit_cast, std::byte,
    std::conditional_t, std::convertible_to, std::data, std::declval, std::end, std::exchange,
    std::forward, std::function, std::get, std::initializer_list, std::integral, std::invocable,
    std::invoke_result_t, std::is_arithmetic_v, std::is_const_v, std::is_constructible_v,
    std::is_floating_point_v, std::is_signed_v, std::is_trivially_copyable_v, std::is_void_v,
    std::is_volatile_v, std::make_shared, std::make_unique, std::memcpy, std::memory_order_relaxed,
    std::move, std::nullopt, std::nullopt_t, std::optional, std::pair, std::remove_const_t,
    std::remove_cvref_t, std::remove_pointer_t, std::remove_reference_t, std::same_as,
    std::shared_ptr, std::size_t, std::source_location, std::span, std::string, std::string_view,
    std::strong_ordering, std::swap, std::tuple_element, std::tuple_size, std::uint32_t,
    std::uint64_t, std::uint8_t, std::uintptr_t, std::unique_ptr, std::vector;
using std::is_convertible_v;
using std::is_empty_v, std::is_reference_v, std::is_trivially_destructible_v;
using std::is_enum_v, std::is_function_v, std::is_null_pointer_v, std::is_pointer_v;
using std::remove_all_extents_t, std::remove_cv_t, std::underlying_type_t;
using std::operator==, std::operator!=, std::operator<, std::operator<=, std::operator>,
    std::operator>=, std::operator<=>, std::operator+, std::operator-;
} // namespace std

export namespace std::chrono {
using std::chrono::duration;
} // namespace std::chrono

export namespace std::pmr {
using std::pmr::memory_resource;
} // namespace std::pmr

export namespace tl {
using tl::expected, tl::unexpected, tl::operator==;
} // namespace tl

#ifdef FERROCU_INTERNAL
export namespace gsl {
using gsl::finally, gsl::narrow_cast;
} // namespace gsl

export namespace std {
using std::adjacent_find, std::find, std::for_each, std::is_sorted, std::none_of;
using std::align_val_t, std::aligned_alloc, std::all_of, std::any_of, std::as_writable_bytes,
    std::atexit, std::back_inserter, std::bad_alloc, std::bit_ceil, std::bit_floor, std::bit_width,
    std::chars_format, std::clamp, std::construct_at, std::copy_if, std::copy_n, std::count_if,
    std::countr_zero, std::deque, std::enable_shared_from_this, std::equal, std::erase,
    std::erase_if, std::errc, std::exception, std::exit, std::fill, std::find_if, std::floor,
    std::fprintf, std::free, std::from_chars, std::gcd, std::getenv, std::getline, std::greater,
    std::ifstream, std::int64_t, std::iota, std::is_integral_v, std::isfinite, std::istringstream,
    std::length_error, std::list, std::llround, std::lower_bound, std::map, std::max,
    std::max_element, std::memmove, std::memory_order_acquire, std::memory_order_release, std::min,
    std::minmax, std::mutex, std::nothrow, std::numeric_limits, std::pow, std::prev, std::ptrdiff_t,
    std::recursive_mutex, std::replace_if, std::scoped_lock, std::set, std::snprintf, std::sort,
    std::static_pointer_cast, std::strerror, std::thread, std::to_array, std::to_chars,
    std::try_to_lock, std::tuple, std::uint16_t, std::unique_lock, std::upper_bound, std::weak_ptr;
using std::atomic_signal_fence, std::int32_t, std::isnan, std::memory_order_seq_cst,
    std::min_element, std::multimap, std::uncaught_exceptions;
using std::hash, std::stable_sort;
using std::operator>>, std::operator<<, std::operator|;
} // namespace std

export namespace std::chrono {
using std::chrono::duration_cast, std::chrono::microseconds, std::chrono::milliseconds,
    std::chrono::nanoseconds, std::chrono::steady_clock;
using std::chrono::operator==, std::chrono::operator<, std::chrono::operator<=,
    std::chrono::operator>, std::chrono::operator>=, std::chrono::operator<=>,
    std::chrono::operator+, std::chrono::operator-, std::chrono::operator*, std::chrono::operator/;
} // namespace std::chrono

export namespace std::this_thread {
using std::this_thread::sleep_for, std::this_thread::yield;
} // namespace std::this_thread
#endif

// NOLINTEND(misc-unused-using-decls)
