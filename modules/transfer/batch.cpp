#include "gpu/shapes.hpp"

#include <ferrocu/try.hpp>

import ferrocu.stream.detail;
import ferrocu.memory.raw;
import ferrocu.transfer.routes;

namespace ferrocu {

using namespace detail;

namespace {

/// Each piece gets as many warps as the largest of its class needs, so a class is kept narrow.
std::size_t size_class_of(std::size_t bytes) {
    std::size_t size = 2 * kib;
    while (size < bytes) {
        size *= 8;
    }
    return size;
}

/// Finds the pieces that lie in the library's buffers although they were not given as spans.
void find_overlaps(const Pieces::Group& group, FoundRegions& found) {
    const auto find = [&](MemoryKind kind, std::uint64_t gpu::Move::* side, Access access) {
        if (kind == MemoryKind::pageable || group.has_untracked) {
            for (const gpu::Move& move : group.moves) {
                found.add_overlaps({move.*side, move.bytes, nullptr, 0, kind, access});
            }
        }
    };
    find(group.from, &gpu::Move::from, Access::read);
    find(group.to, &gpu::Move::to, Access::write);
}

} // namespace

void detail::Pieces::remember(const Region& region) {
    if (region.block != nullptr) {
        buffers_.try_emplace({region.block, region.generation}, Touched{region})
            .first->second.footprint.add(region, 1);
    } else if (std::none_of(untracked_.begin(), untracked_.end(), [&](const Region& known) {
                   return known.kind == region.kind && known.access == region.access;
               })) {
        untracked_.push_back(region);
    }
}

Result<std::vector<Region>> detail::Pieces::summarise() const {
    FERROCU_TRY(check_apart());
    std::vector<Region> regions;
    for (const auto& [key, touched] : buffers_) {
        touched.footprint.list(touched.first, regions);
    }
    regions.insert(regions.end(), untracked_.begin(), untracked_.end());
    return regions;
}

Result<std::span<const Region>> detail::Pieces::regions() const {
    const std::scoped_lock lock(summary_.mutex);
    if (!summary_.regions) {
        summary_.regions.emplace(summarise());
    }
    const auto& regions = *summary_.regions;
    return regions ? Result<std::span<const Region>>(*regions) : fail(regions.error());
}

Result<> detail::Pieces::check_host_ranges(Classifier& classifier) const {
    const std::scoped_lock lock(summary_.mutex);
    if (summary_.has_checked_host_ranges) {
        return {};
    }
    // Quicker than the classifier, where many pieces share a page.
    std::array<std::uint64_t, 256> host_pages{};
    for (const Group& group : groups_) {
        if (std::min(group.from, group.to) != MemoryKind::pageable) {
            continue;
        }
        for (const gpu::Move& move : group.moves) {
            const std::uint64_t address = group.from == MemoryKind::pageable ? move.from : move.to;
            const std::uint64_t page = address / huge_page;
            if (std::exchange(host_pages[page % host_pages.size()], page) != page &&
                !classifier.is_near_pageable(address) &&
                FERROCU_TRY(classifier.locate(address)).kind == MemoryKind::device) {
                return fail(device_as_host());
            }
        }
    }
    summary_.has_checked_host_ranges = true;
    return {};
}

Result<> detail::Pieces::add(const Region& from, const Region& to, std::size_t element_size) {
    const auto checked = check_pair(from, to, element_size);
    if (!checked) {
        return fail(checked.error().during(concat("add piece ", count_, " to a batch")));
    }
    if (to.bytes == 0) {
        return {};
    }
    Group wanted{from.kind, to.kind, size_class_of(to.bytes)};
    const auto name = [](const Region& side, const ContextRecord*& context, Block*& block) {
        if (side.kind == MemoryKind::device && side.block != nullptr) {
            context = side.block->owner->context->root;
            block = side.block;
        }
    };
    if (from.kind == to.kind) {
        name(from, wanted.from_context, wanted.from_block);
        name(to, wanted.to_context, wanted.to_block);
    }
    auto group = std::find_if(groups_.begin(), groups_.end(), [&](const Group& each) {
        return each.from == from.kind && each.to == to.kind &&
               each.size_class == wanted.size_class && each.from_context == wanted.from_context &&
               each.to_context == wanted.to_context;
    });
    // Packed at the same alignment as on the GPU, so that the kernel can move whole words.
    const std::uint64_t on_gpu = from.kind == MemoryKind::pageable ? to.address : from.address;
    if (group == groups_.end()) {
        group = groups_.insert(group, wanted);
    }
    summary_.regions.reset();
    summary_.has_checked_host_ranges = false;
    for (const Region& region : {from.as_source(), to}) {
        group->has_untracked |= region.kind != MemoryKind::pageable && region.block == nullptr;
        remember(region);
    }
    auto& moves = group->moves;
    const std::size_t end = moves.empty() ? 0 : moves.back().offset + moves.back().bytes;
    const gpu::Move move{from.address, to.address, to.bytes,
                         end + (on_gpu - end) % gpu::chunk_size};
    filter_.add(move);
    moves.push_back(move);
    ++count_;
    return {};
}

Result<> detail::submit_pieces(const StreamTarget& target, const Pieces& pieces,
                               Classifier&& classifier) {
    if (pieces.size() == 0) {
        return {};
    }
    const auto enqueue = [&](Operation& operation) { return route(operation, pieces); };
    const auto attempt = [&](std::span<const Region> regions) {
        FoundRegions found;
        for (const Pieces::Group& group : pieces.groups()) {
            find_overlaps(group, found);
        }
        return submit(target, regions, enqueue, std::move(classifier), std::move(found));
    };
    return pieces.regions().and_then(attempt).map_error([&](const CudaError& error) {
        return error.during(concat("copy a batch of ", pieces.size(), " pieces"));
    });
}

Batch::Batch() noexcept = default;
Batch::Batch(Batch&& other) noexcept = default;
Batch::~Batch() = default;

Batch::Batch(const Batch& other)
    : pieces_(other.pieces_ ? std::make_unique<Pieces>(*other.pieces_) : nullptr) {}

Batch& Batch::operator=(Batch other) noexcept {
    pieces_.swap(other.pieces_);
    return *this;
}

Result<> Batch::add_regions(const Region& from, const Region& to, std::size_t element_size) {
    return catch_as_error("add a piece to a batch", [&] {
        if (!pieces_) {
            pieces_ = std::make_unique<Pieces>();
        }
        return pieces_->add(from, to, element_size);
    });
}

std::size_t Batch::size() const noexcept {
    return pieces_ ? pieces_->size() : 0;
}

Result<> copy(const Stream& stream, const Batch& batch) {
    return batch.empty() ? Result<>() : submit_pieces(target_of(stream), *batch.pieces_);
}

Result<> copy(const Batch& batch) {
    return batch.empty() ? Result<>() : submit_pieces(blocking_target, *batch.pieces_);
}

} // namespace ferrocu
