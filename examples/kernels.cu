// The examples' kernels. The build turns this file into an array of bytes, kernels_fatbin.
using Size = unsigned long;

extern "C" __global__ void scale(float* data, Size count, float factor) {
    const Size i = Size{blockIdx.x} * blockDim.x + threadIdx.x;
    if (i < count) {
        data[i] *= factor;
    }
}

// Sets the flag of each SM that runs a block.
extern "C" __global__ void flag_sms(unsigned* flags) {
    unsigned sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    flags[sm] = 1;
}
