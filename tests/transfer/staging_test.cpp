// The staging engine moves the right bytes, and no others.
#include <sys/mman.h>

#include <random>

#include "engine.hpp"

using namespace test;

namespace {

constexpr std::size_t guard = 256;
constexpr Byte guard_value = 0xEE;

/// Whether the memory is guard bytes but for `expected` at `offset`.
bool is_guarded(std::span<const Byte> memory, std::size_t offset, std::span<const Byte> expected) {
    return all_are(memory.first(offset), guard_value) &&
           same(memory.subspan(offset, expected.size()), expected) &&
           all_are(memory.subspan(offset + expected.size()), guard_value);
}

/// Checks each direction by itself, against copies of pinned memory, which are never staged.
class Course {
public:
    explicit Course(std::size_t longest)
        : device_(must(cu::DeviceBuffer<Byte>::allocate(stream_, longest + 3 * guard))),
          witness_(must(cu::PinnedBuffer<Byte>::allocate(context(), device_.size()))),
          host_(device_.size()) {}

    void check(std::size_t size, std::mt19937_64& random) {
        const auto sent = sample(size, random() % mib);
        const std::size_t on_device = guard + random() % guard;
        const std::size_t on_host = guard + random() % guard;
        const bool blocks = random() % 4 == 0;
        INFO(size, " bytes at ", on_device, " and ", on_host, ", blocking: ", blocks);
        const auto copy = [&](auto from, auto to) {
            must(blocks ? cu::copy(from, to) : cu::copy(stream_, from, to));
        };
        const auto device = must(device_.slice(0, size + 3 * guard));
        const auto witness = must(witness_.slice(0, device.size()));
        const auto host = std::span(host_).first(device.size());

        must(cu::fill(stream_, device, guard_value));
        copy(sent, must(device.slice(on_device, size)));
        must(cu::copy(device, witness));
        CHECK(is_guarded(witness, on_device, sent));

        std::memset(host.data(), guard_value, host.size());
        copy(must(device.slice(on_device, size)), host.subspan(on_host, size));
        CHECK(is_guarded(host, on_host, sent));
    }

private:
    cu::Stream stream_ = new_stream();
    cu::DeviceBuffer<Byte> device_;
    cu::PinnedBuffer<Byte> witness_;
    Bytes host_;
};

/// As likely to be in one octave as in another.
std::size_t any_size(std::mt19937_64& random, unsigned octaves) {
    const std::size_t base = std::size_t{1} << random() % octaves;
    return base + random() % base;
}

} // namespace

TEST_CASE("every line copier copies any size at any alignment") {
    const auto copiers = cu::detail::line_copiers();
    CHECK(std::string(copiers.back().name) == "portable");
    std::mt19937_64 random(1);
    for (const auto& copier : copiers) {
        for (const auto stores : {cu::detail::Stores::streaming, cu::detail::Stores::cached,
                                  cu::detail::Stores::shared}) {
            for (std::size_t offset = guard; offset < guard + 192; ++offset) {
                const auto from = sample(any_size(random, 17) + offset % 2 * 4095, random() % 64);
                INFO(std::string(copier.name), ": ", from.size(), " bytes at ", offset);
                Bytes to(from.size() + 2 * offset);
                std::memset(to.data(), guard_value, to.size());
                cu::detail::copy_host(std::as_bytes(from).data(),
                                      reinterpret_cast<std::byte*>(&to[offset]), from.size(),
                                      stores, copier);
                CHECK(is_guarded(to, offset, from));
            }
        }
    }
}

TEST_CASE("random sizes and alignments arrive whole, with any number of threads") {
    Course course(8 * mib);
    for (const unsigned threads : {0, 1, 2, 64}) {
        INFO("threads: ", threads);
        const StagingLimit limit(threads);
        std::mt19937_64 random(threads);
        for (int i = 0; i < 60; ++i) {
            course.check(any_size(random, 23), random);
        }
    }
}

TEST_CASE("sizes on either side of each threshold arrive whole") {
    Course course(8 * mib + 1);
    std::mt19937_64 random(2);
    for (std::size_t size = 4 * kib; size <= 8 * mib; size *= 2) {
        for (const std::size_t near : {size - 1, size, size + 1}) {
            course.check(near, random);
        }
    }
}

TEST_CASE("transfers that are longer than the ring arrive whole") {
    Course course(longest_trip);
    std::mt19937_64 random(3);
    for (const std::size_t size : {large_ring, large_ring + 1, longest_trip}) {
        course.check(size, random);
    }
}

TEST_CASE("uploads in a row share a ring without overwriting one another") {
    const auto stream = new_stream();
    auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, longest_trip));
    std::mt19937_64 random(4);
    Bytes source(8 * mib);
    for (std::size_t done = 0; done < longest_trip;) {
        const std::size_t size = std::min(longest_trip - done, 65 * kib + any_size(random, 22));
        std::memcpy(source.data(), sample(size, done).data(), size);
        must(cu::copy(stream, std::span(source).first(size), must(device.slice(done, size))));
        done += size;
    }
    CHECK(same(contents(device), sample(longest_trip)));
}

TEST_CASE("nothing is read or written past the ends of a mapping") {
    const std::size_t size = 3 * mib;
    const std::size_t page = cu::detail::host_page_size();
    void* mapping = mmap(nullptr, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(mapping != MAP_FAILED);
    const std::span host(static_cast<Byte*>(mapping) + page, size);
    REQUIRE(mprotect(host.data(), size, PROT_READ | PROT_WRITE) == 0);
    auto device = must(cu::DeviceBuffer<Byte>::allocate(context(), size));
    must(cu::copy(sample(size), device));
    must(cu::copy(device, host));
    REQUIRE(mprotect(host.data(), size, PROT_READ) == 0);
    must(cu::copy(host.subspan(1), must(device.slice(0, size - 1))));
    CHECK(same(contents(must(device.slice(0, size - 1))), sample(size - 1, 1)));
    munmap(mapping, size + 2 * page);
}

TEST_CASE("many threads copy at once, on their own streams and on a shared one") {
    const auto shared = new_stream();
    std::atomic<int> wrong = 0;
    std::vector<std::jthread> threads;
    threads.reserve(12);
    for (unsigned seed = 0; seed < 12; ++seed) {
        threads.emplace_back([&wrong, seed, stream = seed % 2 == 0 ? shared : new_stream()] {
            std::mt19937_64 random(seed);
            for (int i = 0; i < 8; ++i) {
                const std::size_t size = 400 * kib + any_size(random, 22);
                wrong += round_trip(stream, size, random() % mib) ? 0 : 1;
            }
        });
    }
    threads.clear();
    CHECK(wrong == 0);
    CHECK(workers_fall_asleep());
}

TEST_CASE("device memory after a row of pageable copies is still refused as a host range") {
    const auto stream = new_stream();
    for (const std::size_t size : {std::size_t{4}, 100 * kib, 3 * mib}) {
        auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, size));
        auto other = must(cu::DeviceBuffer<Byte>::allocate(stream, size));
        const std::span wrong(other.as_ptr(), size);
        REQUIRE(round_trip(stream, 100 * kib));
        CHECK(fails(cu::copy(stream, device, wrong), cu::ErrorKind::invalid_argument, "is device"));
        CHECK(fails(cu::copy(stream, wrong, device), cu::ErrorKind::invalid_argument, "is device"));
    }
}
