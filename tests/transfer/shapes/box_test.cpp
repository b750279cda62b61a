#include <numeric>

#include "arena.hpp"

using namespace test;

namespace {

struct Trial {
    cu::Dim3 extent;
    cu::Placement in_from{{}};
    cu::Placement in_to{{}};
    std::size_t from_skew = 0;
    std::size_t to_skew = 0;
};

std::size_t volume(const cu::Dim3& shape) {
    return shape.x * shape.y * shape.z;
}

std::size_t index(const cu::Placement& place, std::size_t y, std::size_t z) {
    return ((place.origin.z + z) * place.shape.y + place.origin.y + y) * place.shape.x +
           place.origin.x;
}

/// In bytes: `unit` stands for the size of an element.
Trial random_trial(Dice& dice, std::size_t most_rows) {
    const std::size_t unit = std::array<std::size_t, 7>{1, 2, 4, 8, 12, 16, 48}[dice.roll(0, 6)];
    Trial trial{{unit * dice.roll(1, 9), dice.roll(1, most_rows), dice.roll(1, most_rows)}};
    for (cu::Placement* place : {&trial.in_from, &trial.in_to}) {
        const std::size_t margin = dice.roll(0, 3);
        place->origin = {unit * dice.roll(0, margin), dice.roll(0, margin), dice.roll(0, margin)};
        place->shape = {place->origin.x + trial.extent.x + unit * dice.roll(0, margin),
                        place->origin.y + trial.extent.y + dice.roll(0, margin),
                        place->origin.z + trial.extent.z + dice.roll(0, margin)};
    }
    trial.from_skew = dice.roll(0, 1) * dice.roll(0, 17);
    trial.to_skew = dice.roll(0, 1) * dice.roll(0, 17);
    return trial;
}

void check_box(const cu::Stream& stream, Kind from_kind, Kind to_kind, const Trial& trial,
               bool blocks) {
    const std::size_t from_size = volume(trial.in_from.shape);
    const std::size_t to_size = volume(trial.in_to.shape);
    Arena from(stream, from_kind, from_size + 64, 1);
    Arena to(stream, to_kind, to_size + 64, 2);
    const std::size_t from_start = 16 + trial.from_skew;
    const std::size_t to_start = 16 + trial.to_skew;
    for (std::size_t z = 0; z < trial.extent.z; ++z) {
        for (std::size_t y = 0; y < trial.extent.y; ++y) {
            std::memcpy(&to.model[to_start + index(trial.in_to, y, z)],
                        &from.model[from_start + index(trial.in_from, y, z)], trial.extent.x);
        }
    }
    visit_pair(from, from_start, from_size, to, to_start, to_size, [&](auto source, auto target) {
        must(blocks
                 ? cu::copy_box(source, trial.in_from, target, trial.in_to, trial.extent)
                 : cu::copy_box(stream, source, trial.in_from, target, trial.in_to, trial.extent));
    });
    if (!blocks && !is_plain(to_kind)) {
        must(stream.synchronize());
    }
    CHECK(to.matches_model());
    must(stream.synchronize());
}

void check_random_boxes(std::uint64_t seed, int rounds) {
    const auto stream = new_stream();
    Dice dice{std::mt19937_64(seed)};
    for_each_direction([&](Kind from, Kind to) {
        for (int round = 0; round < rounds; ++round) {
            check_box(stream, from, to, random_trial(dice, round % 2 == 0 ? 40 : 4),
                      dice.roll(0, 1) == 0);
        }
    });
}

} // namespace

TEST_CASE("random boxes match a host loop in every direction") {
    check_random_boxes(1, 5);
}

TEST_CASE("random boxes match with staging off") {
    const StagingLimit off(0);
    check_random_boxes(2, 2);
}

TEST_CASE("random boxes match on a driver that is too old for the built-in kernels") {
    ON_MACHINE("FERROCU_SIM_DRIVER=12.0");
    check_random_boxes(3, 2);
    CHECK(ferrocu_sim()->calls("cuLaunchKernel") == 0);
}

TEST_CASE("large boxes, whose rows straddle the staging engine's runs") {
    const auto stream = new_stream();
    const Trial narrow{{24, 300, 200}, {{48, 310, 201}, {8, 3, 1}}, {{32, 300, 200}, {8}}};
    const Trial wide{{100'016, 7, 5}, {{100'032, 8, 5}, {16, 1}}, {{100'048, 7, 6}, {32, 0, 1}}};
    for (const Trial& trial : {narrow, wide}) {
        check_box(stream, Kind::pageable, Kind::device, trial, false);
        check_box(stream, Kind::device, Kind::pageable, trial, false);
    }
}

TEST_CASE("each box takes the route that suits it") {
    NEEDS_DRIVER(CUDA_VERSION);
    SIMULATOR_ONLY();
    const auto stream = new_stream();
    const auto calls = [&](const char* name, Kind from, const Trial& trial) {
        return count_calls(name, [&] { check_box(stream, from, Kind::device, trial, false); });
    };
    const Trial face{{8, 64, 64}, {{64, 64, 64}}, {{64, 64, 64}}};
    CHECK(calls("cuLaunchKernel", Kind::pageable, face) > 0);
    CHECK(calls("cuMemcpy3DAsync", Kind::pageable, face) == 0);
    CHECK(calls("cuMemcpy3DAsync", Kind::pinned, face) == 1);
    CHECK(calls("cuMemcpy3DAsync", Kind::hidden_pinned, face) == 1);
    CHECK(calls("cuMemcpy3DAsync", Kind::pageable, {{8, 2, 2}, {{9, 2, 2}}, {{9, 2, 2}}}) == 1);
    CHECK(calls("cuLaunchKernel", Kind::pageable, {{8, 64, 64}, {{64, 64, 64}}, {{8, 64, 64}}}) ==
          0);
    CHECK(calls("cuMemcpy3DAsync", Kind::pinned, {{8, 8, 2}, {{8, 8, 8}}, {{8, 8, 4}}}) == 0);
}

TEST_CASE("a box of doubles with a non-zero x origin comes out of a taller volume") {
    const auto stream = new_stream();
    std::vector<double> grid(std::size_t{10} * 20 * 5);
    std::iota(grid.begin(), grid.end(), 0);
    auto box = must(cu::DeviceBuffer<double>::allocate(stream, 8));
    must(cu::copy_box(stream, grid, {{10, 20, 5}, {3, 4, 1}}, box, {{2, 2, 2}}, {2, 2, 2}));
    CHECK(contents(box) == std::vector<double>{243, 244, 253, 254, 443, 444, 453, 454});
    must(cu::copy_box(grid, {{10, 100}, {9, 92}}, box, {{1, 8}}, {1, 8}));
    CHECK(contents(box) == std::vector<double>{929, 939, 949, 959, 969, 979, 989, 999});
}

TEST_CASE("a pitch that is too wide for the driver still works") {
    const auto stream = new_stream();
    constexpr std::size_t pitch = 2 * gib + 8;
    auto wide = must(cu::DeviceBuffer<Byte>::allocate(stream.context(), 2 * pitch));
    const Bytes sent{1, 2, 3, 4};
    must(cu::copy_box(sent, {{2, 2}}, wide, {{pitch, 2}, {pitch - 2}}, {2, 2}));
    CHECK(contents(must(wide.slice(pitch - 2, 2))) == Bytes{1, 2});
    CHECK(contents(must(wide.slice(2 * pitch - 2))) == Bytes{3, 4});
}

TEST_CASE("boxes may interleave in one array, but not overlap") {
    const auto stream = new_stream();
    auto grid = must(cu::DeviceBuffer<int>::allocate(stream, 12));
    must(cu::copy(std::array{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, grid));
    must(cu::copy_box(grid, {{4, 3}}, grid, {{4, 3}, {3}}, {1, 3}));
    CHECK(contents(grid) == std::vector{0, 1, 2, 0, 4, 5, 6, 4, 8, 9, 10, 8});
    const auto shifted = must(grid.slice(2));
    must(cu::copy_box(grid, {{4, 3}}, shifted, {{4, 2}}, {2, 2}));
    CHECK(contents(grid) == std::vector{0, 1, 0, 1, 4, 5, 4, 5, 8, 9, 10, 8});
    constexpr auto invalid = cu::ErrorKind::invalid_argument;
    CHECK(fails(cu::copy_box(grid, {{4, 3}}, grid, {{4, 3}, {1, 1}}, {2, 2}), invalid, "overlap"));
    CHECK(fails(cu::copy_box(grid, {{4, 3}}, shifted, {{3, 2}}, {2, 2}), invalid, "overlap"));
}

TEST_CASE("a box that does not fit is refused, and an empty one succeeds") {
    const auto stream = new_stream();
    auto device = must(cu::DeviceBuffer<float>::allocate(stream, 24));
    std::vector<float> host(24);
    const cu::Placement whole{{2, 3, 4}};
    const auto refused = [&](const cu::Placement& in_to, const cu::Dim3& extent,
                             const char* words) {
        return fails(cu::copy_box(stream, host, whole, device, in_to, extent),
                     cu::ErrorKind::invalid_argument, words);
    };
    CHECK(refused({{2, 3, 5}}, {1}, "has 24 elements, too few for a shape of 2 x 3 x 5"));
    CHECK(refused({{SIZE_MAX / 2 + 1, 2, 2}}, {1}, "too few"));
    CHECK(refused({{2, 3, 4}, {0, 2}}, {1, 2}, "no room for 1 x 2 x 1 at (0, 2, 0)"));
    CHECK(refused({{2, 3, 4}, {SIZE_MAX}}, {2}, "no room"));
    CHECK(refused(whole, {3}, "source"));
    CHECK(cu::copy_box(stream, host, whole, device, {{2, 3, 4}, {2}}, {0, 3, 4}));
    const auto span = device.span();
    device = {};
    CHECK(fails(cu::copy_box(host, whole, span, whole, {1}), cu::ErrorKind::expired));
}

TEST_CASE("a box is captured, unless one side is a host range") {
    const auto stream = new_stream();
    auto pinned = must(cu::PinnedBuffer<int>::allocate(stream.context(), 4));
    auto device = must(cu::DeviceBuffer<int>::allocate(stream, 2));
    std::array plain{0, 0, 0, 0};
    const auto graph = must(cu::Graph::capture(stream, [&] {
        CHECK(fails(cu::copy_box(stream, plain, {{2, 2}}, device, {{1, 2}}, {1, 2}),
                    cu::ErrorKind::capture));
        return cu::copy_box(stream, pinned, {{2, 2}, {1}}, device, {{1, 2}}, {1, 2});
    }));
    std::iota(pinned.begin(), pinned.end(), 5);
    must(graph.launch(stream));
    CHECK(contents(device) == std::vector{6, 8});
}

TEST_CASE("boxes and batches pass between GPUs") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,a100");
    const auto here = new_stream();
    const auto there =
        must(cu::Stream::create(must(cu::Context::primary(must(cu::Device::at(1))))));
    auto from = must(cu::DeviceBuffer<int>::allocate(there, 8));
    auto to = must(cu::DeviceBuffer<int>::allocate(here, 8));
    must(cu::copy(std::array{1, 2, 3, 4, 5, 6, 7, 8}, from));
    must(cu::copy_box(here, from, {{2, 4}}, to, {{1, 4}}, {1, 4}));
    cu::Batch batch;
    for (std::size_t i = 0; i < 4; ++i) {
        must(batch.add(must(from.slice(2 * i + 1, 1)), must(to.slice(4 + i, 1))));
    }
    const auto peer_copies = ferrocu_sim()->calls("cuMemcpyPeerAsync");
    must(cu::copy(here, batch));
    CHECK(ferrocu_sim()->calls("cuMemcpyPeerAsync") == peer_copies + 4);
    CHECK(contents(to) == std::vector{1, 3, 5, 7, 2, 4, 6, 8});
}
