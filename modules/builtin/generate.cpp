#include <ferrocu/try.hpp>

#include "gpu/generators.hpp"

import ferrocu.builtin;

namespace ferrocu::detail {
namespace {

using gpu::chunk_size;
using Bytes = std::span<const std::byte>;

constexpr std::size_t block_size = 256;

/// Many short blocks keep the SMs evenly busy to the end, and need no knowledge of the GPU. A few
/// items for each thread pay for its set-up.
Grid grid_for(std::size_t items) {
    constexpr std::size_t items_per_thread = 8;
    constexpr std::size_t most_blocks = std::size_t{1} << 30U;
    return {std::min(divide_up(items, block_size * items_per_thread), most_blocks), block_size};
}

std::size_t chunks_in(const Region& region) {
    return region.bytes == 0 ? 0 : gpu::Target{region.address, region.bytes}.chunks();
}

tl::unexpected<CudaError> refuse(std::string_view cause) {
    return fail(ErrorKind::invalid_argument, "launch a built-in kernel", cause);
}

/// Fills a region that starts `phase` bytes into the value, from a table of this many chunks.
Result<> fill_from_table(Operation& operation, const Region& to, Bytes value, std::size_t phase,
                         std::size_t period, std::uint64_t table_address = 0) {
    gpu::Fill job{{to.address, to.bytes}, period, table_address, {}};
    if (table_address == 0) {
        // The table starts at the chunk boundary before the region.
        std::size_t next = (phase + chunk_size * value.size() - job.to.skew()) % value.size();
        for (std::byte& each : std::as_writable_bytes(std::span(job.table, period))) {
            each = value[next];
            next = next + 1 == value.size() ? 0 : next + 1;
        }
    }
    Grid grid = grid_for(chunks_in(to));
    grid.blocks.x = round_up(grid.blocks.x, period / std::gcd(period, block_size));
    return launch_built_in(BuiltIn::fill, operation, grid, &job);
}

Result<> check_numbers(const Region& numbers, NumberType type) {
    if (numbers.address % type.size != 0) {
        return refuse(concat(format_address(numbers.address), " is not aligned to ", type.size));
    }
    return {};
}

} // namespace

Result<> launch_fill(Operation& operation, const Region& to, Bytes value) {
    if (to.bytes == 0) {
        return {};
    }
    const std::size_t period = value.size() / std::gcd<std::size_t>(value.size(), chunk_size);
    if (period <= gpu::longest_table) {
        return fill_from_table(operation, to, value, 0, period);
    }
    // One period is too long for a kernel's arguments. Written in pieces, it is the table for the
    // rest.
    const std::size_t head = round_up(to.address, chunk_size) - to.address;
    const std::size_t seeded = std::min(to.bytes, head + period * chunk_size);
    constexpr std::size_t piece_size = (gpu::longest_table - 1) * chunk_size;
    for (std::size_t done = 0; done < seeded; done += piece_size) {
        FERROCU_TRY(fill_from_table(operation, to.part(done, std::min(piece_size, seeded - done)),
                                    value, done, gpu::longest_table));
    }
    return fill_from_table(operation, to.part(seeded, to.bytes - seeded), value, 0, period,
                           to.address + head);
}

Result<> launch_series(Operation& operation, const Region& to, Number start, Number step) {
    FERROCU_TRY(check_numbers(to, start.type));
    const gpu::Series job{
        {to.address, to.bytes}, start.bits, step.bits, start.type.size, start.type.is_floating};
    return to.bytes == 0
               ? Result<>()
               : launch_built_in(BuiltIn::series, operation, grid_for(chunks_in(to)), &job);
}

Result<> launch_random(Operation& operation, const Region& to, Number low, Number high,
                       std::uint64_t seed) {
    const NumberType type = low.type;
    FERROCU_TRY(check_numbers(to, type));
    const auto real = [](Number bound) { return std::bit_cast<double>(bound.bits); };
    const auto whole = [](Number bound) { return static_cast<std::int64_t>(bound.bits); };
    if (type.is_floating && !(std::isfinite(real(low)) && std::isfinite(real(high)))) {
        return refuse("the bounds of the random numbers are not both finite");
    }
    if (type.is_floating ? real(low) > real(high)
        : type.is_signed ? whole(low) > whole(high)
                         : low.bits > high.bits) {
        return refuse("the lower bound of the random numbers is above the upper one");
    }
    const std::uint64_t choices = high.bits - low.bits + 1;
    const gpu::Random job{{to.address, to.bytes},
                          gpu::mix(seed),
                          low.bits,
                          high.bits,
                          choices == 0 ? 0 : (0 - choices) % choices,
                          type.size,
                          type.is_floating};
    return to.bytes == 0
               ? Result<>()
               : launch_built_in(BuiltIn::random, operation, grid_for(chunks_in(to)), &job);
}

Result<> launch_reorder(Operation& operation, const Region& from, const Region& indices,
                        const Region& to, std::size_t element_size, NumberType index,
                        bool is_scatter, const Region& failures) {
    FERROCU_TRY(check_numbers(indices, index));
    const std::size_t count = indices.bytes / index.size;
    const std::size_t in_order = (is_scatter ? from : to).bytes / element_size;
    if (count != in_order) {
        return refuse(concat("there are ", count, " indices for ", in_order,
                             is_scatter ? " source elements" : " destination elements"));
    }
    if (overlap(to, from) || overlap(to, indices)) {
        return refuse(
            concat("the destination overlaps the ", overlap(to, from) ? "source" : "indices"));
    }
    if (count == 0) {
        return {};
    }
    const unsigned word =
        1U << std::countr_zero(from.address | to.address | element_size | chunk_size);
    const gpu::Reorder job{from.address,
                           indices.address,
                           to.address,
                           count,
                           (is_scatter ? to : from).bytes / element_size,
                           element_size / word,
                           word,
                           index.size,
                           index.is_signed,
                           is_scatter,
                           failures.address,
                           operation.capture ? operation.capture->serial()
                                             : operation.timeline->progress()->origin};
    if (operation.capture && failures.address != 0) {
        operation.capture->can_fail = true;
    }
    return launch_built_in(BuiltIn::reorder, operation, grid_for(count * job.words), &job);
}

} // namespace ferrocu::detail
