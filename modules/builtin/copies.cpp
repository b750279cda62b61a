#include "gpu/shapes.hpp"

import ferrocu.builtin;

namespace ferrocu::detail {

Result<> launch_copy(Operation& operation, const gpu::BoxWindow& job) {
    // A thread for each word, up to the widest.
    return launch_built_in(
        BuiltIn::move_box, operation,
        Grid::covering(divide_up(job.bytes, std::min<std::size_t>(job.width, gpu::chunk_size))),
        &job);
}

Result<> launch_copy(Operation& operation, const gpu::Moves& job) {
    return launch_built_in(BuiltIn::move_pieces, operation,
                           Grid::covering(job.count * job.warps * gpu::warp_size), &job);
}

Result<> launch_copy(Operation& operation, const gpu::Transposition& job) {
    return launch_built_in(BuiltIn::transpose, operation, Grid::covering(job.count), &job);
}

bool is_in_reach(Operation& operation, const Region& region) {
    if (!operation.root.has_built_ins) {
        return false;
    }
    const ContextRecord& root = operation.root;
    if (region.block != nullptr) {
        return region.kind == MemoryKind::pinned ? root.shares_pinned_addresses
                                                 : region.block->owner->context->root == &root;
    }
    const auto found = operation.classifier.locate(region.address);
    if (!found || found->room < region.bytes ||
        (found->kind == MemoryKind::pinned && !root.shares_pinned_addresses)) {
        return false;
    }
    // Pool and mapped memory belong to a GPU and to no context.
    return found->context != nullptr ? found->context == root.handle
                                     : found->ordinal == root.device.ordinal();
}

} // namespace ferrocu::detail
