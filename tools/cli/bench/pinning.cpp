// Allocating pinned memory.
#include "race.hpp"

namespace cli {
namespace {

using Ours = cu::PinnedBuffer<std::byte>;
using Theirs = std::shared_ptr<void>;

cu::Result<> race_small(Bench& bench, const cu::Context& context) {
    const auto repeated = [](const char* name, std::size_t rounds, auto make) {
        const auto all = [rounds, make]() -> cu::Result<> {
            for (std::size_t i = 0; i < rounds; ++i) {
                FERROCU_TRY(make());
            }
            return {};
        };
        return Contender{name, [all, rounds] { return time_of(all, rounds); }};
    };
    return bench.run(
        {"create and drop 64 KiB pinned",
         0,
         repeated("ferrocu", 100'000, [&] { return Ours::allocate(context, 64 * kib); }),
         {repeated("cuMemHostAlloc", 10, [] { return host_alloc(64 * kib); })}});
}

cu::Result<> race_large(Bench& bench, const cu::Stream& stream) {
    constexpr std::size_t size = 4 * gib;
    Ours ours;
    Theirs theirs;
    // The last one is freed first, and not timed.
    const auto anew = [](const char* name, auto& held, auto make) {
        return Contender{name, [&held, make] {
                             held = {};
                             return time_of([&] {
                                 return make().map([&](auto made) { held = std::move(made); });
                             });
                         }};
    };
    FERROCU_TRY(bench.run({
        .work = "allocate 4 GiB pinned",
        .ours = anew("ferrocu", ours, [&] { return Ours::allocate(stream.context(), size); }),
        .baselines = {anew("cuMemHostAlloc", theirs, [] { return host_alloc(size); })},
        .repeats = 3,
    }));
    if (ours.empty()) {
        return {};
    }

    const auto device = FERROCU_TRY(cu::DeviceBuffer<std::byte>::allocate(stream, size));
    for (const bool is_upload : {true, false}) {
        const auto copying = [&](const char* name, void* host) {
            return until_landed(name, stream, [&, host] {
                return is_upload
                           ? api().memcpy_htod_async(device.native(), host, size, stream.native())
                           : api().memcpy_dtoh_async(host, device.native(), size, stream.native());
            });
        };
        FERROCU_TRY(bench.run({
            .work = concat("allocate 4 GiB pinned: ", is_upload ? "upload" : "download", " it"),
            .bytes = size,
            .ours = copying("ferrocu", ours.data()),
            .baselines = {copying("cuMemHostAlloc", theirs.get())},
            .repeats = 3,
        }));
    }
    return {};
}

} // namespace

cu::Result<> bench_pinning(Bench& bench) {
    const auto stream = FERROCU_TRY(bench.stream());
    FERROCU_TRY(race_small(bench, stream.context()));
    return race_large(bench, stream);
}

} // namespace cli
