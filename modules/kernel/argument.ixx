module;

#include <cuda.h>

/// What can be a kernel's argument, and what a launch is told of its type.
export module ferrocu.kernel:argument;

import ferrocu.std;
import ferrocu.tracking.region;
import ferrocu.memory;
import :tracked;

extern "C++" {
export namespace ferrocu::detail {

/// Bytes that a kernel can take by value. That leaves out views of host memory, such as a
/// `std::span` or a C array, but not a `std::array`.
template <class T>
concept KernelValue = Element<T> && (!HostRange<T> || requires { std::tuple_size<T>::value; });

template <class A>
concept KernelArgument = GpuMemory<A> || TrackedValue<A> || KernelValue<std::remove_cvref_t<A>>;

/// How a type's bytes are read. Signs are left out, since either sign serves for the other.
enum class ScalarType : std::uint8_t {
    other, ///< A struct, `void`, or anything else whose bytes may mean anything.
    byte,
    boolean,
    int16,
    int32,
    int64,
    address, ///< A `CUdeviceptr`, or a pointer that is itself pointed to.
    float16,
    bfloat16,
    float32,
    float64,
};

enum class ArgumentKind : std::uint8_t {
    value,
    pointer,
    tracked, ///< A value whose regions say what the kernel does to them.
    owner,   ///< A buffer, a vector or a registration, const or not.
    span,
    const_span, ///< A span whose elements are const.
};

struct ArgumentType {
    /// The bytes that the kernel is given.
    std::size_t size = 0;
    ArgumentKind kind = ArgumentKind::value;
    /// Of the value, or else of what it points to.
    ScalarType scalar = ScalarType::other;
    /// Set for a pointer to, or a view of, const.
    bool is_const = false;
    /// The elements of a view.
    std::optional<ScalarType> viewed{};
    /// For memory and a tracked value, the place of its first region among the launch's.
    std::size_t region = 0;
    /// The value's, the pointer's or the elements' type, as the compiler spells it.
    std::string_view name{};

    [[nodiscard]] constexpr bool is_floating_point() const noexcept {
        return kind == ArgumentKind::value && scalar >= ScalarType::float16;
    }
};

/// Needs no RTTI, unlike `typeid`.
template <class T>
[[nodiscard]] constexpr auto spelling_of() noexcept {
    // It ends in "T = float]". `find` is not constant under g++'s undefined-behaviour sanitizer.
    std::string_view text = __PRETTY_FUNCTION__;
    while (!text.empty() && text.front() != '=') {
        text.remove_prefix(1);
    }
    return text.size() > 3 ? text.substr(2, text.size() - 3) : text;
}

/// The 16-bit types are known by name, so that their headers are not needed.
[[nodiscard]] constexpr ScalarType half_type_named(std::string_view name) noexcept {
    if (name == "__half" || name == "_Float16") {
        return ScalarType::float16;
    }
    return name == "__nv_bfloat16" || name == "__bf16" ? ScalarType::bfloat16 : ScalarType::other;
}

[[nodiscard]] constexpr ScalarType integer_of_size(std::size_t size) noexcept {
    switch (size) {
    case 1: return ScalarType::byte;
    case 2: return ScalarType::int16;
    case 4: return ScalarType::int32;
    case 8: return ScalarType::int64;
    default: return ScalarType::other;
    }
}

template <class Qualified>
[[nodiscard]] constexpr ScalarType scalar_type_of() noexcept {
    using T = std::remove_cv_t<std::remove_all_extents_t<Qualified>>;
    if constexpr (std::is_enum_v<T>) {
        return scalar_type_of<std::underlying_type_t<T>>();
    } else if constexpr (std::same_as<T, CUdeviceptr> || std::is_pointer_v<T>) {
        return ScalarType::address;
    } else if constexpr (std::integral<T>) {
        return std::same_as<T, bool> ? ScalarType::boolean : integer_of_size(sizeof(T));
    } else if constexpr (std::same_as<T, float> || std::same_as<T, double>) {
        return std::same_as<T, float> ? ScalarType::float32 : ScalarType::float64;
    } else {
        return half_type_named(spelling_of<T>());
    }
}

/// Adds the elements of a `View`, a `span` or an `mdspan`.
template <class T>
[[nodiscard]] constexpr ArgumentType with_viewed(ArgumentType type) noexcept {
    if constexpr (requires { typename T::element_type; }) {
        using Viewed = typename T::element_type;
        // A kernel's name does not tell these two from a struct.
        type.viewed =
            std::is_enum_v<Viewed> || !std::same_as<Viewed, std::remove_all_extents_t<Viewed>>
                ? ScalarType::other
                : scalar_type_of<Viewed>();
        type.is_const = std::is_const_v<Viewed>;
    }
    return type;
}

template <class A>
[[nodiscard]] constexpr ArgumentType argument_type() noexcept {
    using T = std::remove_cvref_t<A>;
    if constexpr (GpuMemory<A>) {
        constexpr ArgumentKind as_span =
            std::is_const_v<ElementOf<A>> ? ArgumentKind::const_span : ArgumentKind::span;
        return {.size = sizeof(CUdeviceptr),
                .kind = is_span<T> ? as_span : ArgumentKind::owner,
                .scalar = scalar_type_of<ValueOf<A>>(),
                .name = spelling_of<ValueOf<A>>()};
    } else if constexpr (TrackedValue<A>) {
        // NOLINTNEXTLINE(bugprone-sizeof-expression): the value may be a pointer
        return with_viewed<TrackedType<A>>({.size = sizeof(TrackedType<A>),
                                            .kind = ArgumentKind::tracked,
                                            .name = spelling_of<TrackedType<A>>()});
    } else if constexpr (std::is_pointer_v<T> && !std::is_function_v<std::remove_pointer_t<T>>) {
        return {.size = sizeof(void*),
                .kind = ArgumentKind::pointer,
                .scalar = scalar_type_of<std::remove_pointer_t<T>>(),
                .is_const = std::is_const_v<std::remove_pointer_t<T>>,
                .name = spelling_of<T>()};
    } else {
        // NOLINTNEXTLINE(bugprone-sizeof-expression): a function pointer is a value
        return with_viewed<T>(
            {.size = sizeof(T), .scalar = scalar_type_of<T>(), .name = spelling_of<T>()});
    }
}

template <class A>
[[nodiscard]] constexpr std::size_t region_count() noexcept {
    if constexpr (TrackedValue<A>) {
        return std::tuple_size<decltype(TrackedAccess::regions(std::declval<A&>()))>::value;
    } else {
        return GpuMemory<A> ? 1 : 0;
    }
}

template <class... A>
[[nodiscard]] constexpr std::array<ArgumentType, sizeof...(A)> argument_types() noexcept {
    std::array<ArgumentType, sizeof...(A)> types{argument_type<A>()...};
    [[maybe_unused]] std::size_t index = 0;
    [[maybe_unused]] std::size_t regions = 0;
    ((types[index++].region = regions, regions += region_count<A>()), ...);
    return types;
}

/// Where the driver is to read an argument. Memory is read from the next region, which it fills.
template <class A>
[[nodiscard]] void* bind_argument(A& argument, [[maybe_unused]] Region*& next) noexcept {
    if constexpr (GpuMemory<A>) {
        *next = region_of(argument);
        return &next++->address;
    } else if constexpr (TrackedValue<A>) {
        for (const Region& region : TrackedAccess::regions(argument)) {
            *next++ = region;
        }
        return const_cast<TrackedType<A>*>(&TrackedAccess::value(argument));
    } else {
        return const_cast<std::remove_const_t<A>*>(&argument);
    }
}

} // namespace ferrocu::detail
} // extern "C++"
