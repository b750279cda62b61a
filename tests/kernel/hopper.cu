// Kernels for compute 9.0.
#include <cooperative_groups.h>
#include <cuda.h>

extern "C" __global__ void count_blocks(unsigned* count) {
    if (threadIdx.x == 0) {
        atomicAdd(count, 1);
    }
}

extern "C" __global__ void __cluster_dims__(8) count_in_eights(unsigned* count) {
    if (threadIdx.x == 0) {
        atomicAdd(count, 1);
    }
}

extern "C" __global__ void cluster_size(unsigned* size) {
    *size = cooperative_groups::this_cluster().num_blocks();
}

/// Says whether it ran beside the next kernel, by waiting a while for that one's word.
extern "C" __global__ void lead(volatile unsigned* has_started, unsigned* overlapped) {
    asm volatile("griddepcontrol.launch_dependents;");
    for (int looks = 0; looks < 20000 && *has_started == 0; ++looks) {
    }
    *overlapped = 1 + *has_started;
}

extern "C" __global__ void follow(volatile unsigned* has_started, const unsigned* overlapped,
                                  unsigned* seen) {
    *has_started = 1;
    asm volatile("griddepcontrol.wait;" ::: "memory");
    *seen = *static_cast<const volatile unsigned*>(overlapped);
}

/// Stores a tile of 8 by 4, numbered from 1, at (x, y).
extern "C" __global__ void store_tile(const __grid_constant__ CUtensorMap map, int x, int y) {
    __shared__ alignas(128) float tile[32];
    for (int i = 0; i < 32; ++i) {
        tile[i] = i + 1;
    }
    const auto shared = static_cast<unsigned>(__cvta_generic_to_shared(tile));
    asm volatile("fence.proxy.async;\n"
                 "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
                 "cp.async.bulk.commit_group;\n"
                 "cp.async.bulk.wait_group 0;" ::"l"(&map),
                 "r"(x), "r"(y), "r"(shared)
                 : "memory");
}
