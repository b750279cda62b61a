#include "gpu/shapes.hpp"
#include "shapes.fatbin.h"

import ferrocu.builtin;

namespace ferrocu::detail {
namespace {

constinit BuiltIn box_kernel{shapes_fatbin, "ferrocu_move_box"};
constinit BuiltIn pieces_kernel{shapes_fatbin, "ferrocu_move_pieces"};

} // namespace

Result<> launch_copy(Operation& operation, const gpu::BoxWindow& job) {
    // A thread for each word, up to the widest.
    return box_kernel.launch(
        operation,
        Grid::covering(divide_up(job.bytes, std::min<std::size_t>(job.width, gpu::chunk_size))),
        job);
}

Result<> launch_copy(Operation& operation, const gpu::Moves& job) {
    return pieces_kernel.launch(operation, Grid::covering(job.count * job.warps * gpu::warp_size),
                                job);
}

bool is_in_reach(Operation& operation, const Region& region) {
    if (!has_built_ins(operation.root.device)) {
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
