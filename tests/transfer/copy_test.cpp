// What `copy` does, whichever route it takes.
#include <array>
#include <list>
#include <string>

#include "engine.hpp"

using namespace test;
using cu::ErrorKind;

namespace {

template <class From, class To>
concept CanCopy =
    requires(const cu::Stream& stream, From from, To to) { cu::copy(stream, from, to); };

static_assert(CanCopy<const std::vector<int>&, cu::DeviceBuffer<int>&>);
static_assert(!CanCopy<std::vector<float>&, cu::DeviceBuffer<int>&>);
static_assert(!CanCopy<std::vector<int>&, const cu::DeviceBuffer<int>&>);
static_assert(!CanCopy<std::vector<int>&, cu::DeviceSpan<const int>>);
static_assert(!CanCopy<cu::DeviceSpan<int>, std::span<const int>>);
static_assert(!CanCopy<std::list<int>&, cu::DeviceSpan<int>>);
static_assert(!CanCopy<std::vector<int>&, std::vector<int>&>);

/// Memory of every kind.
struct Kinds {
    explicit Kinds(std::size_t size)
        : plain(size), own(size), registered(must(cu::Registration<Byte>::create(context(), own))),
          device(must(cu::DeviceBuffer<Byte>::allocate(context(), size))),
          pinned(must(cu::PinnedBuffer<Byte>::allocate(context(), size))),
          managed(must(cu::ManagedBuffer<Byte>::allocate(context(), size))) {}

    template <class Use>
    void for_each(const Use& use) {
        use(plain, "plain");
        use(registered, "registered");
        use(device, "device");
        use(pinned, "pinned");
        use(managed, "managed");
    }

    Bytes plain;
    Bytes own;
    cu::Registration<Byte> registered;
    cu::DeviceBuffer<Byte> device;
    cu::PinnedBuffer<Byte> pinned;
    cu::ManagedBuffer<Byte> managed;
};

template <class M>
void put(std::span<const Byte> bytes, M& memory) {
    if constexpr (cu::GpuMemory<M>) {
        must(cu::copy(bytes, memory));
    } else {
        memory.assign(bytes.begin(), bytes.end());
    }
}

template <class M>
bool holds(const M& memory, std::span<const Byte> bytes) {
    if constexpr (cu::GpuMemory<M>) {
        return same(contents(memory), bytes);
    } else {
        return same(memory, bytes);
    }
}

void check_every_direction(std::size_t size) {
    const auto stream = new_stream();
    Kinds sources(size);
    Kinds targets(size);
    std::size_t turn = 0;
    sources.for_each([&]<class From>(From& from, const std::string& from_name) {
        targets.for_each([&]<class To>(To& to, const std::string& to_name) {
            if constexpr (cu::detail::Copyable<From, To>) {
                INFO(size, " bytes from ", from_name, " to ", to_name);
                put(sample(size, ++turn), from);
                must(cu::copy(stream, from, to));
                must(stream.synchronize());
                CHECK(holds(to, sample(size, turn)));

                put(sample(size, ++turn), from);
                must(cu::copy(from, to));
                CHECK(holds(to, sample(size, turn)));
            }
        });
    });
}

} // namespace

TEST_CASE("copies go in every direction, blocking and in stream order") {
    for (const std::size_t size : {std::size_t{1}, 70 * kib + 1, mib + 3}) {
        check_every_direction(size);
    }
}

TEST_CASE("any contiguous range can be copied") {
    auto device = must(cu::DeviceBuffer<char>::allocate(context(), 3));
    const auto text = [&] { return std::string(contents(device).data(), 3); };
    const char array[] = {'a', 'b', 'c'};
    must(cu::copy(array, device));
    CHECK(text() == "abc");
    must(cu::copy(std::array{'d', 'e', 'f'}, device));
    CHECK(text() == "def");
    must(cu::copy(std::string_view("ghi"), device));
    std::string back(3, ' ');
    must(cu::copy(device, back));
    CHECK(back == "ghi");
    must(cu::copy(must(device.slice(2)), std::span(back).first(1)));
    CHECK(back == "ihi");
}

TEST_CASE("lengths count elements") {
    struct Particle {
        double mass;
        char tag;
    };
    auto device = must(cu::DeviceBuffer<Particle>::allocate(context(), 3));
    must(cu::copy(std::vector<Particle>{{1, 'a'}, {2, 'b'}, {3, 'c'}}, device));
    must(cu::copy(must(device.slice(2)), must(device.slice(0, 1))));
    CHECK(contents(device)[0].tag == 'c');
    CHECK(contents(device)[1].mass == 2);
    CHECK(fails(cu::copy(std::vector<Particle>(4), device), ErrorKind::invalid_argument,
                "the source has 4 elements and the destination has 3"));
}

TEST_CASE("a wrong copy is refused and writes nothing") {
    const auto stream = new_stream();
    auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, 100));
    must(cu::copy(sample(100), device));
    CHECK(fails(cu::copy(stream, Bytes(99), device), ErrorKind::invalid_argument, "99"));
    CHECK(fails(cu::copy(stream, must(device.slice(0, 60)), must(device.slice(40))),
                ErrorKind::invalid_argument, "overlap"));
    CHECK(fails(cu::copy(stream, std::span(device.as_ptr(), 50), must(device.slice(50))),
                ErrorKind::invalid_argument, "DeviceSpan::untracked"));
    const auto stale = must(cu::DeviceBuffer<Byte>::allocate(stream, 100)).span();
    CHECK(fails(cu::copy(stream, stale, device), ErrorKind::expired));
    CHECK(fails(cu::copy(device, stale), ErrorKind::expired));
    CHECK(holds(device, sample(100)));
}

TEST_CASE("a foreign range that is too short is refused before a byte moves") {
    const auto stream = new_stream();
    auto device = must(cu::DeviceBuffer<Byte>::allocate(context(), 4 * mib));
    must(cu::fill(device, 7));
    const auto too_long = must(cu::DeviceSpan<Byte>::untracked(device.as_ptr(), 64 * mib));
    CHECK(fails(cu::copy(stream, sample(64 * mib), too_long), ErrorKind::invalid_argument,
                "copy 64 MiB from host to device memory"));
    must(stream.synchronize());
    CHECK(all_are(contents(device), 7));
}

TEST_CASE("copying or filling no elements calls no driver function") {
    SIMULATOR_ONLY()
    const auto stream = new_stream();
    Kinds empty(0);
    const auto calls = ferrocu_sim()->calls(nullptr);
    empty.for_each([&]<class M>(M& memory, const std::string& /*name*/) {
        CHECK(cu::copy(stream, memory, empty.device));
        CHECK(cu::copy(empty.pinned, memory));
        if constexpr (cu::GpuMemory<M>) {
            CHECK(cu::fill(stream, memory, 1));
            CHECK(cu::fill(memory, 1));
        }
    });
    CHECK(ferrocu_sim()->calls(nullptr) == calls);
}

TEST_CASE("a pinned source that is dropped behind slow work still gives its bytes") {
    const auto stream = new_stream();
    auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, mib));
    auto source = must(cu::PinnedBuffer<Byte>::allocate(context(), mib));
    put(sample(mib), source);
    const Gate gate(stream);
    must(cu::copy(stream, source, device));
    source = {};
    auto next = must(cu::PinnedBuffer<Byte>::allocate(context(), mib));
    std::memset(next.data(), 0, mib);
    gate.open();
    CHECK(holds(device, sample(mib)));
}

TEST_CASE("a host range is finished with on return, even if it is pinned") {
    const auto stream = new_stream();
    auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, mib));
    auto pinned = must(cu::PinnedBuffer<Byte>::allocate(context(), mib));
    const std::span plain(pinned.data(), mib);
    put(sample(mib), pinned);
    must(cu::copy(stream, plain, device));
    std::memset(pinned.data(), 0, mib);
    must(cu::copy(stream, device, plain));
    CHECK(same(plain, sample(mib)));
}

TEST_CASE("a blocking copy comes after the queued work on either side") {
    const auto stream = new_stream();
    auto from = must(cu::DeviceBuffer<Byte>::allocate(context(), mib));
    auto to = must(cu::DeviceBuffer<Byte>::allocate(context(), mib));
    must(cu::fill(from, 1));
    const Gate gate(stream);
    must(cu::fill(stream, from, 2));
    must(cu::fill(stream, to, 3));
    const OpenSoon opener(gate);
    must(cu::copy(from, to));
    CHECK(all_are(contents(to), 2));
}

TEST_CASE("a range may be pinned in any part") {
    const auto stream = new_stream();
    for (const std::size_t part : {std::size_t{1000}, mib + 5}) {
        auto device = must(cu::DeviceBuffer<Byte>::allocate(stream, 4 * part));
        for (unsigned pinned_parts = 1; pinned_parts < 16; ++pinned_parts) {
            INFO("parts of ", part, " bytes, pinned by the mask ", pinned_parts);
            Bytes host(4 * part);
            std::vector<cu::Registration<Byte>> pins;
            for (unsigned i = 0; i < 4; ++i) {
                if ((pinned_parts >> i & 1U) != 0) {
                    pins.push_back(must(cu::Registration<Byte>::create(
                        context(), std::span(host).subspan(i * part, part))));
                }
            }
            put(sample(host.size(), pinned_parts), host);
            must(cu::copy(stream, host, device));
            std::memset(host.data(), 0, host.size());
            must(cu::copy(stream, device, host));
            CHECK(holds(host, sample(host.size(), pinned_parts)));
        }
    }
}
