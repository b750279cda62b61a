// Memory of one GPU or context, and a stream of another, with no peer access.
#include "probes.hpp"

#include <ferrocu/transfer.detail.hpp>

using namespace test;

namespace {

using Ints = cu::DeviceBuffer<int>;

cu::Stream stream_on(int ordinal) {
    return must(cu::Stream::create(must(cu::Context::primary(gpu(ordinal)))));
}

void expect_kernels_refused(const cu::Stream& here, Ints& theirs, const std::string& words) {
    auto ours = must(cu::upload(here, std::vector<int>(theirs.size())));
    auto indices = must(cu::upload(here, std::vector<int>(theirs.size())));
    const auto untracked = must(cu::DeviceSpan<int>::untracked(theirs.as_ptr(), theirs.size()));
    for (const auto& result :
         {cu::fill_series(here, theirs), cu::fill_series(here, untracked),
          cu::fill_random(here, theirs, 0, 9), cu::gather(here, theirs, indices, ours),
          cu::gather(here, ours, theirs, indices), cu::scatter(here, ours, indices, theirs)}) {
        CHECK(fails(result, Kind::invalid_argument, words));
    }
    CHECK(here.synchronize().has_value());
}

} // namespace

TEST_CASE("a generator refuses another GPU's memory until there is peer access") {
    NEEDS_DRIVER(CUDA_VERSION);
    ON_MACHINE("FERROCU_SIM_GPUS=h100,h100");
    const auto here = stream_on(0);
    const auto there = stream_on(1);
    auto pooled = must(Ints::allocate(there, 4));
    auto plain = must(Ints::allocate(there.context(), 4));
    expect_kernels_refused(here, pooled, "is on GPU 1 and the stream on GPU 0");
    expect_kernels_refused(here, plain, "is on GPU 1 and the stream on GPU 0");
    const auto access = must(cu::PeerAccess::enable(here.context(), there.context()));
    for (Ints* theirs : {&pooled, &plain}) {
        must(cu::fill_series(here, *theirs));
        CHECK(contents(*theirs) == std::vector{0, 1, 2, 3});
    }
}

TEST_CASE("a generator refuses plain memory of another context on the same GPU") {
    IN_NEW_PROCESS();
    auto theirs = must(Ints::allocate(must(cu::Context::create(gpu())), 4));
    expect_kernels_refused(new_stream(), theirs, "is in another context than the stream");
}

TEST_CASE("pool memory is copied to and from another GPU's untracked memory by the peer call") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,h100");
    const auto here = stream_on(0);
    const auto there = stream_on(1);
    const std::vector sent{1, 2, 3, 4};
    const auto pooled = must(cu::upload(here, sent));
    auto back = must(Ints::allocate(here, 4));
    const auto guard = must(there.context().enter());
    CUdeviceptr address = 0;
    must(api().mem_alloc(&address, 16));
    const auto raw = must(cu::DeviceSpan<int>::untracked(reinterpret_cast<int*>(address), 4));
    CHECK(calls_in("cuMemcpyPeerAsync", [&] {
              must(cu::copy(here, pooled, raw));
              must(cu::copy(here, raw, back));
          }) == 2);
    CHECK(contents(back) == sent);
    must(api().mem_free(address));
}

TEST_CASE("a batch of many buffers on two GPUs in turn has two groups, and is right") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,h100");
    const std::array streams{stream_on(0), stream_on(1)};
    std::vector<Ints> from;
    std::vector<Ints> to;
    cu::detail::Pieces pieces;
    for (int i = 0; i < 50; ++i) {
        from.push_back(must(cu::upload(streams[i % 2], std::array{i})));
        to.push_back(must(Ints::allocate(streams[1 - i % 2], 1)));
        must(pieces.add(cu::detail::region_of(from.back()), cu::detail::region_of(to.back()), 4));
    }
    CHECK(pieces.groups().size() == 2);
    must(cu::detail::submit_pieces(cu::detail::blocking_target, pieces));
    for (int i = 0; i < 50; ++i) {
        CHECK(contents(to[i]) == std::vector{i});
    }
}
