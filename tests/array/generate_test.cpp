// Arrays that are made or filled on the spot, and gather and scatter.
#include <algorithm>
#include <array>
#include <limits>
#include <stdexcept>

#include "gpu.hpp"

using namespace test;
using cu::ErrorKind;

namespace {

using Ints = std::vector<int>;
using Triple = std::array<short, 3>;

static_assert(cu::detail::WritableNumbers<cu::PinnedSpan<double>>);
static_assert(!cu::detail::WritableNumbers<cu::DeviceSpan<const int>>);
static_assert(!cu::detail::WritableNumbers<cu::DeviceSpan<bool>> &&
              !cu::detail::WritableNumbers<Ints>);
static_assert(
    !cu::detail::Reorderable<cu::DeviceSpan<int>, cu::DeviceSpan<float>, cu::DeviceSpan<int>>);
static_assert(
    !cu::detail::Reorderable<cu::DeviceSpan<int>, cu::DeviceSpan<int>, cu::DeviceSpan<float>>);
static_assert(!cu::detail::Reorderable<cu::DeviceSpan<int>, Ints, cu::DeviceSpan<int>>);

} // namespace

TEST_CASE("an array is made from a value or a series") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto stream = new_stream();
    CHECK(contents(must(cu::make_filled(stream, 3, Triple{1, 2, 3}))) ==
          std::vector(3, Triple{1, 2, 3}));
    CHECK(contents(must(cu::make_series<int>(stream, 4))) == Ints{0, 1, 2, 3});
    CHECK(contents(must(cu::make_series(stream, 3, 5, -7))) == Ints{5, -2, -9});
    CHECK(contents(must(cu::make_series(stream, 3, 1.0, 0.25))) == std::vector{1.0, 1.25, 1.5});
    CHECK(contents(must(cu::make_series<std::uint8_t>(stream, 3, 254))) ==
          std::vector<std::uint8_t>{254, 255, 0});
}

TEST_CASE("a generator writes its slice and no more, in any kind of memory") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto stream = new_stream();
    const auto check = [&](auto memory) {
        const auto part = [&](std::size_t at) { return must(memory.slice(at, 2)); };
        must(cu::fill(stream, memory, -1));
        must(cu::fill_series(stream, part(1), 10));
        must(cu::fill_random(stream, part(4), 5, 5));
        must(cu::fill_sorted_random(stream, part(7), 6, 6));
        must(cu::fill_tabulated(stream, part(10), [](std::size_t i) { return i + 20; }));
        CHECK(contents(memory) == Ints{-1, 10, 11, -1, 5, 5, -1, 6, 6, -1, 20, 21, -1});
    };
    check(must(cu::DeviceVector<int>::allocate(stream, 13)));
    check(must(cu::PinnedBuffer<int>::allocate(context(), 13)));
    check(must(cu::ManagedBuffer<int>::allocate(context(), 13)));
}

TEST_CASE("random numbers follow their seed and cover their range") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto stream = new_stream();
    const auto dice = [&](std::uint64_t seed) {
        return contents(must(cu::make_random(stream, 6000, 1, 6, seed)));
    };
    const Ints throws = dice(1);
    CHECK(throws == dice(1));
    CHECK(throws != dice(2));
    std::ptrdiff_t seen = 0;
    for (int face = 1; face <= 6; ++face) {
        const auto count = std::count(throws.begin(), throws.end(), face);
        CHECK(count > 850);
        seen += count;
    }
    CHECK(seen == 6000);
    CHECK(fails(cu::make_random(stream, 256, 2, 1), ErrorKind::invalid_argument,
                "put random numbers in 1 KiB"));
    CHECK(fails(cu::make_sorted_random(stream, 5, 0.0, std::numeric_limits<double>::infinity()),
                ErrorKind::invalid_argument));
}

TEST_CASE_TEMPLATE("sorted random numbers are the same numbers in order", T, std::int8_t,
                   std::uint16_t, int, std::uint64_t, std::int64_t, float, double) {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto stream = new_stream();
    const T low = std::is_floating_point_v<T> ? T(-100) : std::numeric_limits<T>::min();
    const T high = std::is_floating_point_v<T> ? T(100) : std::numeric_limits<T>::max();
    auto expected = contents(must(cu::make_random(stream, 5001, low, high, 3)));
    REQUIRE_FALSE(std::is_sorted(expected.begin(), expected.end()));
    std::sort(expected.begin(), expected.end());
    CHECK(contents(must(cu::make_sorted_random(stream, 5001, low, high, 3))) == expected);
}

TEST_CASE("a function is called once for each index, in order") {
    const auto stream = new_stream();
    std::vector<Triple> expected;
    const auto made = must(cu::make_tabulated(stream, 400'000, [&](std::size_t i) {
        const auto calls = expected.size();
        expected.push_back({static_cast<short>(calls), static_cast<short>(calls >> 16U), 7});
        return Triple{static_cast<short>(i), static_cast<short>(i >> 16U), 7};
    }));
    CHECK(contents(made) == expected);
    const auto refuse = [](std::size_t) -> int { throw std::runtime_error("no value"); };
    const auto halves = [](std::size_t i) { return static_cast<float>(i) / 2; };
    CHECK(contents(must(cu::make_tabulated<double>(stream, 2, halves))) == std::vector{0.0, 0.5});
    CHECK(fails(cu::make_tabulated(stream, 5, refuse), ErrorKind::other, "no value"));
}

TEST_CASE("gather and scatter move elements by their indices") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto stream = new_stream();
    const auto from =
        must(cu::upload(stream, std::array{Triple{1, 1, 1}, Triple{2, 2, 2}, Triple{3, 3, 3}}));
    const auto indices = must(cu::upload(stream, std::array<std::int8_t, 4>{2, -1, 0, 3}));
    auto to = must(cu::make_filled(stream, 4, Triple{9, 9, 9}));
    must(cu::scatter(stream, from, must(indices.slice(0, 3)), to, cu::OutOfRange::skip));
    CHECK(contents(to) == std::vector<Triple>{{3, 3, 3}, {9, 9, 9}, {1, 1, 1}, {9, 9, 9}});
    must(cu::gather(stream, from, indices, to, cu::OutOfRange::skip));
    CHECK(contents(to) == std::vector<Triple>{{3, 3, 3}, {}, {1, 1, 1}, {}});

    CHECK(fails(cu::scatter(stream, from, indices, to), ErrorKind::invalid_argument, "4 indices"));
    CHECK(fails(cu::gather(stream, from, indices, must(to.slice(4))), ErrorKind::invalid_argument));
    CHECK(fails(cu::gather(stream, to, indices, to), ErrorKind::invalid_argument, "overlaps"));
    const auto stale = must(cu::make_series<int>(stream, 4)).span();
    CHECK(fails(cu::gather(stream, from, stale, to), ErrorKind::expired));
}

TEST_CASE("making an empty array calls no driver function") {
    SIMULATOR_ONLY()
    const auto stream = new_stream();
    const auto calls = ferrocu_sim()->calls(nullptr);
    auto empty = must(cu::make_filled(stream, 0, 1));
    CHECK(must(cu::make_series<int>(stream, 0)).empty());
    CHECK(must(cu::make_random(stream, 0, 1, 2)).empty());
    CHECK(must(cu::make_sorted_random(stream, 0, 1, 2)).empty());
    CHECK(must(cu::make_tabulated(stream, 0, [](std::size_t i) { return i; })).empty());
    CHECK(cu::gather(stream, empty, empty, empty));
    CHECK(must(cu::download(stream, must(cu::upload(stream, Ints())))).empty());
    CHECK(ferrocu_sim()->calls(nullptr) == calls);
}

TEST_CASE("on an old driver, generators name the one that they need") {
    if (CUDA_VERSION < 13000) {
        SKIP("every driver runs this toolkit's kernels");
    }
    ON_MACHINE("FERROCU_SIM_DRIVER=12.0")
    const auto stream = new_stream();
    CHECK(fails(cu::make_series<int>(stream, 4), ErrorKind::unsupported, "13."));
    CHECK(fails(cu::make_sorted_random(stream, 4, 0, 9), ErrorKind::unsupported, "13."));
    CHECK(contents(must(cu::make_filled(stream, 2, 0.1))) == std::vector{0.1, 0.1});
}
