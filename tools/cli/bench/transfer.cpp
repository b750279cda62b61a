// Contiguous copies.
#include <future>

#include "course.hpp"

namespace cli {
namespace {

/// Copies this small wake no workers, and differ by so little that they need many runs.
void set_pace(Race& race) {
    race.pauses = race.bytes >= 256 * kib;
    race.repeats = !race.pauses              ? 1001
                   : race.bytes <= 4 * mib   ? 41
                   : race.bytes <= 256 * mib ? 21
                                             : 5;
}

cu::Result<> race_pageable(Bench& bench, Course& course, Way way, std::size_t size, Call call,
                           std::size_t skew = 0) {
    const auto host = [&] { return course.pageable_turns.take(size, skew); };
    const auto contender = [&](const char* name, const std::function<cu::Result<>()>& work) {
        return call == Call::blocking ? Contender{name, [work] { return time_of(work); }}
                                      : until_landed(name, course.stream, work);
    };
    Race race{
        .work = concat(name_of(way), format_size(size), " pageable",
                       call == Call::blocking ? ", blocking"
                       : call == Call::from_c ? ", from C"
                                              : ""),
        .bytes = size,
        .ours = contender("ferrocu", [&] { return course.ours(way, call, host()); }),
        .baselines = {contender("driver",
                                [&] {
                                    return call == Call::blocking
                                               ? course.plainly_blocking(way, host())
                                               : course.plainly(way, host());
                                })},
        .limit = until_landed("pinned", course.stream,
                              [&] { return course.plainly(way, course.pinned_turns.take(size)); }),
        .verify =
            [&] {
                const Bytes bytes = host();
                return course.verify(way, bytes, [&] { return course.ours(way, call, bytes); });
            },
    };
    set_pace(race);
    return bench.run(race);
}

/// The other rows share their buffer and stream with the driver's calls, so a blocking copy must
/// first ask that stream about such work. Here it need not.
cu::Result<> race_unshared(Bench& bench, Course& course) {
    constexpr std::size_t size = 4;
    auto own = FERROCU_TRY(cu::DeviceBuffer<std::byte>::allocate(course.stream, size));
    const auto ours = [&] { return cu::copy(course.pageable_turns.take(size), own); };
    const auto driver = [&] {
        return course.plainly_blocking(Way::up, course.pageable_turns.take(size));
    };
    Race race{.work = "upload 4 B pageable, blocking, address not taken",
              .bytes = size,
              .ours = {"ferrocu", [&] { return time_of(ours); }},
              .baselines = {{"driver", [&] { return time_of(driver); }}}};
    set_pace(race);
    return bench.run(race);
}

cu::Result<> race_pinned(Bench& bench, Course& course, Way way, std::size_t size) {
    const auto there = FERROCU_TRY(course.device.slice(0, size));
    const auto all =
        FERROCU_TRY(cu::PinnedSpan<std::byte>::untracked(course.pinned_turns.all.data(), largest));
    const auto ours = [&]() -> cu::Result<> {
        const auto host = FERROCU_TRY(all.slice(course.pinned_turns.next(size), size));
        return way == Way::up ? cu::copy(course.stream, host, there)
                              : cu::copy(course.stream, there, host);
    };
    const auto driver = [&] { return course.plainly(way, course.pinned_turns.take(size)); };
    Race race{concat(name_of(way), format_size(size), " pinned"),
              size,
              until_landed("ferrocu", course.stream, ours),
              {until_landed("driver", course.stream, driver)}};
    set_pace(race);
    return bench.run(race);
}

cu::Result<> race_on_device(Bench& bench, Course& course, std::size_t size) {
    const auto from = FERROCU_TRY(course.device.slice(0, size));
    const auto to = FERROCU_TRY(course.device.slice(largest / 2, size));
    const cu::Stream& stream = course.stream;
    const auto driver = [&] {
        return api().memcpy_dtod_async(to.native(), from.native(), size, stream.native());
    };
    return bench.run(
        {.work = concat("copy ", format_size(size), " on the device"),
         .bytes = size,
         .ours = until_landed("ferrocu", stream, [&] { return cu::copy(stream, from, to); }),
         .baselines = {until_landed("driver", stream, driver)},
         .repeats = 1001,
         .pauses = false});
}

cu::Result<> race_both_ways(Bench& bench, Course& course) {
    constexpr std::size_t size = largest / 2;
    const auto other = FERROCU_TRY(bench.stream());
    using Leg = std::function<cu::Result<>(Way, Bytes, std::size_t, const cu::Stream&)>;
    const auto both = [&](const char* name, Rotation& turns, const Leg& leg) {
        return until_landed(name, course.stream, [&, leg] {
            auto down =
                std::async(std::launch::async, [&, host = turns.take(size)]() -> cu::Result<> {
                    const auto guard = FERROCU_TRY(other.context().enter());
                    return leg(Way::down, host, size, other).and_then([&] {
                        return other.synchronize();
                    });
                });
            return leg(Way::up, turns.take(size), 0, course.stream).and_then([&] {
                return down.get();
            });
        });
    };
    const Leg ours = [&](Way way, Bytes host, std::size_t offset, const cu::Stream& on) {
        return course.device.slice(offset, size).and_then([&](auto there) {
            return way == Way::up ? cu::copy(on, host, there) : cu::copy(on, there, host);
        });
    };
    const Leg driver = [&](Way way, Bytes host, std::size_t offset, const cu::Stream& on) {
        return course.plainly(way, host, offset, &on);
    };
    return bench.run({.work = concat("up and down at once, ", format_size(size), " pageable each"),
                      .bytes = 2 * size,
                      .ours = both("ferrocu", course.pageable_turns, ours),
                      .baselines = {both("driver", course.pageable_turns, driver)},
                      .limit = both("pinned", course.pinned_turns, driver),
                      .repeats = 5});
}

cu::Result<> race_new_array(Bench& bench, Course& course) {
    constexpr std::size_t size = largest / 4;
    const auto there = FERROCU_TRY(course.device.slice(0, size));
    // Freeing is timed for neither.
    const auto ours = [&] {
        std::optional<cu::HostArray<std::byte>> array;
        return time_of([&] {
            return cu::download(course.stream, there).map([&](auto made) {
                array = std::move(made);
            });
        });
    };
    const auto driver = [&] {
        std::unique_ptr<std::byte[]> array;
        return until_landed("", course.stream,
                            [&] {
                                array = std::make_unique_for_overwrite<std::byte[]>(size);
                                return course.plainly(Way::down, {array.get(), size});
                            })
            .run();
    };
    return bench.run({.work = concat("download ", format_size(size), " into a new array"),
                      .bytes = size,
                      .ours = {"ferrocu", ours},
                      .baselines = {{"driver", driver}},
                      .repeats = 5});
}

} // namespace

cu::Result<> bench_transfer(Bench& bench) {
    auto course = FERROCU_TRY(Course::lay(bench));
    for (const Way way : {Way::up, Way::down}) {
        for (const std::size_t size : {std::size_t{4}, 4 * kib, 64 * kib, 256 * kib, mib, 4 * mib,
                                       16 * mib, 64 * mib, 256 * mib, largest}) {
            FERROCU_TRY(race_pageable(bench, course, way, size, Call::in_order));
        }
        for (const Call call : {Call::blocking, Call::from_c}) {
            for (const std::size_t size : {std::size_t{4}, 256 * mib}) {
                FERROCU_TRY(race_pageable(bench, course, way, size, call));
            }
        }
        for (const std::size_t size : {std::size_t{4}, 64 * kib, 64 * mib}) {
            FERROCU_TRY(race_pinned(bench, course, way, size));
        }
    }
    for (const std::size_t size : {std::size_t{4}, 64 * mib}) {
        FERROCU_TRY(race_on_device(bench, course, size));
    }
    FERROCU_TRY(race_unshared(bench, course));
    FERROCU_TRY(race_new_array(bench, course));
    return race_both_ways(bench, course);
}

cu::Result<> bench_sweep(Bench& bench) {
    auto course = FERROCU_TRY(Course::lay(bench));
    for (const Way way : {Way::up, Way::down}) {
        // Odd sizes at odd addresses, in steps too small for a cliff to hide between.
        for (std::size_t size = 10'001; size < 200 * mib; size = size * 3 / 2 | 1U) {
            FERROCU_TRY(race_pageable(bench, course, way, size, Call::in_order, size % 61));
        }
    }
    return {};
}

} // namespace cli
