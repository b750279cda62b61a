module;

#include <cuda.h>

/// The types that a texture can hold.
export module ferrocu.texture:texel;

import ferrocu.std;
import ferrocu.kernel;

extern "C++" {
export namespace ferrocu::detail {

struct TexelFormat {
    CUarray_format component{};
    /// 0 if the type is no texel.
    unsigned channels = 0;
    std::size_t size = 0;
};

template <class Component, class Texel>
[[nodiscard]] constexpr TexelFormat texel_format_of() noexcept {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a texel may be one component
    constexpr std::size_t channels = sizeof(Texel) / sizeof(Component);
    constexpr bool is_signed = std::is_signed_v<Component>;
    TexelFormat format{{}, channels == 3 || channels > 4 ? 0U : unsigned{channels}, sizeof(Texel)};
    switch (scalar_type_of<Component>()) {
    case ScalarType::byte:
        format.component = is_signed ? CU_AD_FORMAT_SIGNED_INT8 : CU_AD_FORMAT_UNSIGNED_INT8;
        return format;
    case ScalarType::int16:
        format.component = is_signed ? CU_AD_FORMAT_SIGNED_INT16 : CU_AD_FORMAT_UNSIGNED_INT16;
        return format;
    case ScalarType::int32:
        format.component = is_signed ? CU_AD_FORMAT_SIGNED_INT32 : CU_AD_FORMAT_UNSIGNED_INT32;
        return format;
    case ScalarType::float16: format.component = CU_AD_FORMAT_HALF; return format;
    case ScalarType::float32: format.component = CU_AD_FORMAT_FLOAT; return format;
    default: return {};
    }
}

template <class T>
[[nodiscard]] constexpr TexelFormat texel_format() noexcept {
    if constexpr (requires {
                      std::tuple_size<T>::value;
                      typename T::value_type;
                  }) {
        return texel_format_of<typename T::value_type, T>();
    } else if constexpr (requires { T::x; }) {
        return texel_format_of<decltype(T::x), T>();
    } else {
        return texel_format_of<T, T>();
    }
}

} // namespace ferrocu::detail

export namespace ferrocu {

/// One, two or four of `float`, `__half` or an integer of up to 32 bits: the number itself, one of
/// CUDA's vectors such as `uchar4`, or a `std::array`.
template <class T>
concept Texel = detail::texel_format<T>().channels != 0;

} // namespace ferrocu
} // extern "C++"
