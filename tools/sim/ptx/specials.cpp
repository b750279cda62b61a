// The special registers that stay the same while a thread runs.
#include "decoder.hpp"

#include <algorithm>

namespace ferrocu::sim::ptx {
namespace {

template <std::size_t Axis>
U64 coordinate(U64 index, const std::array<U32, 3>& sides) {
    for (std::size_t axis = 0; axis != Axis; ++axis) {
        index /= sides[axis];
    }
    return index % sides[Axis];
}

U64 own_bit(const Position& at) {
    return U64{1} << at.thread % warp_size;
}

U64 all_shared(const Position& at) {
    U64 bytes = at.launch.shared_bytes;
    for (const SharedVariable& each : at.kernel.shared) {
        bytes += each.offset != reserved_shared.offset ? each.size : 0;
    }
    return bytes;
}

} // namespace

SpecialRegister special_register(std::string_view name) {
    using At = const Position&;
    static constexpr std::pair<std::string_view, SpecialRegister> table[] = {
        {"%tid.x", [](At at) { return coordinate<0>(at.thread, at.launch.block); }},
        {"%tid.y", [](At at) { return coordinate<1>(at.thread, at.launch.block); }},
        {"%tid.z", [](At at) { return coordinate<2>(at.thread, at.launch.block); }},
        {"%ctaid.x", [](At at) { return coordinate<0>(at.block, at.launch.grid); }},
        {"%ctaid.y", [](At at) { return coordinate<1>(at.block, at.launch.grid); }},
        {"%ctaid.z", [](At at) { return coordinate<2>(at.block, at.launch.grid); }},
        {"%ntid.x", [](At at) -> U64 { return at.launch.block[0]; }},
        {"%ntid.y", [](At at) -> U64 { return at.launch.block[1]; }},
        {"%ntid.z", [](At at) -> U64 { return at.launch.block[2]; }},
        {"%nctaid.x", [](At at) -> U64 { return at.launch.grid[0]; }},
        {"%nctaid.y", [](At at) -> U64 { return at.launch.grid[1]; }},
        {"%nctaid.z", [](At at) -> U64 { return at.launch.grid[2]; }},
        {"%laneid", [](At at) -> U64 { return at.thread % warp_size; }},
        {"%warpid", [](At at) -> U64 { return at.thread / warp_size; }},
        {"%nwarpid", [](At) -> U64 { return 64; }},
        {"%smid", [](At at) -> U64 { return at.launch.sms[at.block % at.launch.sms.size()]; }},
        {"%nsmid", [](At at) -> U64 { return *std::ranges::max_element(at.launch.sms) + U64{1}; }},
        {"%gridid", [](At at) { return at.launch.number; }},
        {"%lanemask_eq", own_bit},
        {"%lanemask_lt", [](At at) { return own_bit(at) - 1; }},
        {"%lanemask_le", [](At at) { return 2 * own_bit(at) - 1; }},
        {"%lanemask_ge", [](At at) { return ~(own_bit(at) - 1); }},
        {"%lanemask_gt", [](At at) { return ~(2 * own_bit(at) - 1); }},
        {"%dynamic_smem_size", [](At at) -> U64 { return at.launch.shared_bytes; }},
        {"%total_smem_size", all_shared},
        {"%reserved_smem_offset_1", [](At) -> U64 { return reserved_shared.offset; }},
        // Cooperative groups find the grid's barrier in these.
        {"%envreg0", [](At) -> U64 { return 0; }},
        {"%envreg1", [](At at) { return at.launch.workspace >> 32U; }},
        {"%envreg2", [](At at) { return at.launch.workspace; }},
    };
    for (const auto& [known, read] : table) {
        if (known == name) {
            return read;
        }
    }
    return nullptr;
}

} // namespace ferrocu::sim::ptx
