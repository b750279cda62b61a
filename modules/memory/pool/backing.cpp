#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.memory.mapping;
import ferrocu.memory.raw;
import ferrocu.memory.backing;

namespace ferrocu::detail {
namespace {

/// One run of addresses, so that what is added merges with the free memory before it.
class MappedBacking final : public Backing {
public:
    MappedBacking(const AllocatorImpl& allocator, std::size_t granule)
        : context_(allocator.context), counters_(allocator.counters), granule_(granule) {}

    Result<Range> grow(std::size_t needed, std::size_t least,
                       const FreeBelow& free_below) override {
        const std::size_t total = context_->device.properties().total_memory;
        if (needed > total) {
            return fail(CUDA_ERROR_OUT_OF_MEMORY, "allocate");
        }
        for (std::size_t i = 0;; ++i) {
            if (i == reservations_.size()) {
                const std::size_t span = std::max(needed, std::min(total, counters_->limit.load()));
                reservations_.push_back(
                    FERROCU_TRY(Reservation::create(context_, span + 2 * granule_, granule_)));
            }
            for (const Range& gap : gaps_of(*reservations_[i])) {
                const std::size_t missing = needed - std::min(needed - 1, free_below(gap.address));
                if (missing <= gap.size) {
                    return map(*reservations_[i], gap.address,
                               std::min(round_up(std::max(missing, least), granule_), gap.size));
                }
            }
        }
    }

    Result<> shrink(Range unused, std::vector<Range>& freed) override {
        for (const auto& reservation : reservations_) {
            const Reservation::Pieces& pieces = reservation->pieces();
            auto piece = pieces.lower_bound(unused.address);
            while (piece != pieces.end() && piece->first + piece->second <= unused.end()) {
                const Range range{piece->first, piece->second};
                ++piece;
                FERROCU_TRY(reservation->unmap(range.address));
                counters_->reserved -= range.size;
                freed.push_back(range);
            }
        }
        return {};
    }

private:
    /// The last granule is left out, so that no block runs on into a neighbouring reservation.
    [[nodiscard]] std::vector<Range> gaps_of(const Reservation& reservation) const {
        std::vector<Range> gaps;
        std::uint64_t start = reservation.address();
        for (const auto& [address, size] : reservation.pieces()) {
            if (address > start) {
                gaps.push_back({start, address - start});
            }
            start = address + size;
        }
        gaps.push_back({start, reservation.address() + reservation.size() - granule_ - start});
        return gaps;
    }

    Result<Range> map(Reservation& reservation, std::uint64_t address, std::size_t size) {
        FERROCU_TRY(counters_->reserve(size, granule_));
        // A piece is freed whole or not at all, so one small block must not be able to hold much.
        const std::size_t piece =
            round_up(std::max({16 * mib, size / 32, counters_->reserved / 256}), granule_);
        if (auto mapped = reservation.map(address, size, piece); !mapped) {
            counters_->reserved -= size;
            return fail(std::move(mapped.error()));
        }
        return Range{address, size};
    }

    ContextRef context_;
    std::shared_ptr<UsageCounters> counters_;
    std::size_t granule_;
    std::vector<std::shared_ptr<Reservation>> reservations_;
};

class ChunkBacking final : public Backing {
public:
    explicit ChunkBacking(const AllocatorImpl& allocator)
        : context_(allocator.context), counters_(allocator.counters), kind_(allocator.kind) {}

    ~ChunkBacking() override {
        for (auto& [address, chunk] : chunks_) {
            release(std::move(chunk.release));
        }
    }

    Result<Range> grow(std::size_t needed, std::size_t least,
                       const FreeBelow& /*free_below*/) override {
        const std::size_t size = round_up(std::max(needed, least), huge_page);
        FERROCU_TRY(counters_->reserve(size, huge_page));
        // cuMemcpy refuses a range that spans two allocations. The padding keeps chunks from being
        // adjacent, and so from merging.
        auto memory = allocate_raw(context_, kind_, size + block_alignment);
        if (!memory) {
            counters_->reserved -= size;
            return fail(std::move(memory.error()));
        }
        chunks_[memory->address] = {size, std::move(memory->release)};
        return Range{memory->address, size};
    }

    Result<> shrink(Range unused, std::vector<Range>& freed) override {
        if (const auto found = chunks_.find(unused.address);
            found != chunks_.end() && found->second.size == unused.size) {
            release(std::move(found->second.release));
            chunks_.erase(found);
            counters_->reserved -= unused.size;
            freed.push_back(unused);
        }
        return {};
    }

private:
    struct Chunk {
        std::size_t size = 0;
        Release release;
    };

    ContextRef context_;
    std::shared_ptr<UsageCounters> counters_;
    MemoryKind kind_;
    std::map<std::uint64_t, Chunk> chunks_;
};

} // namespace

Result<std::shared_ptr<Backing>> make_backing(const AllocatorImpl& allocator) {
    if (allocator.kind == MemoryKind::device) {
        if (const std::size_t granule = FERROCU_TRY(mapping_granule(*allocator.context));
            granule != 0) {
            return std::make_shared<MappedBacking>(allocator, granule);
        }
    }
    return std::make_shared<ChunkBacking>(allocator);
}

} // namespace ferrocu::detail
