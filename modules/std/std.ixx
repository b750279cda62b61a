module;

// What the installed interfaces need. Each header here adds to the time of every user's file.
#include <tl/expected.hpp>

#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <compare>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <new>
#include <optional>
#include <set>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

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
#include <numeric>
#include <sstream>
#include <thread>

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
using gsl::finally, gsl::narrow_cast, gsl::not_null;
} // namespace gsl

export namespace std {
using std::abs, std::align_val_t, std::all_of, std::any_of, std::array, std::as_bytes, std::atexit,
    std::atomic, std::atomic_ref, std::back_inserter, std::bad_alloc, std::begin, std::bit_floor,
    std::bit_width, std::byte, std::chars_format, std::clamp, std::conditional_t, std::construct_at,
    std::copy_if, std::countr_zero, std::declval, std::deque, std::enable_shared_from_this,
    std::end, std::equal, std::erase, std::erase_if, std::errc, std::exception, std::exchange,
    std::exit, std::find_if, std::floor, std::forward, std::fprintf, std::from_chars, std::function,
    std::get, std::getenv, std::getline, std::greater, std::ifstream, std::initializer_list,
    std::int64_t, std::invocable, std::iota, std::is_const_v, std::is_integral_v, std::is_signed_v,
    std::is_trivially_copyable_v, std::is_void_v, std::is_volatile_v, std::isfinite,
    std::istringstream, std::list, std::llround, std::make_shared, std::make_unique, std::map,
    std::max, std::memcpy, std::memory_order_acquire, std::memory_order_relaxed,
    std::memory_order_release, std::min, std::move, std::mutex, std::none_of, std::nothrow,
    std::nullopt, std::nullopt_t, std::numeric_limits, std::optional, std::pair, std::pow,
    std::prev, std::ptrdiff_t, std::recursive_mutex, std::remove_const_t, std::replace_if,
    std::same_as, std::scoped_lock, std::set, std::shared_ptr, std::size_t, std::snprintf,
    std::sort, std::source_location, std::span, std::static_pointer_cast, std::string,
    std::string_view, std::strong_ordering, std::swap, std::thread, std::to_array, std::to_chars,
    std::try_to_lock, std::tuple, std::tuple_element, std::tuple_size, std::uint16_t, std::uint32_t,
    std::uint64_t, std::uint8_t, std::uintptr_t, std::unique_lock, std::unique_ptr, std::vector,
    std::weak_ptr, std::add_const_t, std::adjacent_find, std::apply, std::as_const,
    std::as_writable_bytes, std::bit_cast, std::bit_ceil, std::convertible_to, std::copy,
    std::copy_n, std::count_if, std::decay_t, std::fill, std::fill_n, std::find,
    std::floating_point, std::gcd, std::has_single_bit, std::index_sequence, std::int16_t,
    std::int32_t, std::int8_t, std::integral, std::invoke, std::invoke_result_t,
    std::is_arithmetic_v, std::is_enum_v, std::is_floating_point_v, std::is_pointer_v,
    std::is_same_v, std::is_unsigned_v, std::istreambuf_iterator, std::ios, std::lower_bound,
    std::make_index_sequence, std::make_unsigned_t, std::memcmp, std::memset, std::next,
    std::nullptr_t, std::ofstream, std::remove_cvref_t, std::remove_pointer_t,
    std::remove_reference_t, std::reverse, std::strerror, std::strlen, std::tie, std::transform,
    std::upper_bound;
using std::operator==, std::operator!=, std::operator<, std::operator<=, std::operator>,
    std::operator>=, std::operator<=>, std::operator+, std::operator-, std::operator>>,
    std::operator<<, std::operator|;
} // namespace std

export namespace std::chrono {
using std::chrono::duration, std::chrono::microseconds, std::chrono::milliseconds,
    std::chrono::steady_clock;
using std::chrono::operator==, std::chrono::operator<, std::chrono::operator<=,
    std::chrono::operator>, std::chrono::operator>=, std::chrono::operator<=>,
    std::chrono::operator+, std::chrono::operator-, std::chrono::operator*, std::chrono::operator/;
} // namespace std::chrono

export namespace std::pmr {
using std::pmr::memory_resource;
} // namespace std::pmr

export namespace std::this_thread {
using std::this_thread::sleep_for, std::this_thread::yield;
} // namespace std::this_thread

export namespace tl {
using tl::expected, tl::unexpected, tl::operator==;
} // namespace tl

// NOLINTEND(misc-unused-using-decls)
