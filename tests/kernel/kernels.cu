// The kernels that the tests launch. Their stand-ins are in kernels.cpp.
using Size = unsigned long;

struct Mixed {
    char small;
    double large;
    short middle[3];
};

extern "C" __global__ void nothing() {}

extern "C" __global__ void scale(float* data, Size count, float factor) {
    const Size i = Size{blockIdx.x} * blockDim.x + threadIdx.x;
    if (i < count) {
        data[i] *= factor;
    }
}

extern "C" __global__ void sum_arguments(char first, const double* from, Mixed mixed, double* to,
                                         short last) {
    *to =
        (from != nullptr ? *from : 0) + first + mixed.small + mixed.large + mixed.middle[2] + last;
}

extern "C" __global__ void __launch_bounds__(128) report_shape(unsigned* to) {
    const unsigned shape[] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z};
    for (int i = 0; i < 6; ++i) {
        to[i] = shape[i];
    }
}

/// Reverses the data through dynamic shared memory, with one block.
extern "C" __global__ void reverse(unsigned char* data, unsigned count) {
    extern __shared__ unsigned char staged[];
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {
        staged[i] = data[i];
    }
    __syncthreads();
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {
        data[i] = staged[count - 1 - i];
    }
}

extern "C" __global__ void mark_sms(unsigned char* seen) {
    unsigned sm = 0;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    seen[sm] = 1;
    // Slow enough that the blocks spread over every SM that they may use.
    for (const long long start = clock64(); clock64() - start < 50000;) {
    }
}

extern "C" __global__ void poke(unsigned char* data, Size offset) {
    data[offset] = 1;
}
