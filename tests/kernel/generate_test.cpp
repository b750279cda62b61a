#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <utility>

#include "launching.hpp"

#include <ferrocu/builtin.hpp>
#include <ferrocu/stream.detail.hpp>
#include <ferrocu/tracking.hpp>

using namespace test;

namespace {

using Bytes = std::vector<std::uint8_t>;
using cu::detail::number;
using cu::detail::Operation;
using cu::detail::Region;
using cu::detail::region_of;
using Work = std::function<cu::Result<>(Operation&, const Region&)>;

cu::Result<> queue(const cu::Stream& stream, const Region& to, const Work& work) {
    return cu::detail::submit(cu::detail::target_of(stream), {&to, 1},
                              [&](Operation& operation) { return work(operation, to); });
}

/// What `work` leaves in `count` elements that start at this offset, and that had been 0xee bytes.
/// The bytes on both sides must stay so.
template <class T = std::uint8_t>
cu::Result<std::vector<T>> written(std::size_t count, std::size_t offset, const Work& work) {
    static const auto stream = new_stream();
    constexpr std::size_t guard = 64;
    const std::size_t start = guard + offset;
    const std::size_t size = count * sizeof(T);
    auto buffer = on_gpu(stream, Bytes(start + size + guard, 0xee));
    FERROCU_TRY(queue(stream, region_of(buffer).part(start, size), work));
    Bytes bytes = contents(buffer);
    std::vector<T> values(count);
    std::copy_n(bytes.data() + start, size, reinterpret_cast<std::uint8_t*>(values.data()));
    std::memset(bytes.data() + start, 0xee, size);
    CHECK(bytes == Bytes(bytes.size(), 0xee));
    return values;
}

Work fill_with(const Bytes& value) {
    return [=](Operation& operation, const Region& to) {
        return cu::detail::launch_fill(operation, to, std::as_bytes(std::span(value)));
    };
}

template <class T>
Work series_from(T start, T step) {
    return [=](Operation& operation, const Region& to) {
        return cu::detail::launch_series(operation, to, number(start), number(step));
    };
}

template <class T>
Work random_in(T low, T high, std::uint64_t seed = 0) {
    return [=](Operation& operation, const Region& to) {
        return cu::detail::launch_random(operation, to, number(low), number(high), seed);
    };
}

template <class T>
std::vector<T> drawn(std::size_t count, T low, T high, std::uint64_t seed = 0) {
    return must(written<T>(count, 0, random_in(low, high, seed)));
}

Bytes repeated(const Bytes& value, std::size_t count) {
    Bytes all(value.size() * count);
    for (std::size_t i = 0; i < count; ++i) {
        std::memcpy(&all[i * value.size()], value.data(), value.size());
    }
    return all;
}

/// One gather or scatter of a random shape, against a loop on the host.
template <class Index>
void check_reorder(std::mt19937_64& random, bool is_scatter) {
    const std::size_t size = std::array{1, 2, 3, 4, 8, 12, 16, 48, 131}[random() % 9];
    const std::size_t alignment = random() % 2 == 0 ? 16 : 1;
    const std::size_t limit = random() % 100;
    // Each is there once, and some are beyond the limit or negative.
    std::vector<Index> indices(128);
    std::iota(indices.begin(), indices.end(), static_cast<Index>(-8));
    std::ranges::shuffle(indices, random);
    indices.resize(random() % 128);

    const std::size_t skipped = random() % 16 * alignment;
    const Bytes source = noise(skipped + (is_scatter ? indices.size() : limit) * size, random());
    Bytes expected((is_scatter ? limit : indices.size()) * size, is_scatter ? 0xee : 0);
    for (std::size_t i = 0; i < indices.size(); ++i) {
        if (std::cmp_greater_equal(indices[i], 0) && std::cmp_less(indices[i], limit)) {
            const auto index = static_cast<std::make_unsigned_t<Index>>(indices[i]);
            std::memcpy(&expected[(is_scatter ? index : i) * size],
                        &source[skipped + (is_scatter ? i : index) * size], size);
        }
    }
    const auto stream = new_stream();
    const auto from = on_gpu(stream, source);
    const auto where = on_gpu(stream, indices);
    const auto work = [&](Operation& operation, const Region& to) {
        return cu::detail::launch_reorder(
            operation, region_of(from).part(skipped, source.size() - skipped), region_of(where), to,
            size, cu::detail::number_type<Index>, is_scatter, {});
    };
    CAPTURE(size);
    CHECK(must(written(expected.size(), random() % 16 * alignment, work)) == expected);
}

} // namespace

TEST_CASE("fill repeats a value of any size at any alignment") {
    NEEDS_DRIVER(CUDA_VERSION);
    std::mt19937_64 random(1);
    for (const std::size_t size :
         {1, 2, 3, 4, 7, 8, 12, 16, 24, 63, 65, 256, 1000, 1024, 1040, 4099}) {
        const Bytes value = noise(size, size);
        for (const std::size_t count :
             {std::size_t{0}, std::size_t{1}, 2 + random() % 40, 17 + 200'000 / size}) {
            const std::size_t offset = random() % 16;
            CAPTURE(size);
            CAPTURE(count);
            CAPTURE(offset);
            CHECK(must(written(size * count, offset, fill_with(value))) == repeated(value, count));
        }
    }
}

TEST_CASE_TEMPLATE("a series of integers wraps", T, std::int8_t, std::uint16_t, int, std::int64_t) {
    NEEDS_DRIVER(CUDA_VERSION);
    const T start = std::numeric_limits<T>::max() - 100;
    for (const int step : {7, -3}) {
        for (const std::size_t count : {0, 1, 5, 40'001}) {
            std::vector<T> expected(count);
            for (std::size_t i = 0; i < count; ++i) {
                expected[i] = static_cast<T>(start + i * static_cast<std::size_t>(step));
            }
            CHECK(must(written<T>(count, count % 4 * 3 * sizeof(T),
                                  series_from(start, static_cast<T>(step)))) == expected);
        }
    }
}

TEST_CASE_TEMPLATE("a series of reals gathers no error", T, float, double) {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto step = static_cast<T>(0.1);
    std::vector<T> expected(50'001);
    for (std::size_t i = 0; i < expected.size(); ++i) {
        expected[i] = static_cast<T>(std::fma(static_cast<double>(i), double{step}, -2.5));
    }
    CHECK(must(written<T>(expected.size(), sizeof(T), series_from<T>(-2.5, step))) == expected);
    CHECK(fails(written<T>(1, 2, series_from<T>(0, 1)), Kind::invalid_argument, "not aligned"));
}

TEST_CASE("random numbers are SplitMix64's, whatever runs them") {
    NEEDS_DRIVER(CUDA_VERSION);
    // The generator's first outputs from a state of 0, and what they are as fractions of 2^64.
    CHECK(drawn<std::uint64_t>(3, 0, UINT64_MAX) ==
          std::vector<std::uint64_t>{0xe220a8397b1dcdaf, 0x6e789e6aa1b965f4, 0x06c45d188009454f});
    CHECK(drawn(2, 0.0, 1.0) == std::vector{0x1.c4415072f63b9p-1, 0x1.b9e279aa86e58p-2});
    CHECK(drawn(2, 0.0F, 1.0F) == std::vector{0x1.c4415p-1F, 0x1.b9e27ap-2F});
    CHECK(drawn(3, -500, 499) == std::vector{383, -69, -474});
}

TEST_CASE_TEMPLATE("random numbers are uniform, and depend only on the seed and the index", T,
                   std::int8_t, short, int, std::int64_t, float, double) {
    NEEDS_DRIVER(CUDA_VERSION);
    constexpr std::size_t count = 20'000;
    const T high = std::is_integral_v<T> ? 4 : 5;
    const auto values = drawn<T>(count, -5, high, 42);
    std::array<int, 10> bins{};
    for (const T value : values) {
        ++bins.at(static_cast<std::size_t>(std::floor(value) + 5));
    }
    // Five standard deviations.
    CHECK(std::ranges::min(bins) > 1788);
    CHECK(std::ranges::max(bins) < 2212);
    const std::vector<T> first(values.begin(), values.begin() + 100);
    CHECK(must(written<T>(100, sizeof(T), random_in<T>(-5, high, 42))) == first);
    CHECK(drawn<T>(100, -5, high, 43) != first);
    CHECK(drawn<T>(3, 7, 7) == std::vector<T>(3, 7));
    CHECK(fails(written<T>(1, 0, random_in<T>(1, -1)), Kind::invalid_argument, "above the upper"));
}

TEST_CASE("random numbers are right at the ends of their types") {
    NEEDS_DRIVER(CUDA_VERSION);
    // With no second draws, half of these would be multiples of 3.
    const auto wide = drawn<std::uint64_t>(9000, 0, (std::uint64_t{3} << 62U) - 1);
    CHECK(std::abs(std::ranges::count_if(wide, [](auto value) { return value % 3 == 0; }) - 3000) <
          225);

    const double most = std::numeric_limits<double>::max();
    const auto huge = drawn(1000, -most, most);
    CHECK(std::ranges::min(huge) < -most / 2);
    CHECK(std::ranges::max(huge) > most / 2);
    CHECK(std::ranges::max(huge) < most);
    CHECK(drawn(100, 1.0F, std::nextafter(1.0F, 2.0F)) == Floats(100, 1.0F));
    for (const double bound : {INFINITY, NAN}) {
        CHECK(
            fails(written<double>(1, 0, random_in(0.0, bound)), Kind::invalid_argument, "finite"));
    }
}

TEST_CASE_TEMPLATE("gather and scatter match a host loop, also for indices out of range", Index,
                   std::int8_t, std::uint16_t, int, std::uint64_t) {
    NEEDS_DRIVER(CUDA_VERSION);
    std::mt19937_64 random(sizeof(Index));
    for (int round = 0; round < 60; ++round) {
        CAPTURE(round);
        check_reorder<Index>(random, round % 2 == 0);
    }
}

TEST_CASE("gather refuses lengths that differ, and a destination that overlaps an input") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto stream = new_stream();
    const auto buffer = on_gpu(stream, std::vector<int>(30));
    const auto gather = [&](std::size_t from, std::size_t indices, std::size_t index_count) {
        const Region all = region_of(buffer);
        return queue(stream, all.part(0, 40), [&](Operation& operation, const Region& to) {
            return cu::detail::launch_reorder(operation, all.part(from, 40),
                                              all.part(indices, 4 * index_count), to, 4,
                                              cu::detail::number_type<int>, false, {});
        });
    };
    must(gather(40, 80, 10));
    CHECK(fails(gather(40, 80, 9), Kind::invalid_argument, "9 indices for 10"));
    CHECK(fails(gather(36, 80, 10), Kind::invalid_argument, "overlaps the source"));
    CHECK(fails(gather(80, 36, 10), Kind::invalid_argument, "overlaps the indices"));
}

TEST_CASE("built-in kernels reach beyond 2^32 elements") {
    GPU_ONLY();
    const auto stream = new_stream();
    constexpr std::size_t count = 4 * gib + 5;
    auto data = must(cu::DeviceBuffer<std::uint8_t>::allocate(context(), count));
    const auto last = [&] { return contents(must(data.slice(count - 3))); };
    must(queue(stream, region_of(data), fill_with({1, 2, 3})));
    CHECK(last() == Bytes{1, 2, 3});
    must(queue(stream, region_of(data), random_in<std::uint8_t>(0, 255)));
    CHECK(last() != contents(must(data.slice(2, 3))));
    must(queue(stream, region_of(data), series_from<std::uint8_t>(10, 1)));
    CHECK(last() == Bytes{12, 13, 14});

    must(cu::fill(must(data.slice(count - 1)), 99));
    const auto indices = on_gpu(stream, std::vector{count - 1, count});
    const auto gather = [&](Operation& operation, const Region& to) {
        return cu::detail::launch_reorder(operation, region_of(data), region_of(indices), to, 1,
                                          cu::detail::number_type<std::size_t>, false, {});
    };
    CHECK(must(written(2, 0, gather)) == Bytes{99, 0});
}

TEST_CASE("the first use of a built-in can be in a capture; it then serves every kind of context") {
    NEEDS_DRIVER(CUDA_VERSION);
    IN_NEW_PROCESS();
    const auto fills = [](const cu::Context& where, bool is_captured) {
        const auto stream = must(cu::Stream::create(where));
        auto data = on_gpu(stream, Bytes(3000));
        const auto capture = is_captured ? std::make_unique<OutsideCapture>(stream) : nullptr;
        must(queue(stream, region_of(data), fill_with({1, 2, 3})));
        if (capture) {
            capture->end_and_run();
        }
        return contents(data) == repeated({1, 2, 3}, 1000);
    };
    CUcontext foreign = foreign_context();
    CHECK(fills(must(cu::Context::borrow(foreign)), true));
    must(api().ctx_destroy(foreign));
    CHECK(fills(context(), true));
    CHECK(fills(must(cu::Context::partition(gpu(), 16)), false));
}

TEST_CASE("threads that race for the first built-in load each image once") {
    NEEDS_DRIVER(CUDA_VERSION);
    ON_MACHINE();
    const auto generate = [](const Work& work) {
        const auto stream = new_stream();
        auto data = on_gpu(stream, Bytes(2));
        must(queue(stream, region_of(data), work));
        CHECK(contents(data) == Bytes{5, 5});
    };
    CHECK(calls_in("cuLibraryLoadData", [&] {
              const std::jthread first(generate, fill_with({5}));
              const std::jthread second(generate, fill_with({5}));
              generate(series_from<std::uint8_t>(5, 0));
          }) == 2);
}

TEST_CASE("on a driver older than the toolkit, a generator names the driver that it needs") {
    ON_MACHINE("FERROCU_SIM_DRIVER=12.0");
    if (CUDA_VERSION < 13000) {
        SKIP("needs a toolkit of a later major version than the oldest driver");
    }
    CHECK(
        fails(written<int>(1, 0, series_from(0, 1)), Kind::unsupported,
              "need a driver for CUDA " + cu::detail::format_version(CUDA_VERSION / 1000 * 1000)));
}

TEST_CASE("on a GPU that the toolkit has dropped, a generator names the GPU that it needs") {
    NEEDS_DRIVER(CUDA_VERSION);
    ON_MACHINE("FERROCU_SIM_GPUS=v100,t4");
    if (CUDA_VERSION < 13000) {
        SKIP("needs CUDA 13");
    }
    CHECK(fails(written<int>(1, 0, series_from(0, 1)), Kind::unsupported, "compute 7.5 or later"));
}
