#include <ferrocu/try.hpp>

import ferrocu.trace;
import ferrocu.stream.detail;
import ferrocu.memory.raw;
import ferrocu.builtin;
import ferrocu.transfer;
import ferrocu.array;

namespace ferrocu::detail {
namespace {

/// Small enough to stay in the cache between being computed and being uploaded.
constexpr std::size_t tabulated_chunk = mib;

Result<> as_part_of(Result<> result, const char* action, const Region& to) {
    return std::move(result).map_error([&](const CudaError& error) {
        return error.during(
            concat(action, " ", format_size(to.bytes), " of ", name_of(to.kind), " memory"));
    });
}

/// Queues the work, unless there are no elements at all.
template <class Work>
Result<> queue(const Stream& stream, std::span<const Region> regions, const Work& work) {
    const auto checked = [&](Operation& operation) {
        return check_kernel_access(operation.root, regions).and_then([&] {
            return work(operation);
        });
    };
    return std::all_of(regions.begin(), regions.end(),
                       [](const Region& each) { return each.bytes == 0; })
               ? check_alive(regions)
               : submit(target_of(stream), regions, checked);
}

Result<> queue_random(const Stream& stream, const Region& to, Number low, Number high,
                      std::uint64_t seed) {
    return queue(stream, {&to, 1}, [&](Operation& operation) {
        return launch_random(operation, to, low, high, seed);
    });
}

/// Sorts numbers by their bits, a byte at a time, in linear time. Gives
/// the one of the two arrays that they end in.
template <class Bits>
void* radix_sort(void* numbers, void* spare, std::size_t count, NumberType type) {
    constexpr unsigned width = 8 * sizeof(Bits);
    constexpr Bits sign = Bits{1} << (width - 1);
    const Bits flip_if_positive = type.is_signed ? sign : 0;
    // Among negative floats, a larger bit pattern is a smaller value.
    const Bits flip_if_negative = type.is_floating ? static_cast<Bits>(~Bits{0}) : flip_if_positive;
    auto* from = static_cast<Bits*>(numbers);
    auto* to = static_cast<Bits*>(spare);
    for (unsigned shift = 0; shift < width; shift += 8, std::swap(from, to)) {
        const auto digit = [=](Bits bits) {
            const Bits key = bits ^ ((bits & sign) != 0 ? flip_if_negative : flip_if_positive);
            return static_cast<std::uint8_t>(key >> shift);
        };
        std::array<std::size_t, 256> next{};
        for (std::size_t i = 0; i < count; ++i) {
            ++next[digit(from[i])];
        }
        for (std::size_t start = 0; std::size_t& place : next) {
            start += std::exchange(place, start);
        }
        for (std::size_t i = 0; i < count; ++i) {
            to[next[digit(from[i])]++] = from[i];
        }
    }
    return from;
}

Result<> sort_random(const Stream& stream, const Region& to, Number low, Number high,
                     std::uint64_t seed) {
    FERROCU_TRY(check_host_access(stream, to, "fill"));
    const LibraryRange range("sort random numbers");
    const NumberType type = low.type;
    const auto numbers = FERROCU_TRY(allocate_on_host(to.bytes, type.size));
    const auto spare = FERROCU_TRY(allocate_on_host(to.bytes, type.size));
    FERROCU_TRY(queue_random(stream, to, low, high, seed));
    FERROCU_TRY(copy_bytes(&stream, to, host_region(numbers.get(), to.bytes), 1));
    constexpr std::array sorts{radix_sort<std::uint8_t>, radix_sort<std::uint16_t>,
                               radix_sort<std::uint32_t>, radix_sort<std::uint64_t>};
    const void* sorted = sorts[std::bit_width(type.size) - 1](numbers.get(), spare.get(),
                                                              to.bytes / type.size, type);
    return copy_bytes(&stream, host_region(sorted, to.bytes), to, 1);
}

Result<> tabulate(const Stream& stream, const Region& to, std::size_t size,
                  const Tabulator& tabulator) {
    FERROCU_TRY(check_host_access(stream, to, "fill"));
    const std::size_t step = std::min(to.bytes, round_up(tabulated_chunk, size));
    const auto chunk = FERROCU_TRY(allocate_on_host(step, 1));
    for (std::size_t done = 0; done < to.bytes; done += step) {
        const Region part = to.part(done, std::min(step, to.bytes - done));
        tabulator(done / size, part.bytes / size, chunk.get());
        FERROCU_TRY(copy_bytes(&stream, host_region(chunk.get(), part.bytes), part, size));
    }
    return {};
}

} // namespace

Result<> write_series(const Stream& stream, const Region& to, Number start, Number step) {
    const auto work = [&](Operation& operation) {
        return launch_series(operation, to, start, step);
    };
    return as_part_of(queue(stream, {&to, 1}, work), "put a series in", to);
}

Result<> write_random(const Stream& stream, const Region& to, Number low, Number high,
                      std::uint64_t seed) {
    return as_part_of(queue_random(stream, to, low, high, seed), "put random numbers in", to);
}

Result<> write_sorted_random(const Stream& stream, const Region& to, Number low, Number high,
                             std::uint64_t seed) {
    return as_part_of(sort_random(stream, to, low, high, seed), "put sorted random numbers in", to);
}

Result<> write_tabulated(const Stream& stream, const Region& to, std::size_t element_size,
                         const Tabulator& tabulator) {
    const auto work = [&] { return tabulate(stream, to, element_size, tabulator); };
    return as_part_of(catch_as_error("fill", work), "tabulate a function in", to);
}

Result<> write_reordered(const Stream& stream, Reordering reordering, const Region& from,
                         const Region& indices, const Region& to, std::size_t element_size,
                         NumberType index, OutOfRange out_of_range) {
    const bool is_gather = reordering == Reordering::gather;
    const auto attempt = [&]() -> Result<> {
        Region failures;
        if (out_of_range == OutOfRange::fail && indices.bytes != 0) {
            failures = FERROCU_TRY(index_failure_table(*timeline_of(stream).context()));
        }
        const std::array regions{from.as_source(), indices.as_source(), to,
                                 failures.as(Access::none)};
        return queue(stream, regions, [&](Operation& operation) {
            return launch_reorder(operation, from, indices, to, element_size, index, !is_gather,
                                  failures);
        });
    };
    return as_part_of(attempt(), is_gather ? "gather into" : "scatter into", to);
}

} // namespace ferrocu::detail
