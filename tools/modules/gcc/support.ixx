module;

#include <cstddef>
#include <iterator>
#include <new>
#include <span>
#include <type_traits>

/// What g++ 14 drops from a module's headers, though templates need it where they are used.
export module ferrocu.support;

export using ::operator new;

/// In place of the deduction guides of `std::span`.
namespace ferrocu::detail {

template <class T>
constexpr std::span<T> make_span(T* first, std::size_t count) {
    return {first, count};
}

template <class Range, class T = std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>>
    requires std::is_constructible_v<std::span<T>, Range&>
constexpr std::span<T> make_span(Range&& range) {
    return std::span<T>(range);
}

} // namespace ferrocu::detail
