#include "commands.hpp"
#include "generate.hpp"
#include "output.hpp"

#include <ferrocu_sim.h>

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <memory>

#include <ferrocu/driver.hpp>
#include <ferrocu/ferrocu.hpp>
#include <ferrocu/support.hpp>

namespace cli {
namespace {

namespace cu = ferrocu;
using cu::detail::concat;
using cu::detail::format_size;
using cu::detail::mib;
using Bytes = std::span<std::byte>;

/// Large enough to reach the link's speed, and small enough for any host.
constexpr std::size_t largest_chunk = 256 * mib;
/// The driver is slow, so it is timed on no more than this.
constexpr std::size_t most_compared = 1024 * mib;

/// A file, a pipe or generated data, read in order.
class Input {
public:
    static cu::Result<Input> open(const CheckOptions& options) {
        Input input;
        if (!options.file) {
            const std::string typed = options.size.value_or("256 MiB");
            const auto size = cu::detail::parse_size(typed);
            if (!size) {
                return cu::fail(cu::ErrorKind::invalid_argument,
                                "read the size " + cu::detail::quote(typed), size.error());
            }
            input.size = *size;
            return input;
        }
        input.name_ = *options.file;
        if (input.name_ == "-") {
            input.file_.reset(stdin, [](std::FILE*) {});
        } else if (std::FILE* file = std::fopen(input.name_.c_str(), "rb")) {
            input.file_.reset(file, [](std::FILE* opened) { std::fclose(opened); });
        } else {
            return cu::fail(input.error());
        }
        // Files in /proc say that they are empty.
        if (struct stat is{};
            fstat(fileno(input.file_.get()), &is) == 0 && S_ISREG(is.st_mode) && is.st_size > 0) {
            input.size = is.st_size;
        }
        return input;
    }

    /// The part of `room` that was filled, which is empty at the end.
    cu::Result<Bytes> read(Bytes room, std::size_t position) {
        if (!file_) {
            room = room.first(std::min(room.size(), size.value_or(0) - position));
            generate(room, position);
            return room;
        }
        std::size_t filled = 0;
        // A little at a time: some of the kernel's files refuse a large read.
        for (std::size_t got = 1; got != 0; filled += got) {
            got = std::fread(room.data() + filled, 1, std::min(room.size() - filled, mib),
                             file_.get());
        }
        if (std::ferror(file_.get()) != 0) {
            return cu::fail(error());
        }
        return room.first(filled);
    }

    std::optional<std::size_t> size;

private:
    [[nodiscard]] cu::CudaError error() const {
        const char* cause = std::strerror(errno);
        return {cu::ErrorKind::io, "read " + cu::detail::quote(name_), cause};
    }

    std::string name_;
    std::shared_ptr<std::FILE> file_;
};

struct Rate {
    std::size_t bytes = 0;
    cu::Seconds time{};

    /// Times `work` until its data has landed.
    template <class Work>
    cu::Result<> add(const cu::Stream& stream, std::size_t moved, const Work& work) {
        FERROCU_TRY(stream.synchronize());
        const auto start = std::chrono::steady_clock::now();
        FERROCU_TRY(work());
        FERROCU_TRY(stream.synchronize());
        time += std::chrono::steady_clock::now() - start;
        bytes += moved;
        return {};
    }

    [[nodiscard]] double per_second() const { return static_cast<double>(bytes) / time.count(); }
    [[nodiscard]] Value json() const { return bytes != 0 ? Value(per_second()) : Value(); }
    [[nodiscard]] std::string text() const { return format_number(per_second() / 1e9) + " GB/s"; }
};

/// Takes chunks up to the GPU, across it and back.
struct Trip {
    cu::Stream stream;
    cu::DeviceBuffer<std::byte> first;
    cu::DeviceBuffer<std::byte> second;
    Rate up{};
    Rate down{};
    Rate driver_up{};
    Rate driver_down{};

    cu::Result<> carry(Bytes sent, Bytes back) {
        const auto there = FERROCU_TRY(first.slice(0, sent.size()));
        const auto across = FERROCU_TRY(second.slice(0, sent.size()));
        // What an earlier pass left behind must not pass for this one's work.
        FERROCU_TRY(cu::fill(stream, there, ~sent.front()));
        FERROCU_TRY(cu::fill(stream, across, ~sent.front()));
        std::ranges::fill(back, ~sent.front());
        FERROCU_TRY(up.add(stream, sent.size(), [&] { return cu::copy(stream, sent, there); }));
        FERROCU_TRY(cu::copy(stream, there, across));
        return down.add(stream, sent.size(), [&] { return cu::copy(stream, across, back); });
    }

    cu::Result<> carry_plainly(Bytes sent, Bytes back) {
        const auto& api = *FERROCU_TRY(cu::driver::load());
        const auto guard = FERROCU_TRY(stream.context().enter());
        FERROCU_TRY(driver_up.add(stream, sent.size(), [&] {
            return api.memcpy_htod_async(first.native(), sent.data(), sent.size(), stream.native());
        }));
        return driver_down.add(stream, sent.size(), [&] {
            return api.memcpy_dtoh_async(back.data(), first.native(), back.size(), stream.native());
        });
    }

    /// Carries a chunk both ways, so that the rates leave out what a process sets up once.
    cu::Result<> warm_up(Bytes sent, Bytes back) {
        FERROCU_TRY(carry(sent, back));
        FERROCU_TRY(carry_plainly(sent, back));
        up = down = driver_up = driver_down = {};
        return {};
    }
};

cu::Result<> compare(Bytes sent, Bytes back, std::size_t position) {
    if (std::memcmp(sent.data(), back.data(), sent.size()) == 0) {
        return {};
    }
    const auto [ours, theirs] = std::ranges::mismatch(sent, back);
    return cu::fail(cu::ErrorKind::other, "verify the data",
                    concat("byte ", position + static_cast<std::size_t>(ours - sent.begin()),
                           " went up as ", static_cast<int>(*ours), " and came back as ",
                           static_cast<int>(*theirs)));
}

cu::Result<cu::Context> open_context(const CheckOptions& options) {
    const auto device = FERROCU_TRY(cu::Device::find(options.device));
    if (!options.sms) {
        return cu::Context::primary(device);
    }
    const auto count = cu::detail::parse_number(cu::detail::normalise(*options.sms));
    if (!count || *count > UINT32_MAX) {
        return cu::fail(cu::ErrorKind::invalid_argument, "read --sms",
                        cu::detail::quote(*options.sms) + " is not a number of SMs");
    }
    return cu::Context::partition(device, static_cast<unsigned>(*count));
}

/// Gives how many bytes there were.
cu::Result<std::size_t> verify(Input& input, Trip& trip, bool is_timed) {
    const std::size_t chunk = trip.first.size();
    const auto memory = std::make_unique_for_overwrite<std::byte[]>(2 * chunk);
    const Progress progress;
    for (std::size_t done = 0;;) {
        const Bytes sent = FERROCU_TRY(input.read({memory.get(), chunk}, done));
        const Bytes back(memory.get() + chunk, sent.size());
        if (sent.empty()) {
            return done;
        }
        if (is_timed && done < most_compared) {
            FERROCU_TRY(done == 0 ? trip.warm_up(sent, back) : cu::Result<>());
            FERROCU_TRY(trip.carry_plainly(sent, back));
        }
        FERROCU_TRY(trip.carry(sent, back));
        FERROCU_TRY(compare(sent, back, done));
        done += sent.size();
        Progress::show(format_size(done) + (input.size ? " of " + format_size(*input.size) : ""));
    }
}

cu::Result<> run(const CheckOptions& options) {
    auto input = FERROCU_TRY(Input::open(options));
    const auto context = FERROCU_TRY(open_context(options));
    const auto stream = FERROCU_TRY(cu::Stream::create(context));
    const bool is_simulated = ferrocu_sim() != nullptr;
    const std::string gpu = context.device().description();
    if (!options.json) {
        std::printf("%s%s\n", gpu.c_str(), is_simulated ? " (simulated)" : "");
        std::printf("%s",
                    options.sms ? concat("using ", context.sm_count(), " SMs\n").c_str() : "");
        std::fflush(stdout);
    }

    const std::size_t room = FERROCU_TRY(context.device().free_memory()) / 4;
    const std::size_t chunk = cu::detail::round_up(
        std::min({largest_chunk, room, input.size.value_or(largest_chunk)}) + 1, 4096);
    using Buffer = cu::DeviceBuffer<std::byte>;
    auto first = FERROCU_TRY(Buffer::allocate(stream, chunk));
    auto second = FERROCU_TRY(Buffer::allocate(stream, chunk));
    Trip trip{stream, std::move(first), std::move(second)};
    const std::size_t bytes = FERROCU_TRY(verify(input, trip, !is_simulated));

    if (options.json) {
        print_json({{"gpu", gpu},
                    {"simulated", is_simulated},
                    {"sms", static_cast<long long>(context.sm_count())},
                    {"file", options.file ? Value(*options.file) : Value()},
                    {"upload_rate", is_simulated ? Value() : trip.up.json()},
                    {"driver_upload_rate", trip.driver_up.json()},
                    {"download_rate", is_simulated ? Value() : trip.down.json()},
                    {"driver_download_rate", trip.driver_down.json()},
                    {"verified_bytes", static_cast<long long>(bytes)}});
        return {};
    }
    if (trip.driver_up.bytes != 0) {
        print_table({{"", "ferrocu", "plain driver"},
                     {"upload", trip.up.text(), trip.driver_up.text()},
                     {"download", trip.down.text(), trip.driver_down.text()}});
    }
    std::printf("verified %zu bytes\n", bytes);
    return {};
}

} // namespace

int check(const CheckOptions& options) {
    const auto checked = run(options);
    if (!checked && options.json) {
        print_json({{"error", checked.error().message()}});
    }
    return checked ? 0 : complain(checked.error().message());
}

} // namespace cli
