// The record of which bytes were used, against one point for each byte.
#include <random>

#include "probes.hpp"

#include <ferrocu/tracking.hpp>

using namespace test;
using cu::detail::Point;
using cu::detail::RangeMap;

TEST_CASE("a range map is exact while it is small, never forgets a use, and stays small") {
    for (const std::size_t bytes : {100, 20'000}) {
        std::mt19937_64 random(bytes);
        RangeMap map;
        std::vector<Point> model(bytes);
        bool is_right = true;
        std::size_t most = 0;
        for (Point point = 1; point < 3000; ++point) {
            const std::size_t begin = random() % (bytes - 8);
            const std::size_t end = begin + 1 + random() % 8;
            // Several uses share a point.
            map.add({begin, end, point / 3 + 1}, 0);
            std::ranges::fill(std::span(model).subspan(begin, end - begin), point / 3 + 1);
            const std::size_t asked = random() % bytes;
            const Point found = map.latest(asked, asked + 1);
            is_right &= bytes == 100 ? found == model[asked] : found >= model[asked];
            most = std::max(most, map.ranges().size());
        }
        CHECK(is_right);
        CHECK(most <= 128);
    }
}

TEST_CASE("a use's point never moves backwards, in whatever order threads bring them") {
    cu::detail::Footprint footprint;
    const cu::detail::Region region{4096, 16};
    footprint.add(region, 7);
    footprint.add(region.part(0, 8), 5);
    footprint.add(region, 6);
    CHECK(footprint.latest() == 7);
    CHECK(footprint.conflict(region.part(0, 1)) == 7);
}

TEST_CASE("a buffer forgets the streams that have finished with it") {
    std::vector<cu::Stream> streams(100, new_stream());
    std::ranges::generate(streams, new_stream);
    auto data = must(cu::DeviceBuffer<char>::allocate(streams[0], 2 * streams.size()));
    for (std::size_t i = 0; i < streams.size(); ++i) {
        must(cu::fill(streams[i], must(data.slice(2 * i, 1)), 'x'));
    }
    must(context().synchronize());
    must(cu::fill(new_stream(), data, 'y'));
    CHECK(cu::detail::region_of(data).block->uses.size() == 1);
    must(context().synchronize());
}
