/// The types of tensors' elements.
export module ferrocu.file:element;

import ferrocu.std;

extern "C++" {
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the toolkit's names
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
struct __nv_fp8_e8m0;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

export namespace ferrocu {

/// Those of safetensors, and NumPy's `complex128`. Later releases may add types.
enum class ElementType : std::uint8_t {
    boolean,
    u8,
    u16,
    u32,
    u64,
    i8,
    i16,
    i32,
    i64,
    f16,
    bf16,
    f32,
    f64,
    c64,
    c128,
    f4,
    f6_e2m3,
    f6_e3m2,
    f8_e4m3,
    f8_e4m3fnuz,
    f8_e5m2,
    f8_e5m2fnuz,
    f8_e8m0,
};

/// As safetensors spells it: "BF16".
[[nodiscard]] const char* name_of(ElementType type) noexcept;

/// The size of an element, which is 4 or 6 for the packed types.
[[nodiscard]] unsigned bits_of(ElementType type) noexcept;

} // namespace ferrocu

export namespace ferrocu::detail {

template <class T>
[[nodiscard]] constexpr std::optional<ElementType> standard_element_type() noexcept {
    if constexpr (std::same_as<T, bool>) {
        return ElementType::boolean;
    } else if constexpr (std::same_as<T, float> || std::same_as<T, double>) {
        return sizeof(T) == 4 ? ElementType::f32 : ElementType::f64;
    } else if constexpr (std::integral<T> && sizeof(T) <= 8) {
        constexpr auto smallest = std::is_signed_v<T> ? ElementType::i8 : ElementType::u8;
        return static_cast<ElementType>(static_cast<unsigned>(smallest) +
                                        (sizeof(T) == 8 ? 3 : sizeof(T) / 2));
    } else if constexpr (requires(const T& complex) {
                             { complex.imag() } -> std::same_as<float>;
                         }) {
        return ElementType::c64;
    } else if constexpr (requires(const T& complex) {
                             { complex.imag() } -> std::same_as<double>;
                         }) {
        return ElementType::c128;
    } else {
        return std::nullopt;
    }
}

} // namespace ferrocu::detail

export namespace ferrocu {

/// What a C++ type is in a tensor, if it is anything. Specialise it for one of your own.
template <class T>
inline constexpr std::optional<ElementType> element_type_of = detail::standard_element_type<T>();

template <>
inline constexpr std::optional<ElementType> element_type_of<__half> = ElementType::f16;
template <>
inline constexpr std::optional<ElementType> element_type_of<__nv_bfloat16> = ElementType::bf16;
template <>
inline constexpr std::optional<ElementType> element_type_of<__nv_fp8_e4m3> = ElementType::f8_e4m3;
template <>
inline constexpr std::optional<ElementType> element_type_of<__nv_fp8_e5m2> = ElementType::f8_e5m2;
template <>
inline constexpr std::optional<ElementType> element_type_of<__nv_fp8_e8m0> = ElementType::f8_e8m0;

template <class T>
concept TensorElement = element_type_of<std::remove_const_t<T>>.has_value();

} // namespace ferrocu
} // extern "C++"
