// Device code that language.cu is linked with.
__device__ int factor = 3;

__device__ int triple(int value) {
    return factor * value;
}
