// Uploading and downloading whole arrays.
#include <algorithm>
#include <array>
#include <cstring>
#include <memory_resource>

#include "gpu.hpp"

using namespace test;
using cu::ErrorKind;

namespace {

static_assert(cu::HostRange<cu::HostArray<int>> && !cu::detail::Writable<const cu::HostArray<int>>);
static_assert(std::ranges::contiguous_range<cu::HostArray<int>>);
static_assert(!std::is_copy_constructible_v<cu::HostArray<int>>);

/// More than any host has. Nothing is there, so a download must fail before it starts.
cu::DeviceSpan<char> enormous() {
    return must(cu::DeviceSpan<char>::untracked(reinterpret_cast<char*>(4096), gib * gib / 2));
}

} // namespace

TEST_CASE("arrays of any size go up and come back") {
    const auto stream = new_stream();
    const auto all = noise(9 * mib + 1);
    for (const std::size_t size :
         {std::size_t{0}, std::size_t{1}, 4 * mib - 1, 4 * mib, all.size()}) {
        const auto device = must(cu::upload(stream, std::span(all).first(size)));
        const auto back = must(cu::download(stream, device));
        CHECK(device.size() == size);
        CHECK(std::equal(back.begin(), back.end(), all.data(), all.data() + size));
    }
}

TEST_CASE("upload and download take every kind of memory") {
    const auto stream = new_stream();
    auto pinned = must(cu::PinnedBuffer<float>::allocate(context(), 3));
    auto managed = must(cu::ManagedBuffer<float>::allocate(context(), 3));
    must(cu::fill(stream, pinned, 1.5F));
    must(cu::fill(stream, managed, 2.5F));
    CHECK(must(cu::download(stream, pinned))[2] == 1.5F);
    CHECK(must(cu::download(stream, managed))[2] == 2.5F);
    const auto device = must(cu::upload(stream, pinned));
    const auto twin = must(cu::upload(stream, device));
    CHECK(twin.native() != device.native());
    const auto array = must(cu::download(stream, must(twin.slice(1))));
    CHECK(contents(must(cu::upload(stream, array))) == std::vector{1.5F, 1.5F});
}

TEST_CASE("a host array is aligned, and empty once moved from") {
    struct alignas(256) Wide {
        int value;
    };
    for (const std::size_t count : {1, 3, 20'000}) {
        auto array = must(cu::HostArray<Wide>::allocate(count));
        CHECK(reinterpret_cast<std::uintptr_t>(array.data()) % 256 == 0);
        array[count - 1].value = 7;
        auto taker = must(cu::HostArray<Wide>::allocate(30'000));
        taker = std::move(array);
        CHECK(taker.size_bytes() == count * 256);
        CHECK(taker[count - 1].value == 7);
        CHECK(array.empty()); // NOLINT(bugprone-use-after-move)
        CHECK(array.data() == nullptr);
    }
}

TEST_CASE("a download resizes the user's container") {
    const auto stream = new_stream();
    const auto device = must(cu::upload(stream, std::string_view("ferrous")));
    for (std::string text : {"", "exactly", "much longer than that"}) {
        must(cu::download(stream, device, text));
        CHECK(text == "ferrous");
    }
    std::vector<char> letters(3);
    must(cu::download(stream, must(device.slice(7)), letters));
    CHECK(letters.empty());
}

TEST_CASE("having no host memory is an error value") {
    const auto stream = new_stream();
    CHECK(fails(cu::download(stream, enormous()), ErrorKind::out_of_memory, "on the host"));
    CHECK(fails(cu::HostArray<int>::allocate(SIZE_MAX / 2), ErrorKind::invalid_argument));

    std::array<std::byte, 64> room{};
    std::pmr::monotonic_buffer_resource scarce(room.data(), room.size(),
                                               std::pmr::null_memory_resource());
    std::pmr::vector<char> values({'a', 'b'}, &scarce);
    const auto device = must(cu::DeviceBuffer<char>::allocate(stream, kib));
    CHECK(fails(cu::download(stream, device, values), ErrorKind::out_of_memory, "download 1 KiB"));
    CHECK(std::string(values.begin(), values.end()) == "ab");
}

TEST_CASE("a failed download leaves the container's size") {
    const auto stream = new_stream();
    std::vector<int> values{1, 2};
    const auto stale = must(cu::DeviceBuffer<int>::allocate(stream, 1)).span();
    CHECK(fails(cu::download(stream, stale), ErrorKind::expired));
    CHECK(fails(cu::download(stream, stale, values), ErrorKind::expired));
    const auto device = must(cu::DeviceBuffer<int>::allocate(context(), 1));
    const auto too_long = must(cu::DeviceSpan<const int>::untracked(device.as_ptr(), 4 * mib));
    CHECK(fails(cu::download(stream, too_long, values), ErrorKind::invalid_argument));
    CHECK(values == std::vector{1, 2});
}
