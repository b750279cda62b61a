module;

#include <ferrocu/try.hpp>

#include <cuda.h>

module ferrocu.memory;

import ferrocu.std;
import ferrocu.error;
import ferrocu.device;
import ferrocu.context;
import :heap;
import :backing;

extern "C++" namespace ferrocu::detail {
namespace {

/// One run of addresses, so that what is added merges with the free memory before it.
class MappedBacking final : public Backing {
public:
    MappedBacking(const Source& source, std::size_t granule)
        : core_(source.core), ledger_(source.ledger), granule_(granule) {}

    Result<Range> grow(std::size_t needed, std::size_t least,
                       const FreeBelow& free_below) override {
        const std::size_t total = core_->identity().device.properties().total_memory;
        if (needed > total) {
            return fail(CUDA_ERROR_OUT_OF_MEMORY, "allocate");
        }
        for (std::size_t i = 0;; ++i) {
            if (i == reservations_.size()) {
                const std::size_t span = std::max(needed, std::min(total, ledger_->limit.load()));
                reservations_.push_back(
                    FERROCU_TRY(Reservation::create(core_, span + 2 * granule_, granule_)));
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
                ledger_->reserved -= range.size;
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
        FERROCU_TRY(ledger_->reserve(size, granule_));
        // A piece is freed whole or not at all, so one small block must not be able to hold much.
        const std::size_t piece =
            round_up(std::max({16 * mib, size / 32, ledger_->reserved / 256}), granule_);
        if (auto mapped = reservation.map(address, size, piece); !mapped) {
            ledger_->reserved -= size;
            return fail(std::move(mapped.error()));
        }
        return Range{address, size};
    }

    std::shared_ptr<Core> core_;
    std::shared_ptr<Ledger> ledger_;
    std::size_t granule_;
    std::vector<std::shared_ptr<Reservation>> reservations_;
};

class ChunkBacking final : public Backing {
public:
    explicit ChunkBacking(const Source& source)
        : core_(source.core), ledger_(source.ledger), kind_(source.kind) {}

    ~ChunkBacking() override {
        for (auto& [address, chunk] : chunks_) {
            release(std::move(chunk.release));
        }
    }

    Result<Range> grow(std::size_t needed, std::size_t least,
                       const FreeBelow& /*free_below*/) override {
        const std::size_t size = round_up(std::max(needed, least), huge_page);
        FERROCU_TRY(ledger_->reserve(size, huge_page));
        // A copy must lie within one allocation, so the extra keeps chunks from touching.
        auto memory = allocate_raw(core_, kind_, size + block_alignment);
        if (!memory) {
            ledger_->reserved -= size;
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
            ledger_->reserved -= unused.size;
            freed.push_back(unused);
        }
        return {};
    }

private:
    struct Chunk {
        std::size_t size = 0;
        Release release;
    };

    std::shared_ptr<Core> core_;
    std::shared_ptr<Ledger> ledger_;
    MemoryKind kind_;
    std::map<std::uint64_t, Chunk> chunks_;
};

} // namespace

Result<std::shared_ptr<Backing>> make_backing(const Source& source) {
    if (source.kind == MemoryKind::device) {
        if (const std::size_t granule = FERROCU_TRY(mapping_granule(*source.core)); granule != 0) {
            return std::make_shared<MappedBacking>(source, granule);
        }
    }
    return std::make_shared<ChunkBacking>(source);
}

} // namespace ferrocu::detail
