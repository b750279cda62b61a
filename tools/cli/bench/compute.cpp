// Growth, generators, launches and hand-overs.
#include <array>

#include "race.hpp"

namespace cli {
namespace {

constexpr const char* empty_kernel = R"(
.version 7.0
.target sm_50
.address_size 64
.visible .entry nothing(.param .u64 data, .param .u64 count) { ret; }
)";

cu::Result<> race_growth(Bench& bench, const cu::Stream& stream) {
    constexpr std::size_t before = 8 * gib;
    constexpr std::size_t after = 9 * gib;
    const auto ours = [&]() -> cu::Result<Sample> {
        auto vector = FERROCU_TRY(cu::DeviceVector<std::byte>::allocate(stream, before));
        const auto last = FERROCU_TRY(vector.slice(before - 1));
        FERROCU_TRY(cu::fill(last, std::byte{7}));
        auto sample = until_landed("", stream, [&] { return vector.reserve(after); }).run();
        std::array<std::byte, 1> kept{};
        FERROCU_TRY(cu::copy(last, kept));
        FERROCU_TRY(expect_same(std::array{std::byte{7}}, kept));
        vector = FERROCU_TRY(cu::DeviceVector<std::byte>::allocate(stream));
        FERROCU_TRY(stream.context().synchronize());
        return sample;
    };
    const auto driver = [&]() -> cu::Result<Sample> {
        CUdeviceptr old = 0;
        CUdeviceptr grown = 0;
        FERROCU_TRY(api().mem_alloc(&old, before));
        auto sample = time_of([&]() -> cu::Result<> {
            FERROCU_TRY(api().mem_alloc(&grown, after));
            FERROCU_TRY(api().memcpy_dtod_async(grown, old, before, stream.native()));
            FERROCU_TRY(api().stream_synchronize(stream.native()));
            return api().mem_free(old);
        });
        FERROCU_TRY(api().mem_free(grown));
        return sample;
    };
    if (FERROCU_TRY(stream.context().device().free_memory()) < before + after + gib) {
        return {};
    }
    return bench.run({.work = "grow 8 GiB to 9 GiB",
                      .ours = {"ferrocu", ours},
                      .baselines = {{"new, copy, free", driver}},
                      .repeats = 9});
}

cu::Result<> race_generators(Bench& bench, const cu::Stream& stream) {
    using Triple = std::array<std::uint32_t, 3>;
    auto words = FERROCU_TRY(cu::DeviceBuffer<std::uint32_t>::allocate(stream, gib / 4));
    const auto reals = FERROCU_TRY(words.span().cast<double>());
    const auto triples =
        FERROCU_TRY(FERROCU_TRY(words.slice(0, words.size() / 3 * 3)).cast<Triple>());
    const auto race = [&](const char* work, const std::function<cu::Result<>()>& ours, auto last) {
        const auto memset = [&] {
            return api().memset_d32_async(words.native(), 0x01020304, words.size(),
                                          stream.native());
        };
        const auto verify = [&]() -> cu::Result<> {
            std::array<std::uint32_t, 1> got{};
            FERROCU_TRY(ours());
            FERROCU_TRY(cu::copy(FERROCU_TRY(words.slice(words.size() - 2, 1)), got));
            return expect_same(std::as_bytes(std::span(&last, 1)).first(4),
                               std::as_bytes(std::span(got)));
        };
        return bench.run({.work = work,
                          .bytes = gib,
                          .ours = until_landed("ferrocu", stream, ours),
                          .baselines = {until_landed("cuMemsetD32", stream, memset)},
                          .pauses = false,
                          .verify = verify});
    };
    FERROCU_TRY(
        race("fill 1 GiB with a double", [&] { return cu::fill(stream, reals, 0.1); }, 0.1));
    FERROCU_TRY(race(
        "fill 1 GiB with a 12-byte value",
        [&] { return cu::fill(stream, triples, Triple{1, 2, 3}); }, 3U));
    FERROCU_TRY(race(
        "series of 1 GiB of integers", [&] { return cu::fill_series(stream, words); },
        words.size() - 2));
    return race(
        "series of 1 GiB of doubles", [&] { return cu::fill_series(stream, reals, 0.1); },
        0.1 + static_cast<double>(reals.size() - 1));
}

cu::Result<> race_launches(Bench& bench, const cu::Stream& stream) {
    static constexpr std::size_t launches = 100;
    const auto module = FERROCU_TRY(cu::Module::load(stream.context(), empty_kernel));
    const auto kernel = FERROCU_TRY(module.kernel("nothing"));
    auto data = FERROCU_TRY(cu::DeviceBuffer<int>::allocate(stream, 1));
    CUfunction function = nullptr;
    FERROCU_TRY(api().kernel_get_function(&function, kernel.native()));
    CUdeviceptr address = data.native();
    std::size_t count = data.size();
    std::array<void*, 2> arguments{&address, &count};
    const auto repeated = [&](const char* name, auto launch) {
        const auto all = [&, launch]() -> cu::Result<> {
            for (std::size_t i = 0; i < launches; ++i) {
                FERROCU_TRY(launch());
            }
            return api().stream_synchronize(stream.native());
        };
        return Contender{name, [all] { return time_of(all, launches); }};
    };
    const auto driver = [&] {
        return api().launch_kernel(function, 1, 1, 1, 1, 1, 1, 0, stream.native(), arguments.data(),
                                   nullptr);
    };
    return bench.run(
        {.work = "launch an empty kernel",
         .ours = repeated("ferrocu", [&] { return kernel.launch(stream, {}, data, count); }),
         .baselines = {repeated("cuLaunchKernel", driver)},
         .repeats = 201,
         .pauses = false});
}

/// Two streams take turns to fill one buffer.
cu::Result<> race_hand_over(Bench& bench, const cu::Stream& first) {
    static constexpr std::size_t turns = 100;
    const auto second = FERROCU_TRY(cu::Stream::create(first.context()));
    const std::array streams{first, second};
    const auto event = FERROCU_TRY(cu::Event::create(first.context()));
    auto word = FERROCU_TRY(cu::DeviceBuffer<unsigned>::allocate(first, 1));
    const auto ours = [&]() -> cu::Result<> {
        for (unsigned turn = 1; turn <= turns; ++turn) {
            FERROCU_TRY(cu::fill(streams[turn % 2], word, turn));
        }
        return streams[turns % 2].synchronize();
    };
    const std::array handles{streams[0].native(), streams[1].native()};
    const auto by_hand = [&, address = word.native(), done = event.native()]() -> cu::Result<> {
        for (unsigned turn = 1; turn <= turns; ++turn) {
            CUstream stream = handles[turn % 2];
            FERROCU_TRY(api().stream_wait_event(stream, done, 0));
            FERROCU_TRY(api().memset_d32_async(address, turn, 1, stream));
            FERROCU_TRY(api().event_record(done, stream));
        }
        return api().stream_synchronize(handles[turns % 2]);
    };
    const auto verify = [&]() -> cu::Result<> {
        std::array<unsigned, 1> got{};
        FERROCU_TRY(cu::fill(word, 0U));
        FERROCU_TRY(ours());
        FERROCU_TRY(cu::copy(word, got));
        const std::array<unsigned, 1> last{turns};
        return expect_same(std::as_bytes(std::span(last)), std::as_bytes(std::span(got)));
    };
    return bench.run({.work = "hand a buffer to another stream",
                      .ours = {"ferrocu", [&] { return time_of(ours, turns); }},
                      .baselines = {{"events by hand", [&] { return time_of(by_hand, turns); }}},
                      .repeats = 201,
                      .pauses = false,
                      .verify = verify});
}

} // namespace

cu::Result<> bench_compute(Bench& bench) {
    const auto stream = FERROCU_TRY(bench.stream());
    FERROCU_TRY(race_growth(bench, stream));
    FERROCU_TRY(race_generators(bench, stream));
    FERROCU_TRY(race_launches(bench, stream));
    return race_hand_over(bench, stream);
}

} // namespace cli
