// Kernels that do nothing, for the types of their parameters.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

using Size = unsigned long;

struct Pair {
    float first, second;
};

enum class Mode { plain, fancy };

template <class T>
struct Traits {
    using Type = T;
};

/// The pointer is there because a kernel that has none may take addresses as integers.
template <class T>
__global__ void take(T, void*) {}

template __global__ void take(int, void*);
template __global__ void take(unsigned, void*);
template __global__ void take(Size, void*);
template __global__ void take(unsigned long long, void*);
template __global__ void take(float, void*);
template __global__ void take(double, void*);
template __global__ void take(__half, void*);
template __global__ void take(Pair, void*);
template __global__ void take(Mode, void*);
template __global__ void take(void*, void*);
template __global__ void take(char*, void*);
template __global__ void take(unsigned*, void*);
template __global__ void take(float*, void*);
template __global__ void take(const float*, void*);
template __global__ void take(float**, void*);
template __global__ void take(float (*)[4], void*);
template __global__ void take(float4*, void*);
template __global__ void take(uint4*, void*);
template __global__ void take(__half*, void*);
template __global__ void take(__half2*, void*);
template __global__ void take(Pair*, void*);

__global__ void by_address(Size) {}

namespace blas {

template <class T, int Tile, class... More>
__global__ void axpy(const T* __restrict__, T* __restrict__, Size, typename Traits<T>::Type,
                     More...) {}

template __global__ void axpy<float, 4>(const float*, float*, Size, float);

} // namespace blas
