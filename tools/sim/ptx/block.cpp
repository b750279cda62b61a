// A block's warps, and its barriers.
#include "warp.hpp"

#include <utility>

namespace ferrocu::sim::ptx {

Block::Block(Grid& whole) : grid(whole), shared(grid.kernel.shared, grid.launch.shared_bytes) {
    const auto& [x, y, z] = grid.launch.block;
    for (unsigned warp = 0; warp * warp_size < x * y * z; ++warp) {
        warps.emplace_back(*this, warp);
    }
}

void Block::start(U64 place) {
    number = place;
    shared.start();
    barriers_ = {};
    of_exited_ = {};
    live_warps = static_cast<unsigned>(warps.size());
    const auto& [x, y, z] = grid.launch.block;
    for (Warp& warp : warps) {
        warp.start(static_cast<Mask>(low_bits(x * y * z - warp.index * warp_size)));
    }
}

bool Block::take_turn() {
    bool has_run = false;
    const U64 first = (grid.launch.seed + number) % warps.size();
    for (std::size_t i = 0; i < warps.size(); ++i) {
        has_run |= warps[(first + i) % warps.size()].take_turn();
    }
    return has_run;
}

void Block::arrive(Warp& warp, U32 barrier, U32 expected, bool waits) {
    Barrier& met = barriers_[barrier % barriers_.size()];
    ++met.arrived;
    met.expected = expected == warps.size() ? 0 : expected;
    met.waiting |= Mask{waits} << warp.index;
    met.votes += static_cast<U32>(std::popcount(warp.votes & warp.live));
    met.voters += static_cast<U32>(std::popcount(warp.live));
    shared.release(warp.index, met.clocks);
    release_if_met(met);
}

void Block::warp_has_exited(const Warp& warp) {
    --live_warps;
    shared.release(warp.index, of_exited_);
    for (Barrier& barrier : barriers_) {
        release_if_met(barrier);
    }
}

void Block::release_if_met(Barrier& barrier) {
    if (barrier.arrived == 0 ||
        barrier.arrived < (barrier.expected != 0 ? barrier.expected : live_warps)) {
        return;
    }
    const Barrier met = std::exchange(barrier, {});
    votes = met.votes;
    voters = met.voters;
    for_lanes(met.waiting, [&](unsigned warp) {
        shared.acquire(warp, met.clocks);
        shared.acquire(warp, of_exited_);
        warps[warp].pass_barrier();
    });
}

} // namespace ferrocu::sim::ptx
