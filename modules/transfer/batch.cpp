#include "gpu/shapes.hpp"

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

} // namespace

void detail::Pieces::remember(const Region& region) {
    if (region.kind != MemoryKind::pageable && (region.block != nullptr || count_ == 0) &&
        (known_.emplace(region.block, region.generation).second || region.block == nullptr)) {
        regions_.push_back(region);
    }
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
    if (is_between_gpus(from, to)) {
        wanted.from_peer = from.block;
        wanted.to_peer = to.block;
    }
    auto group = std::find_if(groups_.begin(), groups_.end(), [&](const Group& each) {
        return each.from == from.kind && each.to == to.kind &&
               each.size_class == wanted.size_class && each.from_peer == wanted.from_peer &&
               each.to_peer == wanted.to_peer;
    });
    // Packed at the same alignment as on the GPU, so that the kernel can move whole words.
    const std::uint64_t on_gpu = from.kind == MemoryKind::pageable ? to.address : from.address;
    if (group == groups_.end()) {
        group = groups_.insert(group, wanted);
    }
    for (const Region* region : {&from, &to}) {
        group->has_untracked |= region->kind != MemoryKind::pageable && region->block == nullptr;
        remember(*region);
    }
    auto& moves = group->moves;
    const std::size_t end = moves.empty() ? 0 : moves.back().offset + moves.back().bytes;
    moves.push_back({from.address, to.address, to.bytes, end + (on_gpu - end) % gpu::chunk_size});
    ++count_;
    return {};
}

Result<> detail::submit_pieces(const StreamTarget& target, const Pieces& pieces,
                               Classifier&& classifier) {
    if (pieces.size() == 0) {
        return {};
    }
    const auto enqueue = [&](Operation& operation) { return route(operation, pieces); };
    return submit(target, pieces.regions(), enqueue, std::move(classifier))
        .map_error([&](const CudaError& error) {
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
