#include <array>

#include "trips.hpp"

using namespace test;

namespace {

/// Fills at each misalignment, and compares the whole buffer with what a loop gives.
template <std::size_t Size>
void check_fill(const cu::Stream& stream, const std::array<Byte, Size>& value) {
    constexpr std::size_t room = 5000 * Size + 64;
    auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, room));
    for (const std::size_t offset : {16, 17, 18, 20, 24}) {
        for (const std::size_t count : {1, 2, 7, 4999}) {
            INFO(count, " elements of ", Size, " bytes at ", offset);
            Bytes expected(room);
            must(cu::copy(stream, expected, device));
            for (std::size_t i = 0; i < count; ++i) {
                std::memcpy(&expected[offset + i * Size], value.data(), Size);
            }
            const auto bytes = must(device.slice(offset, count * Size));
            must(cu::fill(stream, must(bytes.template cast<std::array<Byte, Size>>()), value));
            CHECK(same(contents(device), expected));
        }
    }
}

template <std::size_t... Sizes>
void check_sizes(const cu::Stream& stream) {
    const auto check = [&](auto value) {
        // A value that repeats itself may take a narrower route.
        for (const std::size_t period : {std::size_t{1}, std::size_t{2}, value.size()}) {
            for (std::size_t i = 0; i < value.size(); ++i) {
                value[i] = static_cast<Byte>(1 + i % period);
            }
            check_fill(stream, value);
        }
    };
    (check(std::array<Byte, Sizes>{}), ...);
}

template <cu::MemoryKind Where>
void check_kind() {
    const auto stream = new_stream();
    auto memory = must(cu::Buffer<double, Where>::allocate(context(), 1001));
    must(cu::fill(stream, memory, 0.1));
    CHECK(contents(memory) == std::vector(1001, 0.1));
    must(cu::fill(memory, 0));
    CHECK(contents(memory) == std::vector(1001, 0.0));
}

} // namespace

TEST_CASE("fill takes a value of any size at any alignment") {
    check_sizes<1, 2, 3, 4, 8, 12, 16, 100>(new_stream());
}

TEST_CASE("fill works in every kind of memory") {
    check_kind<cu::MemoryKind::device>();
    check_kind<cu::MemoryKind::pinned>();
    check_kind<cu::MemoryKind::managed>();
}

TEST_CASE("a blocking fill is there for a non-blocking stream") {
    const auto stream = new_stream();
    const std::size_t size = ferrocu_sim() != nullptr ? 8 * mib : 2 * gib;
    auto device = must(cu::DeviceBuffer<Byte>::allocate(context(), size));
    auto last = must(cu::PinnedBuffer<Byte>::allocate(context(), kib));
    for (const Byte value : {1, 2, 3}) {
        must(cu::fill(device, value));
        // Untracked, so that nothing but the fill's own wait orders the two.
        must(cu::copy(stream,
                      must(cu::DeviceSpan<Byte>::untracked(device.as_ptr() + size - kib, kib)),
                      last));
        must(stream.synchronize());
        CHECK(all_are(last, value));
    }
}

TEST_CASE("filling an expired span is an error") {
    const auto stream = new_stream();
    const auto stale = must(cu::DeviceBuffer<int>::allocate(stream, 256)).span();
    CHECK(fails(cu::fill(stream, stale, 1), cu::ErrorKind::expired, "fill 1 KiB of device memory"));
    CHECK(fails(cu::fill(stale, 1), cu::ErrorKind::expired));
}
