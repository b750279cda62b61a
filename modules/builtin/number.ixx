/// Numbers as the built-in kernels take them, for the public templates.
export module ferrocu.builtin.number;

import ferrocu.std;

extern "C++" {
export namespace ferrocu::detail {

/// The numbers that a GPU has.
template <class T>
concept Numeric = std::is_arithmetic_v<T> && !std::same_as<T, bool> && sizeof(T) <= 8;

struct NumberType {
    unsigned size;
    bool is_signed;
    bool is_floating;
};

template <Numeric T>
inline constexpr NumberType number_type{sizeof(T), std::is_signed_v<T>,
                                        std::is_floating_point_v<T>};

/// An integer widened to 64 bits, or the bits of a double.
struct Number {
    NumberType type;
    std::uint64_t bits;
};

template <Numeric T>
[[nodiscard]] constexpr Number number(T value) noexcept {
    if constexpr (std::is_floating_point_v<T>) {
        return {number_type<T>, std::bit_cast<std::uint64_t>(static_cast<double>(value))};
    } else {
        return {number_type<T>, static_cast<std::uint64_t>(value)};
    }
}

} // namespace ferrocu::detail
} // extern "C++"
