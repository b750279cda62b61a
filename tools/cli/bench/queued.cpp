// Copies of ordinary memory that do not make the caller wait.
#include "course.hpp"

namespace cli {
namespace {

using Vector = std::vector<std::byte>;

/// 1 GiB in vectors of one size, which are given to queued copies and taken back.
class Vectors {
public:
    Vectors(Course& course, Way way, std::size_t size)
        : course_(course), way_(way), vectors_(largest / size, Vector(size)) {
        pending_.reserve(vectors_.size());
    }

    cu::Result<> queue() {
        const cu::Stream& stream = course_.stream;
        for (std::size_t at = 0; Vector & vector : vectors_) {
            const auto there = FERROCU_TRY(course_.device.slice(at, vector.size()));
            at += vector.size();
            pending_.push_back(FERROCU_TRY(way_ == Way::up
                                               ? cu::copy_async(stream, std::move(vector), there)
                                               : cu::copy_async(stream, there, std::move(vector))));
        }
        return {};
    }

    cu::Result<> take_back() {
        // The last first, so that this thread is woken once.
        for (std::size_t i = pending_.size(); i-- > 0; pending_.pop_back()) {
            vectors_[i] = FERROCU_TRY(pending_[i].get());
        }
        return {};
    }

    cu::Result<> copy() {
        return queue().and_then([&] { return take_back(); });
    }

    cu::Result<> verify() {
        const Bytes host = course_.pageable_turns.take(largest);
        const auto exchange = [&] {
            for (auto at = host.begin(); Vector & vector : vectors_) {
                at = std::swap_ranges(vector.begin(), vector.end(), at);
            }
        };
        return course_.verify(way_, host, [&] {
            exchange();
            return copy().map(exchange);
        });
    }

private:
    Course& course_;
    Way way_;
    std::vector<Vector> vectors_;
    std::vector<cu::PendingCopy<Vector>> pending_;
};

cu::Result<> queue_from_c(Course& course, Way way, Bytes host, std::size_t size, unsigned flags) {
    ferrocu_pending* last = nullptr;
    for (std::size_t at = 0; at < largest; at += size) {
        ferrocu_pending_release(std::exchange(last, nullptr));
        std::byte* there = course.device.as_ptr() + at;
        FERROCU_TRY(result_of(ferrocu_copy_async(
            course.c_stream.get(), way == Way::up ? &host[at] : there,
            way == Way::up ? there : &host[at], size, flags, nullptr, nullptr, &last)));
    }
    const ferrocu_status status = ferrocu_pending_wait(last);
    ferrocu_pending_release(last);
    return result_of(status);
}

cu::Result<> race_queued(Bench& bench, Course& course, Way way, std::size_t size) {
    const std::string work = concat(
        "queued ", name_of(way),
        size == largest ? "of 1 GiB" : concat("of a burst of ", format_size(size), " pieces"));
    Vectors vectors(course, way, size);
    const auto plainly = [&](const char* name, Rotation& turns) {
        return until_landed(name, course.stream, [&]() -> cu::Result<> {
            const Bytes host = turns.take(largest);
            for (std::size_t at = 0; at < largest; at += size) {
                FERROCU_TRY(course.plainly(way, host.subspan(at, size), at));
            }
            return {};
        });
    };
    const auto from_c = [&](const char* name, unsigned flags) {
        return until_landed(name, course.stream, [&, flags] {
            return queue_from_c(course, way, course.pageable_turns.take(largest), size, flags);
        });
    };
    const auto verify = [&]() -> cu::Result<> {
        for (const unsigned flags : {0U, FERROCU_COPY_EXCLUSIVE}) {
            const Bytes host = course.pageable_turns.take(largest);
            FERROCU_TRY(course.verify(
                way, host, [&] { return queue_from_c(course, way, host, size, flags); }));
        }
        return vectors.verify();
    };
    FERROCU_TRY(bench.run(
        {.work = work,
         .bytes = largest,
         .ours = until_landed("ferrocu", course.stream, [&] { return vectors.copy(); }),
         .baselines = {plainly("driver", course.pageable_turns)},
         .limit = plainly("pinned", course.pinned_turns),
         .repeats = 5,
         .verify = verify,
         .variants = {from_c(", C", 0), from_c(", C, exclusive", FERROCU_COPY_EXCLUSIVE)}}));
    if (size != largest) {
        return {};
    }
    const auto call_alone = [&](const char* name, bool is_busy,
                                const std::function<cu::Result<>()>& call) {
        return Contender{name, [&, is_busy, call]() -> cu::Result<Sample> {
                             if (is_busy) {
                                 FERROCU_TRY(course.plainly(way, course.pinned_turns.all));
                             }
                             const Sample sample = FERROCU_TRY(time_of(call));
                             FERROCU_TRY(vectors.take_back());
                             return course.stream.synchronize().map([&] { return sample; });
                         }};
    };
    const auto ours = [&] { return vectors.queue(); };
    const auto driver = [&] { return course.plainly(way, course.pageable_turns.take(largest)); };
    return bench.run({.work = work + ": the call",
                      .ours = call_alone("ferrocu", false, ours),
                      .baselines = {call_alone("driver", false, driver)},
                      .repeats = 5,
                      .variants = {call_alone(", on a busy stream", true, ours)}});
}

cu::Result<> race_queued_array(Bench& bench, Course& course) {
    // Freeing is timed for none.
    const auto ours = [&] {
        cu::HostArray<std::byte> array;
        return time_of([&]() -> cu::Result<> {
            array =
                FERROCU_TRY(FERROCU_TRY(cu::download_async(course.stream, course.device)).get());
            return {};
        });
    };
    const auto driver = [&] {
        const auto array = std::make_unique_for_overwrite<std::byte[]>(largest);
        return until_landed("", course.stream,
                            [&] { return course.plainly(Way::down, {array.get(), largest}); })
            .run();
    };
    const auto pinned = [&] { return course.plainly(Way::down, course.pinned_turns.all); };
    const auto verify = [&]() -> cu::Result<> {
        const auto array =
            FERROCU_TRY(FERROCU_TRY(cu::download_async(course.stream, course.device)).get());
        FERROCU_TRY(pinned());
        FERROCU_TRY(course.stream.synchronize());
        return expect_same(course.pinned_turns.all, array);
    };
    return bench.run({.work = "queued download of 1 GiB into a new array",
                      .bytes = largest,
                      .ours = {"ferrocu", ours},
                      .baselines = {{"driver", driver}},
                      .limit = until_landed("pinned", course.stream, pinned),
                      .repeats = 3,
                      .verify = verify});
}

constexpr const char* negating_kernel = R"(
.version 7.0
.target sm_50
.address_size 64
.visible .entry negate(.param .u64 data) {
    .reg .u32 block, width, lane;
    .reg .u64 base, index, word;
    ld.param.u64 base, [data];
    mov.u32 block, %ctaid.x;
    mov.u32 width, %ntid.x;
    mov.u32 lane, %tid.x;
    mad.lo.u32 lane, block, width, lane;
    mad.wide.u32 index, lane, 8, base;
    ld.u64 word, [index];
    not.b64 word, word;
    st.u64 [index], word;
    ret;
}
)";

/// The loop of the pipeline example.
cu::Result<> race_pipeline(Bench& bench, Course& course) {
    constexpr std::size_t chunk = 16 * mib;
    constexpr std::size_t chunks = largest / chunk;
    const cu::Context& context = course.stream.context();
    const auto negate =
        FERROCU_TRY(FERROCU_TRY(cu::Module::load(context, negating_kernel)).kernel("negate"));
    std::vector<cu::Stream> streams;
    while (streams.size() < 3) {
        streams.push_back(FERROCU_TRY(bench.stream()));
    }
    const cu::SharedSpan<std::byte> input(nullptr, course.pageable_turns.take(largest));
    std::vector<Vector> output(chunks, Vector(chunk));
    const auto pinned_input =
        FERROCU_TRY(cu::PinnedSpan<std::byte>::untracked(course.pinned_turns.all.data(), largest));
    auto pinned_output = FERROCU_TRY(cu::PinnedBuffer<std::byte>::allocate(context, largest));
    std::vector<cu::PendingCopy<Vector>> pending;

    using Data = cu::DeviceBuffer<std::byte>;
    using Leg = std::function<cu::Result<>(const cu::Stream&, Data&, std::size_t)>;
    const auto pipeline = [&](const Leg& up, const Leg& down) -> cu::Result<> {
        for (std::size_t i = 0; i < chunks; ++i) {
            const cu::Stream& stream = streams[i % streams.size()];
            auto data = FERROCU_TRY(Data::allocate(stream, chunk));
            FERROCU_TRY(up(stream, data, i));
            FERROCU_TRY(negate.launch(stream, cu::Grid::covering(chunk / 8), data));
            FERROCU_TRY(down(stream, data, i));
        }
        for (std::size_t i = pending.size(); i-- > 0; pending.pop_back()) {
            output[i] = FERROCU_TRY(pending[i].get());
        }
        return context.synchronize();
    };
    const auto contender = [&](const char* name, const Leg& up, const Leg& down) {
        return until_landed(name, course.stream, [&, up, down] { return pipeline(up, down); });
    };
    const Contender queued = contender(
        "ferrocu",
        [&](const cu::Stream& stream, Data& data, std::size_t i) -> cu::Result<> {
            FERROCU_TRY(cu::copy_async(stream, FERROCU_TRY(input.slice(i * chunk, chunk)), data));
            return {};
        },
        [&](const cu::Stream& stream, Data& data, std::size_t i) -> cu::Result<> {
            pending.push_back(FERROCU_TRY(cu::copy_async(stream, data, std::move(output[i]))));
            return {};
        });
    const Contender driver = contender(
        "driver",
        [&](const cu::Stream& stream, Data& data, std::size_t i) {
            return api().memcpy_htod_async(data.native(), input.data() + i * chunk, chunk,
                                           stream.native());
        },
        [&](const cu::Stream& stream, Data& data, std::size_t i) {
            return api().memcpy_dtoh_async(output[i].data(), data.native(), chunk, stream.native());
        });
    const Contender pinned = contender(
        "pinned",
        [&](const cu::Stream& stream, Data& data, std::size_t i) {
            return cu::copy(stream, *pinned_input.slice(i * chunk, chunk), data);
        },
        [&](const cu::Stream& stream, Data& data, std::size_t i) {
            return cu::copy(stream, data, *pinned_output.slice(i * chunk, chunk));
        });
    const auto verify = [&]() -> cu::Result<> {
        std::ranges::fill(output, Vector(chunk));
        FERROCU_TRY(queued.run());
        for (std::size_t i = 0; i < chunks; ++i) {
            std::ranges::transform(output[i], output[i].begin(), std::bit_not<>());
            FERROCU_TRY(expect_same({input.data() + i * chunk, chunk}, output[i]));
        }
        return {};
    };
    return bench.run({.work = "pipeline of 1 GiB up, a kernel, and down",
                      .bytes = 2 * largest,
                      .ours = queued,
                      .baselines = {driver},
                      .limit = pinned,
                      .repeats = 5,
                      .verify = verify});
}

} // namespace

cu::Result<> bench_queued(Bench& bench) {
    auto course = FERROCU_TRY(Course::lay(bench));
    for (const Way way : {Way::up, Way::down}) {
        for (const std::size_t size : {largest, mib}) {
            FERROCU_TRY(race_queued(bench, course, way, size));
        }
    }
    FERROCU_TRY(race_queued_array(bench, course));
    return race_pipeline(bench, course);
}

} // namespace cli
