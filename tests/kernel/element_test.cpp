// The toolkit's own types, as elements and as arguments.
#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "launching.hpp"

using namespace test;

namespace {

struct Weighted {
    __half2 value;
    float weight;
};

template <class... T>
constexpr bool are_elements =
    (... && (cu::Element<T> && cu::Element<const T> && cu::detail::KernelArgument<T&>));

} // namespace

template <>
inline constexpr bool cu::copies_as_bytes<Weighted> = true;

static_assert(
    are_elements<__half, __half2, __nv_bfloat16, __nv_bfloat162, __nv_fp8_e4m3, __nv_fp8x4_e5m2,
                 float4, dim3, cuDoubleComplex, std::array<__half2, 2>, Weighted>);
static_assert(cu::Element<__half2[4]> && !cu::Element<volatile __half2> &&
              !cu::Element<std::array<std::string, 2>>);

TEST_CASE_TEMPLATE("a pair of 16-bit reals is an element and an argument", T, __half2,
                   __nv_bfloat162) {
    const auto stream = new_stream();
    const auto pair = [](float low, float high) {
        return T(decltype(T::x)(low), decltype(T::x)(high));
    };
    const auto bits_in = [](const auto& memory) {
        return contents(must(memory.span().template cast<const std::uint32_t>()));
    };
    // With a low half of zero, these bits as a float are 2 for either type.
    const T two = pair(0, 2);
    auto data = must(cu::upload(stream, std::vector<T>{two, pair(3, 4)}));
    CHECK(static_cast<float>(must(cu::download(stream, data))[1].x) == 3);
    must(cu::fill(stream, data, two));
    CHECK(bits_in(data) == std::vector<std::uint32_t>{0x4000'0000, 0x4000'0000});
    must(kernel("scale").launch(stream, {1, 2}, data, data.size(), two));
    CHECK(bits_in(data) == std::vector<std::uint32_t>{0x4080'0000, 0x4080'0000});
}
