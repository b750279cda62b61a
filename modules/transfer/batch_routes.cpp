#include "gpu/shapes.hpp"

#include <ferrocu/try.hpp>

import ferrocu.builtin;
import ferrocu.transfer.copy_queue;
import ferrocu.transfer.routes;

namespace ferrocu::detail {
namespace {

using Group = Pieces::Group;
using Moves = std::span<const gpu::Move>;

/// Many pieces are copied by a kernel that reads a table of them. Uploading that and launching cost
/// about as much as this many of the driver's copies.
constexpr std::size_t fewest_tabled = 4;
/// Writing this much of a table takes a few times as long as a launch.
constexpr std::size_t first_tabled = 1200;
/// A piece larger than this is as fast by itself.
constexpr std::size_t largest_tabled = 8 * mib;
/// What one warp copies, in four rounds.
constexpr std::size_t warp_share = 2 * kib;
/// Starting a piece misses the cache, which costs as much as copying this.
constexpr std::size_t piece_effort = 512;
constexpr std::size_t pieces_ahead = 8;

bool has_host_range(const Group& group) {
    return group.from == MemoryKind::pageable || group.to == MemoryKind::pageable;
}

Result<> one_by_one(Operation& operation, const Group& group, Moves moves) {
    for (const gpu::Move& move : moves) {
        FERROCU_TRY(route(operation, Region{move.from, move.bytes, group.from_block, 0, group.from},
                          Region{move.to, move.bytes, group.to_block, 0, group.to}));
    }
    return {};
}

gpu::Moves job_for(const Group& group, std::uint64_t table, std::size_t count) {
    return {table, count, group.size_class / warp_share, 0, 0, 0, gpu::Packed::neither};
}

/// Pieces with one side on the host, laid end to end. The GPU can read their table at `table`.
class PackedPieces final : public StagedCopy {
public:
    PackedPieces(Operation& operation, const Group& group, Moves moves,
                 std::uint64_t table) noexcept
        : StagedCopy(group.from == MemoryKind::pageable ? Direction::up : Direction::down,
                     moves.back().offset + moves.back().bytes - start_of(moves)),
          operation_(operation), group_(group), moves_(moves), table_(table) {
        effort += moves.size() * piece_effort;
    }

    void copy_on_host(std::size_t offset, const Window& window,
                      Stores stores) const noexcept override {
        const std::size_t begin = start_of(moves_) + offset;
        const Moves moves = within(begin, window.bytes);
        for (std::size_t i = 0; i < moves.size(); ++i) {
            if (i + pieces_ahead < moves.size()) {
                const gpu::Move& coming = moves[i + pieces_ahead];
                for (std::size_t at = 0; at < std::min<std::size_t>(coming.bytes, 256); at += 64) {
                    __builtin_prefetch(on_host(coming) + at);
                }
            }
            const gpu::Move& move = moves[i];
            const std::size_t first = std::max<std::size_t>(move.offset, begin);
            const std::size_t end =
                std::min<std::size_t>(move.offset + move.bytes, begin + window.bytes);
            copy_piece_on_host(on_host(move) + (first - move.offset), window.host + (first - begin),
                               end - first, stores);
        }
        fence_stores();
    }

    Result<> enqueue_on_gpu(std::size_t offset, const Window& window) const override {
        const std::size_t begin = start_of(moves_) + offset;
        const Moves moves = within(begin, window.bytes);
        const auto skipped = static_cast<std::size_t>(moves.data() - moves_.data());
        gpu::Moves job = job_for(group_, table_ + skipped * sizeof(gpu::Move), moves.size());
        job.packed = window.device;
        job.begin = begin;
        job.end = begin + window.bytes;
        job.side = direction == Direction::up ? gpu::Packed::from : gpu::Packed::to;
        return launch_copy(operation_, job);
    }

private:
    static std::size_t start_of(Moves moves) noexcept {
        return moves.front().offset / gpu::chunk_size * gpu::chunk_size;
    }

    [[nodiscard]] std::byte* on_host(const gpu::Move& move) const noexcept {
        return reinterpret_cast<std::byte*>(direction == Direction::up ? move.from : move.to);
    }

    /// The pieces that have a byte in the range.
    [[nodiscard]] Moves within(std::size_t begin, std::size_t length) const noexcept {
        const gpu::Move* last = moves_.data() + moves_.size();
        const gpu::Move* first =
            std::upper_bound(moves_.data(), last, begin, [](std::size_t at, const gpu::Move& move) {
                return at < move.offset + move.bytes;
            });
        return {first, std::lower_bound(
                           first, last, begin + length,
                           [](const gpu::Move& move, std::size_t at) { return move.offset < at; })};
    }

    Operation& operation_;
    const Group& group_;
    Moves moves_;
    std::uint64_t table_;
};

/// A group's table, which passes through a ring as data does: each part of it stays there until
/// the work that it describes is done.
class Table final : public StagedCopy {
public:
    Table(Operation& operation, const Group& group, Moves moves) noexcept
        : StagedCopy(Direction::up, moves.size_bytes()), operation_(operation), group_(group),
          moves_(moves) {}

    void copy_on_host(std::size_t offset, const Window& window,
                      Stores stores) const noexcept override {
        copy_host(reinterpret_cast<const std::byte*>(moves_.data()) + offset, window.host,
                  window.bytes, stores);
    }

    Result<> enqueue_on_gpu(std::size_t offset, const Window& window) const override {
        const Moves moves =
            moves_.subspan(offset / sizeof(gpu::Move), window.bytes / sizeof(gpu::Move));
        if (!has_host_range(group_)) {
            return launch_copy(operation_, job_for(group_, window.device, moves.size()));
        }
        auto staged = stage(operation_, PackedPieces(operation_, group_, moves, window.device));
        if (!staged) {
            // Kernels that read this part of the table may be queued, and the ring does not know.
            return synchronize_after(operation_.stream, fail(std::move(staged.error())));
        }
        return *staged ? Result<>() : one_by_one(operation_, group_, moves);
    }

private:
    Operation& operation_;
    const Group& group_;
    Moves moves_;
};

/// Gives the moves that could not be staged.
Result<Moves> copy_by_table(Operation& operation, const Group& group) {
    // A host range may be pinned, and so still be written by the stream's earlier work.
    if (group.from == MemoryKind::pageable) {
        FERROCU_TRY(synchronize_after(operation.stream, {}));
    }
    // Writing a long table takes nearly as long as moving small pieces, so the GPU starts on a
    // part.
    Moves left = group.moves;
    for (std::size_t part = has_host_range(group) ? left.size() : first_tabled; !left.empty();
         part *= 3) {
        const Moves moves = left.first(left.size() < 2 * part ? left.size() : part);
        if (!FERROCU_TRY(stage(operation, Table(operation, group, moves)))) {
            break;
        }
        left = left.subspan(moves.size());
    }
    return left;
}

bool is_reached(Operation& operation, const Group& group) {
    const auto reaches = [&](std::uint64_t address, std::size_t bytes, MemoryKind kind) {
        return kind == MemoryKind::pageable ||
               is_in_reach(operation, {address, bytes, nullptr, 0, kind});
    };
    return !group.has_untracked ||
           std::all_of(group.moves.begin(), group.moves.end(), [&](const gpu::Move& move) {
               return reaches(move.from, move.bytes, group.from) &&
                      reaches(move.to, move.bytes, group.to);
           });
}

bool is_open_to_host(Operation& operation, const Group& group) {
    return operation.root.has_concurrent_managed || !has_host_range(group) ||
           std::none_of(group.moves.begin(), group.moves.end(), [&](const gpu::Move& move) {
               return is_closed_to_host(operation,
                                        group.from == MemoryKind::pageable ? move.from : move.to);
           });
}

bool suits_a_table(const Group& group) {
    const bool is_on_host = group.from <= MemoryKind::pinned && group.to <= MemoryKind::pinned;
    return group.moves.size() >= fewest_tabled && group.size_class <= largest_tabled &&
           !(has_host_range(group) && is_on_host);
}

} // namespace

Result<> route(Operation& operation, const Pieces& pieces) {
    const auto groups = pieces.groups();
    const auto regions = FERROCU_TRY(pieces.regions());
    const bool any_host_range = std::any_of(groups.begin(), groups.end(), has_host_range);
    if (any_host_range) {
        FERROCU_TRY(pieces.check_host_ranges(operation.classifier));
    }
    for (const Group& group : groups) {
        for (std::size_t i = 0;
             i < group.moves.size() && has_host_range(group) && has_queued_copies(); ++i) {
            const gpu::Move& move = group.moves[i];
            FERROCU_TRY(wait_for_queued({move.from, move.bytes, nullptr, 0, group.from},
                                        Region{move.to, move.bytes, nullptr, 0, group.to}));
        }
    }
    // A graph would outlive the ring's copy of the table.
    const bool can_table =
        !FERROCU_TRY(any_host_range ? check_host_rule(operation) : operation.is_captured()) &&
        std::all_of(regions.begin(), regions.end(), [&](const Region& region) {
            return region.kind == MemoryKind::pageable || is_in_reach(operation, region);
        });
    for (const Group& group : groups) {
        Moves left = group.moves;
        if (can_table && suits_a_table(group) && is_reached(operation, group) &&
            is_open_to_host(operation, group)) {
            left = FERROCU_TRY(copy_by_table(operation, group));
        }
        FERROCU_TRY(one_by_one(operation, group, left));
    }
    return {};
}

} // namespace ferrocu::detail
