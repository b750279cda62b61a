#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.memory.mapping;
import ferrocu.memory.raw;
import ferrocu.memory.backing;

namespace ferrocu::detail {
namespace {

/// Long runs of addresses, so that what is added merges with the free memory before it.
class MappedBacking final : public Backing {
public:
    MappedBacking(const AllocatorImpl& allocator, std::size_t granule, std::size_t piece)
        : context_(allocator.context), counters_(allocator.counters), granule_(granule),
          piece_(round_up(piece, granule)) {}

    Result<Range> grow(std::size_t needed, std::size_t least, FreeBelow free_below) override {
        if (needed > context_->device.properties().total_memory) {
            return fail(CUDA_ERROR_OUT_OF_MEMORY, "allocate");
        }
        // The gap that takes the least new memory, and the lowest of those.
        auto best = gaps_.end();
        std::size_t missing = needed;
        for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
            const std::size_t lacks = needed - std::min(needed - 1, free_below(gap->first));
            if (lacks <= gap->second && (best == gaps_.end() || lacks < missing)) {
                best = gap;
                missing = lacks;
            }
        }
        if (best == gaps_.end()) {
            best = FERROCU_TRY(reserve(needed));
        }
        const Range added{best->first,
                          std::min(round_up(std::max(missing, least), granule_), best->second)};
        const auto reservation = reservation_at(added.address);
        const auto tidy = gsl::finally([&] { drop_if_empty(reservation); });
        auto charge = FERROCU_TRY(counters_->reserve(added.size, granule_));
        FERROCU_TRY(reservation->second->map(added.address, added.size,
                                             [&](std::size_t /*offset*/) { return piece_; }));
        charge.keep();
        if (auto rest = gaps_.extract(best); rest.mapped() != added.size) {
            rest.key() += added.size;
            rest.mapped() -= added.size;
            gaps_.insert(std::move(rest));
        }
        return added;
    }

    Result<> shrink(Range unused, std::size_t wanted, Range& freed) override {
        const auto reservation = reservation_at(unused.address);
        const auto tidy = gsl::finally([&] { drop_if_empty(reservation); });
        // From the top down, so that later growth joins what is left.
        for (std::uint64_t end = unused.end(); freed.size < wanted;) {
            const Reservation::Pieces& pieces = reservation->second->pieces();
            const auto above = pieces.lower_bound(end);
            if (above == pieces.begin() || std::prev(above)->first < unused.address) {
                break;
            }
            const Range piece{std::prev(above)->first, std::prev(above)->second};
            end = piece.address;
            if (piece.end() <= unused.end()) {
                Gaps gap{{piece.address, piece.size}};
                FERROCU_TRY(reservation->second->unmap(piece.address));
                counters_->reserved -= piece.size;
                freed = {piece.address, freed.size + piece.size};
                add_gap(gap);
            }
        }
        return {};
    }

private:
    using Gaps = std::map<std::uint64_t, std::size_t>;
    using Reservations = std::map<std::uint64_t, std::shared_ptr<Reservation>>;

    Result<Gaps::iterator> reserve(std::size_t needed) {
        const std::size_t wanted = std::min(
            {context_->device.properties().total_memory, counters_->limit.load(), address_share()});
        // The last granule is left out, so that no block runs on into a neighbouring reservation.
        auto made = Reservation::create(context_, std::max(needed, wanted) + granule_, granule_);
        if (!made && made.error().kind() == ErrorKind::out_of_memory && wanted > needed) {
            made = Reservation::create(context_, needed + granule_, granule_);
        }
        const auto reservation = FERROCU_TRY(std::move(made));
        reservations_[reservation->address()] = reservation;
        return gaps_.emplace(reservation->address(), reservation->size() - granule_).first;
    }

    [[nodiscard]] Reservations::iterator reservation_at(std::uint64_t address) {
        return std::prev(reservations_.upper_bound(address));
    }

    /// Addresses can run out too.
    void drop_if_empty(Reservations::iterator reservation) noexcept {
        if (reservation->second->pieces().empty()) {
            gaps_.erase(reservation->first);
            reservations_.erase(reservation);
        }
    }

    /// Takes the one gap in `single`, which was made ahead so that this cannot fail.
    void add_gap(Gaps& single) noexcept {
        const auto gap = gaps_.insert(single.extract(single.begin())).position;
        if (const auto above = gaps_.find(gap->first + gap->second); above != gaps_.end()) {
            gap->second += above->second;
            gaps_.erase(above);
        }
        if (gap != gaps_.begin()) {
            if (const auto below = std::prev(gap); below->first + below->second == gap->first) {
                below->second += gap->second;
                gaps_.erase(gap);
            }
        }
    }

    ContextRef context_;
    std::shared_ptr<UsageCounters> counters_;
    std::size_t granule_;
    std::size_t piece_;
    Reservations reservations_;
    /// The reserved addresses that have no memory.
    Gaps gaps_;
};

/// Separate allocations, which do not merge.
class ChunkBacking final : public Backing {
public:
    explicit ChunkBacking(const AllocatorImpl& allocator)
        : context_(allocator.context), counters_(allocator.counters), kind_(allocator.kind) {}

    Result<Range> grow(std::size_t needed, std::size_t least, FreeBelow /*free_below*/) override {
        const std::size_t size = kind_ == MemoryKind::pinned
                                     ? pinned_chunk_for(needed, least)
                                     : round_up(std::max(needed, least), huge_page);
        auto charge = FERROCU_TRY(counters_->reserve(size, huge_page));
        // cuMemcpy refuses a range that spans two allocations. The padding keeps chunks from being
        // adjacent, and so from merging.
        ReleaseOnDrop frees({});
        auto memory = FERROCU_TRY(allocate_raw(context_, kind_, size + block_alignment));
        frees.job() = std::move(memory.release);
        chunks_.emplace(memory.address, Chunk{size, std::move(frees)});
        charge.keep();
        largest_ = std::max(largest_, size);
        return Range{memory.address, size};
    }

    Result<> shrink(Range unused, std::size_t /*wanted*/, Range& freed) override {
        if (const auto found = chunks_.find(unused.address);
            found != chunks_.end() && found->second.size == unused.size) {
            chunks_.erase(found);
            counters_->reserved -= unused.size;
            freed = unused;
        }
        return {};
    }

private:
    struct Chunk {
        std::size_t size = 0;
        ReleaseOnDrop frees;
    };

    /// A whole number of such blocks, so that many of one size waste nothing.
    [[nodiscard]] std::size_t pinned_chunk_for(std::size_t needed, std::size_t least) const {
        // Without rounding, every new largest size would add a chunk.
        if (needed > largest_ && least != 0) {
            return std::max(std::bit_ceil(needed), huge_page);
        }
        const std::size_t wanted = std::max(least, huge_page);
        return std::max(needed, wanted - wanted % needed);
    }

    ContextRef context_;
    std::shared_ptr<UsageCounters> counters_;
    MemoryKind kind_;
    std::size_t largest_ = 0;
    std::map<std::uint64_t, Chunk> chunks_;
};

} // namespace

Result<std::shared_ptr<Backing>> make_backing(const AllocatorImpl& allocator, std::size_t piece) {
    if (allocator.kind == MemoryKind::device) {
        if (const std::size_t granule = FERROCU_TRY(mapping_granule(*allocator.context));
            granule != 0) {
            return std::make_shared<MappedBacking>(allocator, granule, piece);
        }
    }
    return std::make_shared<ChunkBacking>(allocator);
}

} // namespace ferrocu::detail
