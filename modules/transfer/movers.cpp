module;

#include "shapes.fatbin.h"
#include "transfer/shapes.hpp"

#include <cuda.h>

module ferrocu.transfer;

import ferrocu.std;
import ferrocu.error;
import ferrocu.device;
import ferrocu.context;
import ferrocu.memory;
import ferrocu.kernel;
import :movers;

extern "C++" namespace ferrocu::detail {
namespace {

constinit BuiltIn box_mover{shapes_fatbin, "ferrocu_move_box"};
constinit BuiltIn pieces_mover{shapes_fatbin, "ferrocu_move_pieces"};

bool sees_pinned_memory(const Lane& lane) {
    return lane.root.device.attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)
               .value_or(0) != 0;
}

} // namespace

Result<> launch_mover(const Lane& lane, const gpu::BoxWindow& job) {
    // A thread for each word, up to the widest.
    return box_mover.launch(
        lane,
        Grid::covering(divide_up(job.bytes, std::min<std::size_t>(job.width, gpu::chunk_size))),
        job);
}

Result<> launch_mover(const Lane& lane, const gpu::Moves& job) {
    return pieces_mover.launch(lane, Grid::covering(job.count * job.warps * gpu::warp_size), job);
}

bool is_in_reach(const Lane& lane, const Region& region) {
    if (!has_built_ins(lane.root.device)) {
        return false;
    }
    if (region.block == nullptr) {
        return Reach(lane).covers(region.address, region.bytes);
    }
    return region.kind == MemoryKind::pinned
               ? sees_pinned_memory(lane)
               : region.block->owner->core->identity().root == &lane.root;
}

bool Reach::covers(std::uint64_t address, std::size_t bytes) {
    if (const auto known = known_.upper_bound(address);
        known != known_.end() && known->second <= address) {
        return bytes <= known->first - address;
    }
    const auto found = locate(address);
    if (!found || found->room < bytes ||
        (found->kind == MemoryKind::pinned && !sees_pinned_memory(lane_))) {
        return false;
    }
    // Pool and mapped memory belong to a GPU and to no context.
    if (found->context != nullptr ? found->context != lane_.root.handle
                                  : found->ordinal != lane_.root.device.ordinal()) {
        return false;
    }
    known_[address + found->room] = address;
    return true;
}

} // namespace ferrocu::detail
