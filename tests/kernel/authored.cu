// Kernels as people write them: with C++ names, views, variables and textures.
#include <ferrocu/view.hpp>

#include <cooperative_groups.h>

using ferrocu::View;

__device__ unsigned launches;
__constant__ float weights[4];

namespace tables {
__device__ int primes[3] = {2, 3, 5};
}

__global__ void add(const float* from, float* to, size_t count, double extra) {
    const size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) {
        to[i] += from[i] + extra;
    }
}

__global__ void weigh(View<const float> from, View<float> to) {
    for (size_t i = threadIdx.x; i < to.size(); i += blockDim.x) {
        to[i] = from[i] * weights[i % 4];
    }
    if (threadIdx.x == 0) {
        ++launches;
    }
}

namespace maths {
template <class T>
__global__ void negate(T* value) {
    *value = -*value;
}
template __global__ void negate(int*);
template __global__ void negate(float*);
} // namespace maths

__global__ void clear(int* value) {
    *value = 0;
}

__global__ void clear(float* value) {
    *value = 0;
}

/// Each block reads what the next one wrote.
extern "C" __global__ void pass_round(unsigned* slots, unsigned* seen) {
    slots[blockIdx.x] = blockIdx.x + 1;
    cooperative_groups::this_grid().sync();
    seen[blockIdx.x] = slots[(blockIdx.x + 1) % gridDim.x];
}

extern "C" __global__ void fetch(cudaTextureObject_t texture, View<float> to) {
    to[threadIdx.x] = tex1Dfetch<float>(texture, threadIdx.x);
}

extern "C" __global__ void sample(cudaTextureObject_t texture, int axes, float x, float y, float z,
                                  float* to) {
    *to = axes == 1   ? tex1D<float>(texture, x)
          : axes == 2 ? tex2D<float>(texture, x, y)
                      : tex3D<float>(texture, x, y, z);
}

extern "C" __global__ void sample_pixel(cudaTextureObject_t texture, float x, float y, uchar4* to) {
    *to = tex2D<uchar4>(texture, x, y);
}
