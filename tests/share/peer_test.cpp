#include <array>
#include <optional>
#include <thread>
#include <type_traits>

#include "probes.hpp"

using namespace test;
using cu::Context;
using cu::ErrorKind;
using cu::PeerAccess;
using Bytes = cu::DeviceBuffer<std::uint8_t>;
using View = cu::DeviceSpan<const std::uint8_t>;

namespace {

constexpr const char* two_gpus = "FERROCU_SIM_GPUS=h100,h100";
constexpr const char* no_leaks = "FERROCU_SIM_LEAKS=fail";

Context open_gpu(int ordinal) {
    return must(Context::primary(must(cu::Device::at(ordinal))));
}

bool is_on(const Context& from, const Context& to) {
    return must(cu::is_peer_access_enabled(from, to));
}

/// Queues a kernel that reads all of the memory.
template <class Argument>
cu::Result<> launch_read(const cu::Stream& stream, const Argument& memory, std::size_t bytes) {
    const std::array sizes{sizeof(CUdeviceptr), sizeof(std::size_t)};
    ferrocu_sim()->define_kernel(
        "read_all",
        [](const ferrocu_sim_launch*, void** arguments) {
            ferrocu_sim()->host_pointer(*static_cast<CUdeviceptr*>(arguments[0]),
                                        *static_cast<std::size_t*>(arguments[1]));
        },
        sizes.data(), sizes.size());
    static const auto kernel =
        must(must(cu::Module::load(context(),
                                   ".version 7.0\n.target sm_70\n.address_size 64\n"
                                   ".visible .entry read_all(.param .u64 a, .param .u64 n) {}"))
                 .kernel("read_all"));
    return kernel.launch(stream, {}, memory, bytes);
}

/// By its address, which the library does not check.
void read_on(const cu::Stream& stream, View memory) {
    must(launch_read(stream, memory.native(), memory.size()));
}

bool can_read(const Context& from, View memory) {
    const auto stream = must(cu::Stream::create(from));
    read_on(stream, memory);
    const auto entered = must(from.enter());
    const bool passed = api().stream_synchronize(stream.native()).has_value();
    ferrocu_sim()->clear_sticky();
    const auto checked = launch_read(stream, memory, memory.size());
    CHECK((passed ? checked && stream.synchronize()
                  : fails(checked, Kind::invalid_argument, "enable PeerAccess")));
    return passed;
}

/// Plain memory, the context's pool, and a pool of each other kind. The pools must grow for it.
std::vector<Bytes> each_kind(const Context& owner, std::size_t size) {
    const auto stream = must(cu::Stream::create(owner));
    std::vector<Bytes> buffers;
    buffers.push_back(must(Bytes::allocate(owner, size)));
    buffers.push_back(must(Bytes::allocate(stream, size)));
    for (const auto& pool : {cu::Allocator::pool(owner), cu::Allocator::driver_pool(owner)}) {
        buffers.push_back(must(Bytes::allocate(stream, must(pool), size)));
    }
    must(stream.synchronize());
    return buffers;
}

std::vector<bool> readable(const Context& from, const std::vector<Bytes>& buffers) {
    std::vector<bool> answers;
    answers.reserve(buffers.size());
    for (const Bytes& buffer : buffers) {
        answers.push_back(can_read(from, buffer.span()));
    }
    return answers;
}

const std::vector<bool> all(4, true);
const std::vector<bool> none(4, false);

} // namespace

static_assert(!std::is_copy_constructible_v<PeerAccess>);

TEST_CASE("a context reaches its own memory, and so does its partition") {
    NEEDS_DRIVER(12040);
    const auto part = must(Context::partition(context().device(), 8));
    CHECK(must(cu::can_access_peer(context().device(), context().device())));
    {
        const auto access = must(PeerAccess::enable_both(part, context()));
    }
    CHECK(is_on(part, context()));
}

TEST_CASE("possible and enabled are separate answers, and each has a direction") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,h100,a100", "FERROCU_SIM_PEERS=0-1,2>0", no_leaks);
    const std::array gpus{open_gpu(0), open_gpu(1), open_gpu(2)};
    CHECK(must(cu::can_access_peer(gpus[0].device(), gpus[1].device())));
    CHECK(must(cu::can_access_peer(gpus[2].device(), gpus[0].device())));
    CHECK_FALSE(must(cu::can_access_peer(gpus[0].device(), gpus[2].device())));
    CHECK_FALSE(is_on(gpus[0], gpus[1]));
    CHECK_FALSE(is_on(gpus[0], gpus[2]));
    CHECK(fails(PeerAccess::enable(gpus[1], gpus[2]), ErrorKind::unsupported,
                "give GPU 1 access to GPU 2"));

    // Whichever context is current.
    const auto entered = must(gpus[2].enter());
    const auto access = must(PeerAccess::enable(gpus[0], gpus[1]));
    CHECK(is_on(gpus[0], gpus[1]));
    CHECK_FALSE(is_on(gpus[1], gpus[0]));
    CHECK(must(Context::current()) == gpus[2]);
}

TEST_CASE("guards are counted, and may be dropped in any order on any thread") {
    NEEDS_DRIVER(12040);
    ON_MACHINE(two_gpus, no_leaks);
    const auto a = open_gpu(0);
    const auto b = open_gpu(1);
    std::optional both = must(PeerAccess::enable_both(a, b));
    std::optional one = must(PeerAccess::enable(must(Context::partition(a.device(), 8)), b));
    CHECK(is_on(b, a));
    both.reset();
    CHECK(is_on(a, b));
    CHECK_FALSE(is_on(b, a));
    std::thread([&] { one.reset(); }).join();
    CHECK_FALSE(is_on(a, b));
    must(a.synchronize());
}

TEST_CASE("access that other code enabled is no error, and stays on") {
    ON_MACHINE(two_gpus);
    const auto a = open_gpu(0);
    const auto b = open_gpu(1);
    {
        const auto entered = must(a.enter());
        must(api().ctx_enable_peer_access(b.native(), 0));
    }
    CHECK(is_on(a, b));
    {
        const auto access = must(PeerAccess::enable_both(a, b));
    }
    CHECK(is_on(a, b));
    CHECK_FALSE(is_on(b, a));
}

TEST_CASE("a symmetric enable whose second half fails is undone") {
    ON_MACHINE(two_gpus, "FERROCU_SIM_PEERS=0>1");
    const auto a = open_gpu(0);
    const auto b = open_gpu(1);
    const auto buffers = each_kind(b, mib);
    CHECK(fails(PeerAccess::enable_both(a, b), ErrorKind::unsupported, "GPU 1 access to GPU 0"));
    CHECK(readable(a, buffers) == none);

    const auto earlier = must(PeerAccess::enable(a, b));
    CHECK(fails(PeerAccess::enable_both(a, b), ErrorKind::unsupported));
    CHECK(readable(a, buffers) == all);
}

TEST_CASE("peers reach every kind of memory, allocated before or after, until the last guard") {
    ON_MACHINE(two_gpus, no_leaks);
    const auto a = open_gpu(0);
    const auto b = open_gpu(1);
    const auto before = each_kind(b, 40 * mib);
    CHECK(readable(a, before) == none);
    std::optional access = must(PeerAccess::enable(a, b));
    std::optional again = must(PeerAccess::enable(a, b));
    const auto after = each_kind(b, 100 * mib);
    again.reset();
    CHECK(readable(a, before) == all);
    CHECK(readable(a, after) == all);
    CHECK(readable(b, each_kind(a, mib)) == none);
    access.reset();
    CHECK(readable(a, before) == none);
    CHECK(readable(a, after) == none);
    CHECK(readable(a, each_kind(b, 200 * mib)) == none);
    CHECK(readable(b, after) == all);
}

TEST_CASE("peers reach a vector as it grows") {
    ON_MACHINE(two_gpus, no_leaks);
    const auto a = open_gpu(0);
    const auto stream = must(cu::Stream::create(open_gpu(1)));
    auto vector = must(cu::DeviceVector<std::uint8_t>::allocate(stream, 32 * mib));
    {
        const auto access = must(PeerAccess::enable(a, stream.context()));
        must(vector.resize(300 * mib));
        must(stream.synchronize());
        CHECK(can_read(a, vector.span()));
    }
    CHECK_FALSE(can_read(a, must(vector.slice(0, 1))));
    CHECK_FALSE(can_read(a, must(vector.slice(299 * mib))));
}

TEST_CASE("whichever driver call fails, enabling is all or nothing") {
    ON_MACHINE(two_gpus, no_leaks);
    const auto a = open_gpu(0);
    const auto b = open_gpu(1);
    const auto on_a = each_kind(a, mib);
    const auto on_b = each_kind(b, mib);
    int failures = 0;
    for (bool fired = true; fired; ++failures) {
        const auto before = ferrocu_sim()->faults_fired();
        ferrocu_sim()->fail(("*:" + std::to_string(failures + 1)).c_str());
        const auto access = PeerAccess::enable_both(a, b);
        fired = ferrocu_sim()->faults_fired() != before;
        ferrocu_sim()->fail(nullptr);
        CAPTURE(failures);
        CHECK(readable(a, on_b) == (access ? all : none));
        CHECK(readable(b, on_a) == (access ? all : none));
    }
    CHECK(failures > 10);
}

TEST_CASE("dropping the guard leaves access on for the work that is queued") {
    ON_MACHINE(two_gpus, no_leaks);
    const auto a = open_gpu(0);
    const auto b = open_gpu(1);
    const auto buffers = each_kind(b, mib);
    const auto stream = must(cu::Stream::create(a));
    {
        const auto access = must(PeerAccess::enable(a, b));
        read_on(stream, buffers[0].span());
        ferrocu_sim()->hold(stream.native());
        read_on(stream, buffers[0].span());
        read_on(stream, buffers[1].span());
    }
    CHECK(is_on(a, b));
    ferrocu_sim()->release(stream.native());
    must(stream.synchronize());
    CHECK_FALSE(is_on(a, b));
}

TEST_CASE("disable waits for queued kernels, gives up this guard's share, and can be repeated") {
    ON_MACHINE(two_gpus, no_leaks);
    const auto a = open_gpu(0);
    const auto b = open_gpu(1);
    const auto buffers = each_kind(b, mib);
    auto both = must(PeerAccess::enable_both(a, b));
    auto one = must(PeerAccess::enable(a, b));
    must(both.disable());
    must(both.disable());
    CHECK_FALSE(is_on(b, a));
    CHECK(readable(a, buffers) == all);

    const auto stream = must(cu::Stream::create(a));
    const Gate gate(stream);
    read_on(stream, buffers[1].span());
    const OpenSoon soon(gate);
    must(one.disable());
    CHECK(soon.has_opened());
    must(stream.synchronize());
    CHECK(readable(a, buffers) == none);
}

TEST_CASE("disable reports a failure, and the guard keeps what is left") {
    ON_MACHINE(two_gpus, no_leaks);
    const auto a = open_gpu(0);
    const auto b = open_gpu(1);
    const auto on_a = each_kind(a, mib);
    const auto on_b = each_kind(b, mib);
    {
        auto access = must(PeerAccess::enable_both(a, b));
        const OutsideCapture capture(must(cu::Stream::create(b)));
        CHECK(fails(access.disable(), ErrorKind::capture));
        capture.end_and_run();
        CHECK(readable(a, on_b) == all);
        const Faults faults("cuCtxDisablePeerAccess");
        CHECK(fails(access.disable(), ErrorKind::other, "disable peer access"));
        ferrocu_sim()->fail(nullptr);
    }
    CHECK_FALSE((is_on(a, b) || is_on(b, a)));
    int failures = 0;
    for (bool fired = true; fired; ++failures) {
        auto access = must(PeerAccess::enable_both(a, b));
        const auto before = ferrocu_sim()->faults_fired();
        ferrocu_sim()->fail(("*:" + std::to_string(failures + 1)).c_str());
        const auto first = access.disable();
        fired = ferrocu_sim()->faults_fired() != before;
        ferrocu_sim()->fail(nullptr);
        CAPTURE(failures);
        CHECK((first || access.disable()));
        CHECK(readable(a, on_b) == none);
        CHECK(readable(b, on_a) == none);
    }
    CHECK(failures > 10);
}

TEST_CASE("a guard may outlive a context that other code destroys") {
    ON_MACHINE(two_gpus, no_leaks);
    const auto b = open_gpu(1);
    const auto buffers = each_kind(b, mib);
    CUcontext foreign = nullptr;
    must(api().ctx_create(&foreign, nullptr, 0, 0, 0));
    {
        const auto access = must(PeerAccess::enable_both(must(Context::current()), b));
        auto disabled = must(PeerAccess::enable_both(must(Context::current()), b));
        must(api().ctx_destroy(foreign));
        CHECK(disabled.disable());
    }
    must(b.synchronize());
    CHECK(readable(open_gpu(0), buffers) == none);
}

TEST_CASE("a copy between GPUs works with peer access, without it, and with no link") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,h100,a100", no_leaks);
    const auto home = open_gpu(0);
    auto sources = each_kind(home, 3 * mib);
    std::uint64_t seed = 0;
    const auto check_copies_to = [&](const Context& away) {
        auto targets = each_kind(away, 3 * mib);
        for (std::size_t i = 0; i < sources.size(); ++i) {
            const auto from = must(sources[i].slice(0, kib));
            const auto to = must(targets[(i + 1) % targets.size()].slice(mib, kib));
            for (const Context& runner : {home, away}) {
                const auto bytes = noise(kib, ++seed);
                must(cu::copy(bytes, from));
                must(cu::copy(must(cu::Stream::create(runner)), from, to));
                CHECK(contents(to) == bytes);
            }
            must(cu::fill(from, 7));
            must(cu::copy(from, to));
            CHECK(contents(to) == std::vector<std::uint8_t>(kib, 7));
        }
    };
    check_copies_to(open_gpu(1));
    check_copies_to(open_gpu(2));
    const auto access = must(PeerAccess::enable_both(home, open_gpu(1)));
    check_copies_to(open_gpu(1));
}
