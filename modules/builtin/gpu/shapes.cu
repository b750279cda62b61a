#include "shapes.hpp"

using namespace ferrocu::gpu;

namespace {

struct Directly {
    __device__ U8* operator()(U64 address, U64 /*bytes*/) const {
        return reinterpret_cast<U8*>(address);
    }
};

} // namespace

extern "C" __global__ void ferrocu_move_box(BoxWindow job) {
    move_box(job, this_thread(), Directly{});
}

extern "C" __global__ void ferrocu_move_pieces(Moves job) {
    move_pieces(job, this_thread(), Directly{});
}

extern "C" __global__ void ferrocu_transpose(Transposition job) {
    transpose(job, this_thread(), Directly{});
}
