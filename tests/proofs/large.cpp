// Arrays whose sizes and indices need more than 32 bits.
#include <ferrocu_sim.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <span>
#include <thread>
#include <vector>

#include "load.hpp"

namespace load {
namespace {

/// The simulator keeps device memory on the host, so there each array is a small fraction.
bool is_simulated() {
    return ferrocu_sim() != nullptr;
}

/// Calls `work(first, last)` for a share of the indices on each core.
template <class Work>
void on_every_core(std::size_t count, const Work& work) {
    const std::size_t cores = std::max(1U, std::thread::hardware_concurrency());
    std::vector<std::jthread> threads;
    threads.reserve(cores);
    for (std::size_t core = 0; core < cores; ++core) {
        threads.emplace_back(work, count * core / cores, count * (core + 1) / cores);
    }
}

template <class T, class Value>
void write(cu::HostArray<T>& array, const Value& value) {
    on_every_core(array.size(), [&, data = array.data()](std::size_t first, std::size_t last) {
        for (std::size_t i = first; i < last; ++i) {
            data[i] = static_cast<T>(value(i));
        }
    });
}

template <class T, class Value>
cu::Result<> verify(const char* what, const cu::HostArray<T>& array, const Value& value) {
    std::atomic<std::size_t> wrong = 0;
    on_every_core(array.size(), [&, data = array.data()](std::size_t first, std::size_t last) {
        std::size_t count = 0;
        for (std::size_t i = first; i < last; ++i) {
            count += data[i] != static_cast<T>(value(i)) ? 1 : 0;
        }
        wrong += count;
    });
    std::printf("%s: %zu of %zu elements are wrong\n", what, wrong.load(), array.size());
    return require(wrong == 0, what, "the bytes are wrong");
}

constexpr auto known = [](std::size_t i) { return scramble(i); };
constexpr auto zero = [](std::size_t) { return 0; };

/// In GB/s, by the host's clock.
template <class From, class To>
cu::Result<double> rate_of(const cu::Stream& stream, const From& from, const To& to) {
    FERROCU_TRY(stream.synchronize());
    const auto start = std::chrono::steady_clock::now();
    FERROCU_TRY(cu::copy(stream, from, to));
    FERROCU_TRY(stream.synchronize());
    const cu::Seconds taken = std::chrono::steady_clock::now() - start;
    return static_cast<double>(from.size_bytes()) / taken.count() / 1e9;
}

} // namespace

cu::Result<> run_transfer(const cu::Context& context) {
    using Word = std::uint64_t;
    constexpr std::size_t parts = 10;
    const std::size_t part = (std::size_t{1} << (is_simulated() ? 20U : 30U)) / sizeof(Word);
    const auto stream = FERROCU_TRY(cu::Stream::create(context));
    auto host = FERROCU_TRY(cu::HostArray<Word>::allocate(parts * part));
    auto device = FERROCU_TRY(cu::DeviceBuffer<Word>::allocate(stream, host.size()));
    write(host, known);

    cu::Result<> verdict;
    for (const bool is_upload : {true, false}) {
        const auto rate = [&](std::size_t offset, std::size_t count) -> cu::Result<double> {
            const auto here = std::span(host).subspan(offset, count);
            const auto there = FERROCU_TRY(device.slice(offset, count));
            return is_upload ? rate_of(stream, here, there) : rate_of(stream, there, here);
        };
        std::vector<double> of_parts(parts);
        for (std::size_t i = 0; i < parts; ++i) {
            of_parts[i] = FERROCU_TRY(rate(i * part, part));
        }
        std::ranges::sort(of_parts);
        // So that only the long transfer can have put the right bytes there.
        if (is_upload) {
            FERROCU_TRY(cu::fill(stream, device, 0));
        } else {
            write(host, zero);
        }
        const double of_whole = FERROCU_TRY(rate(0, host.size()));
        if (!is_simulated()) {
            const char* way = is_upload ? "upload" : "download";
            std::printf("%s: 10 GiB at %.1f GB/s, 1 GiB at %.1f GB/s (the median of %zu)\n", way,
                        of_whole, of_parts[parts / 2], parts);
            if (verdict) {
                verdict = require(of_whole >= 0.9 * of_parts[parts / 2], way,
                                  "10 GiB goes at under 90% of the rate of 1 GiB");
            }
        }
    }
    FERROCU_TRY(verify("round trip", host, known));
    return verdict;
}

cu::Result<> run_huge(const cu::Context& context) {
    using Half = std::uint16_t;
    constexpr Half background = 0x1234;
    const std::size_t side = is_simulated() ? 1024 : 65536;
    const cu::Dim3 shape(side + 64, side + 4);
    const std::size_t count = shape.x * shape.y;
    const auto stream = FERROCU_TRY(cu::Stream::create(context));
    auto host = FERROCU_TRY(cu::HostArray<Half>::allocate(count));
    const auto holds = [&](const char* what, const auto& memory, const auto& value) {
        write(host, zero);
        return cu::copy(stream, memory, host).and_then([&] { return verify(what, host, value); });
    };

    write(host, known);
    const auto source = FERROCU_TRY(cu::upload(stream, host));
    auto target = FERROCU_TRY(cu::upload(stream, source));
    FERROCU_TRY(holds("copy", target, known));

    FERROCU_TRY(cu::fill(stream, FERROCU_TRY(target.slice(1, count - 2)), background));
    FERROCU_TRY(holds("fill", target, [&](std::size_t i) {
        return i == 0 || i == count - 1 ? known(i) : background;
    }));

    // A wide box has more than 2^32 elements itself; a narrow one only reaches that far.
    for (const std::size_t width : {shape.x - 8, std::size_t{3}}) {
        const cu::Dim3 extent(width, shape.y - 2);
        const auto boxed = [&](std::size_t i) {
            const bool is_inside = i % shape.x < extent.x && i / shape.x < extent.y;
            return is_inside ? known(i + 2 * shape.x + 5) : background;
        };
        FERROCU_TRY(cu::fill(stream, target, background));
        FERROCU_TRY(cu::copy_box(stream, source, {shape, {5, 2}}, target, {shape}, extent));
        FERROCU_TRY(holds("box on the GPU", target, boxed));
        write(host, [&](std::size_t) { return background; });
        FERROCU_TRY(cu::copy_box(stream, source, {shape, {5, 2}}, host, {shape}, extent));
        FERROCU_TRY(verify("box to the host", host, boxed));
    }

    auto vector = FERROCU_TRY(cu::DeviceVector<Half>::allocate(stream));
    while (vector.size() < count) {
        const std::size_t added = std::min(3 * vector.size() + 1001, count - vector.size());
        FERROCU_TRY(vector.append(FERROCU_TRY(source.slice(vector.size(), added))));
    }
    return holds("growth", vector, known);
}

} // namespace load
