// Textures and tensor maps. The simulator makes them, and refuses the kernels that read them.
#include <numeric>

#include "authored.hpp"

using namespace test;

namespace {

struct Pixel {
    unsigned char x, y, z, w;
};

static_assert(cu::Texel<Pixel> && cu::Texel<std::array<float, 2>> && cu::Texel<short>);
static_assert(!cu::Texel<double> && !cu::Texel<std::array<float, 3>> && !cu::Texel<bool>);

Floats counting(std::size_t count) {
    Floats values(count);
    std::iota(values.begin(), values.end(), 0.0F);
    return values;
}

float sampled(const cu::Texture& texture, int axes, float x, float y = 0, float z = 0) {
    const auto stream = new_stream();
    auto value = on_gpu(stream, Floats(1));
    must(must(authored().kernel("sample")).launch(stream, {}, texture, axes, x, y, z, value));
    return must(cu::read_value(stream, value));
}

} // namespace

TEST_CASE("a texture array holds what is copied to it, from any memory") {
    const auto stream = new_stream();
    const auto array = must(cu::TextureArray<float>::allocate(context(), 5, 3, 2));
    CHECK((array.extent() == cu::Dim3(5, 3, 2) && array.size() == 30));
    must(cu::copy(stream, counting(30), array));
    auto linear = on_gpu(stream, Floats(30));
    must(cu::copy(stream, array, linear));
    CHECK(contents(linear) == counting(30));

    auto pinned = must(cu::PinnedBuffer<float>::allocate(context(), 30));
    must(cu::fill(linear, 4.0F));
    CHECK(waits_for([&](const cu::Stream& on) { return cu::copy(on, linear, array); },
                    [&](const cu::Stream& on) { return cu::copy(on, array, pinned); }));
    Floats back(30);
    must(cu::copy(stream, array, back));
    CHECK((back == Floats(30, 4) && pinned[29] == 4));
    CHECK(fails(cu::copy(stream, Floats(29), array), Kind::invalid_argument,
                "30 texels, and the memory 29"));
}

TEST_CASE("every pool buffer can have a texture") {
    const auto stream = new_stream();
    std::vector<cu::DeviceBuffer<float>> buffers;
    for (std::size_t count = 1; count < 400; count += 37) {
        CHECK(
            must(cu::Texture::over(buffers.emplace_back(on_gpu(stream, Floats(count))))).native() !=
            0);
    }
}

TEST_CASE("a texture that would be misread is refused with the reason") {
    const auto stream = new_stream();
    auto reals = on_gpu(stream, Floats(256));
    const auto words = must(reals.cast<int>());
    const auto says = [](const auto& result, const char* text) {
        return fails(result, Kind::invalid_argument, text);
    };
    using cu::Texture;
    CHECK(says(Texture::over(must(reals.slice(1))), "not a multiple of 512"));
    CHECK(says(Texture::over(must(reals.slice(0, 0))), "empty"));
    CHECK(says(Texture::over(reals, {.filter = cu::TextureFilter::linear}), "only by index"));
    CHECK(says(Texture::over(words, {.normalized_values = true}), "8 or 16 bits"));
    CHECK(says(Texture::over_rows(words, {8, 8}, {.filter = cu::TextureFilter::linear}),
               "normalized_values"));
    CHECK(says(Texture::over_rows(reals, {8, 8}, {.edge = cu::TextureEdge::wrap}),
               "normalized_coordinates"));
    CHECK(says(Texture::over_rows(reals, {5, 8}), "a pitch of 20 bytes is not a multiple of 32"));
    CHECK(says(Texture::over_rows(reals, {8, 33}), "do not fit in 256"));
    CHECK(says(Texture::over_rows(reals, {9, 2, 8}), "overlap"));
    CHECK(says(cu::TextureArray<float>::allocate(context(), 8, 0), "height of 0"));
    CHECK(says(cu::TextureArray<float>::allocate(context(), 8, 8, 1 << 20), "depth of 1048576"));
}

TEST_CASE("a texture is not launched after its buffer's drop, or in another context") {
    NEEDS_AUTHORED()
    const auto stream = new_stream();
    const auto fetch = must(authored().kernel("fetch"));
    auto data = on_gpu(stream, Floats(4));
    const auto texture = must(cu::Texture::over(data));
    const auto elsewhere = must(cu::Stream::create(must(cu::Context::create(gpu()))));
    CHECK(fails(fetch.launch(elsewhere, {}, texture, cu::View<float>()), Kind::invalid_argument,
                "another context"));
    if (ferrocu_sim() != nullptr) {
        CHECK(fails(fetch.launch(stream, {}, texture, cu::view(data)), Kind::unsupported));
    }
    data = {};
    CHECK(fails(fetch.launch(stream, {}, texture, cu::View<float>()), Kind::expired));
}

TEST_CASE("a kernel reads linear memory through a texture, in order, after both are dropped") {
    GPU_ONLY()
    NEEDS_AUTHORED()
    const auto stream = new_stream();
    const auto fetch = must(authored().kernel<void(CUtexObject, cu::View<float>)>("fetch"));
    auto bytes = on_gpu(stream, std::vector<unsigned char>(2));
    auto to = on_gpu(stream, Floats(2));
    std::optional texture = must(cu::Texture::over(bytes, {.normalized_values = true}));
    CHECK(waits_for([&](const cu::Stream& on) { return cu::write_value(on, 255, bytes, 1); },
                    [&](const cu::Stream& on) {
                        auto launched = fetch.launch(on, {1, 2}, *texture, to);
                        texture.reset();
                        bytes = {};
                        return launched;
                    }));
    CHECK(contents(to) == Floats{0, 1});
}

TEST_CASE("a kernel samples rows and arrays, with filters and edges") {
    GPU_ONLY()
    NEEDS_AUTHORED()
    const auto stream = new_stream();
    const auto rows = on_gpu(stream, counting(32));
    CHECK(sampled(must(cu::Texture::over_rows(rows, {5, 4, 8})), 2, 9, 2.5) == 20);
    CHECK(sampled(must(cu::Texture::over_rows(rows, {8, 4}, {.filter = cu::TextureFilter::linear})),
                  2, 2, 1.5) == 9.5);

    const auto filled = [&](auto... sides) {
        auto array = must(cu::TextureArray<float>::allocate(context(), sides...));
        must(cu::copy(stream, counting(array.size()), array));
        return array;
    };
    const auto at_edge = [&](cu::TextureEdge edge) {
        return sampled(
            must(cu::Texture::over(filled(4U), {.edge = edge, .normalized_coordinates = true})), 1,
            1.375);
    };
    CHECK(at_edge(cu::TextureEdge::clamp) == 3);
    CHECK(at_edge(cu::TextureEdge::wrap) == 1);
    CHECK(at_edge(cu::TextureEdge::mirror) == 2);
    CHECK(at_edge(cu::TextureEdge::zero) == 0);
    CHECK(sampled(must(cu::Texture::over(filled(3U, 2U))), 2, 1.5, 1.5) == 4);
    CHECK(sampled(must(cu::Texture::over(filled(3U, 2U, 2U))), 3, 2.5, 0.5, 1.5) == 8);

    const auto image = must(cu::TextureArray<Pixel>::allocate(context(), 2, 1));
    must(cu::copy(stream, std::vector<Pixel>{{1, 2, 3, 4}, {5, 6, 7, 8}}, image));
    auto pixel = must(cu::DeviceBuffer<Pixel>::allocate(stream, 1));
    must(must(authored().kernel("sample_pixel"))
             .launch(stream, {}, must(cu::Texture::over(image)), 1.5F, 0.5F, pixel));
    CHECK(must(cu::read_value(stream, pixel)).z == 7);
}

TEST_CASE("a bulk copy stores a tile through a tensor map, clipped to the tensor") {
    NEEDS_HOPPER()
    const auto stream = new_stream();
    const auto store = must(hopper().kernel("store_tile"));
    auto matrix = on_gpu(stream, Floats(48));
    const auto map =
        must(cu::tensor_map(matrix, {.shape = {12, 3}, .tile = {8, 4}, .strides = {16}}));
    if (ferrocu_sim() != nullptr) {
        CHECK(fails(store.launch(stream, {}, map, 8, 1), Kind::unsupported));
        return;
    }
    CHECK(waits_for([&](const cu::Stream& on) { return cu::fill(on, matrix, -1.0F); },
                    [&](const cu::Stream& on) { return store.launch(on, {}, map, 8, 1); }));
    Floats wanted(48, -1);
    std::iota(&wanted[24], &wanted[28], 1.0F);
    std::iota(&wanted[40], &wanted[44], 9.0F);
    CHECK(contents(matrix) == wanted);
}

TEST_CASE("a tensor map's rules are named") {
    NEEDS_HOPPER()
    auto matrix = on_gpu(new_stream(), Floats(256));
    const auto says = [&](const cu::TensorMapOptions& options, const char* text) {
        return fails(cu::tensor_map(matrix, options), Kind::invalid_argument, text);
    };
    must(cu::tensor_map(matrix, {.shape = {16, 4, 4},
                                 .tile = {16, 2, 1},
                                 .swizzle = 64,
                                 .l2_promotion = 128,
                                 .fills_with_nan = true}));
    must(cu::tensor_map(must(matrix.cast<std::int64_t>()), {{128}, {2}}));
    CHECK(says({{}, {}}, "it takes 1 to 5"));
    CHECK(says({{16, 16}, {16}}, "the tile 1"));
    CHECK(says({{16, 17}, {16, 1}}, "reaches over 272 elements"));
    CHECK(says({{6, 4}, {4, 1}}, "a stride of 24 bytes"));
    CHECK(says({{16, 16}, {3, 1}}, "rows have 12 bytes"));
    CHECK(says({{256}, {260}}, "a tile of 260"));
    CHECK(says({.shape = {16}, .tile = {16}, .swizzle = 32}, "swizzle"));
    CHECK(says({.shape = {16}, .tile = {16}, .l2_promotion = 32}, "not 0, 64, 128 or 256"));
    CHECK(fails(cu::tensor_map(must(matrix.slice(1)), {{16}, {16}}), Kind::invalid_argument,
                "multiple of 16"));
    CHECK(fails(cu::tensor_map(must(matrix.cast<int>()),
                               {.shape = {16}, .tile = {16}, .fills_with_nan = true}),
                Kind::invalid_argument, "NaN"));
}
