// A host range that is really device memory, which the host must never touch.
#include "probes.hpp"

using namespace test;

namespace {

struct Disguised {
    cu::Stream stream = new_stream();
    cu::DeviceBuffer<char> real = must(cu::DeviceBuffer<char>::allocate(stream, 8 * mib));
    cu::DeviceBuffer<char> device = must(cu::DeviceBuffer<char>::allocate(stream, 8 * mib));
    cu::PinnedBuffer<char> pinned = must(cu::PinnedBuffer<char>::allocate(context(), 8 * mib));
    std::span<char> range{real.as_ptr(), real.size()};

    /// Each route, blocking and not, and after pageable copies have taught the thread to expect
    /// more.
    template <class Copy>
    void refuses(const Copy& copy) {
        for (const bool is_primed : {false, true}) {
            for (int i = 0; is_primed && i < 3; ++i) {
                must(cu::copy(stream, std::vector<char>(100 * kib),
                              must(device.slice(0, 100 * kib))));
            }
            CHECK(fails(copy(stream), Kind::invalid_argument, "the host range is device memory"));
            CHECK(fails(copy(), Kind::invalid_argument, "the host range is device memory"));
        }
    }

    template <class Other>
    void refuses_all_with(Other& other) {
        for (const std::size_t size : {std::size_t{4}, 256 * kib, 8 * mib}) {
            const auto part = must(other.slice(0, size));
            refuses([&](const auto&... on) { return cu::copy(on..., range.first(size), part); });
            refuses([&](const auto&... on) { return cu::copy(on..., part, range.first(size)); });
        }
        for (const std::size_t side : {8, 2048}) {
            const cu::Placement grid{{side, side}};
            const cu::Dim3 half(side / 2, side);
            refuses([&](const auto&... on) {
                return cu::copy_box(on..., range, grid, other, grid, half);
            });
            refuses([&](const auto&... on) {
                return cu::copy_box(on..., other, grid, range, grid, half);
            });
        }
        // The bad piece is the last, after ordinary ones.
        std::vector<char> ordinary(4 * kib);
        for (const std::size_t count : {1, 3, 4, 64}) {
            cu::Batch up;
            cu::Batch down;
            for (std::size_t i = 0; i < count; ++i) {
                const auto host = (i + 1 == count ? range : ordinary).subspan(i * 64, 64);
                must(up.add(std::span(host), must(other.slice(i * 64, 64))));
                must(down.add(must(other.slice(i * 64, 64)), std::span(host)));
            }
            refuses([&](const auto&... on) { return cu::copy(on..., up); });
            refuses([&](const auto&... on) { return cu::copy(on..., down); });
        }
    }
};

} // namespace

TEST_CASE_FIXTURE(Disguised, "a host range in device memory is refused on every route") {
    refuses_all_with(device);
    refuses_all_with(pinned);
    CHECK(stream.synchronize().has_value());
}
