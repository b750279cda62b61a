// Many copies, back to back on one stream.
#include "course.hpp"

namespace cli {
namespace {

/// A burst of smaller pieces stops at this many, short of 1 GiB.
constexpr std::size_t most_pieces = 8192;

cu::Result<> race_burst(Bench& bench, Course& course, Way way, std::size_t size) {
    const std::size_t bytes = std::min(largest, most_pieces * size);
    using Piece = std::function<cu::Result<>(Bytes, std::size_t)>;
    const auto all_of = [&](Bytes host, const Piece& piece) -> cu::Result<> {
        for (std::size_t at = 0; at < bytes; at += size) {
            FERROCU_TRY(piece(host.subspan(at, size), at));
        }
        return {};
    };
    const auto contender = [&](const char* name, Rotation& turns, const Piece& piece) {
        return until_landed(name, course.stream,
                            [&, piece] { return all_of(turns.take(bytes), piece); });
    };
    const Piece driver = [&](Bytes host, std::size_t at) { return course.plainly(way, host, at); };
    const Piece ours = [&](Bytes host, std::size_t at) {
        return course.ours(way, Call::in_order, host, at);
    };
    CUstream handle = course.c_stream.get();
    std::byte* device = course.device.as_ptr();
    const Piece from_c = [&](Bytes host, std::size_t at) -> cu::Result<> {
        FERROCU_TRY(result_of(way == Way::up
                                  ? ferrocu_copy(handle, host.data(), device + at, size)
                                  : ferrocu_copy(handle, device + at, host.data(), size)));
        return at + size == bytes ? api().stream_synchronize(handle) : cu::Result<>();
    };
    const auto verify = [&]() -> cu::Result<> {
        for (const Piece& piece : {ours, from_c}) {
            const Bytes host = course.pageable_turns.take(bytes);
            FERROCU_TRY(course.verify(way, host, [&] { return all_of(host, piece); }));
        }
        return {};
    };
    return bench.run({.work = concat(name_of(way), "a burst of ", format_size(size), " pieces"),
                      .bytes = bytes,
                      .ours = contender("ferrocu", course.pageable_turns, ours),
                      .baselines = {contender("driver", course.pageable_turns, driver)},
                      .limit = contender("pinned", course.pinned_turns, driver),
                      .repeats = 5,
                      .verify = verify,
                      .variants = {contender(", from C", course.pageable_turns, from_c)}});
}

} // namespace

cu::Result<> bench_burst(Bench& bench) {
    auto course = FERROCU_TRY(Course::lay(bench));
    for (const Way way : {Way::up, Way::down}) {
        for (const std::size_t size : {std::size_t{4}, 4 * kib, 32 * kib, 64 * kib, 96 * kib,
                                       128 * kib, 256 * kib, mib, 4 * mib, 16 * mib}) {
            FERROCU_TRY(race_burst(bench, course, way, size));
        }
    }
    return {};
}

} // namespace cli
