// Kernels on arrays of words. The stand-ins of all but the last are in words.cpp.
using Size = unsigned long;

struct Source {
    const unsigned* data;
};

struct Destination {
    Size count;
    unsigned* data;
};

// These have mangled names, which say what they only read. Each runs as one block.

__global__ void mix(const unsigned* from, unsigned* to, Size count) {
    for (Size i = threadIdx.x; i < count; i += blockDim.x) {
        to[i] = 3 * to[i] + from[i];
    }
}

__global__ void mix_from(Source from, unsigned* to, Size count) {
    for (Size i = threadIdx.x; i < count; i += blockDim.x) {
        to[i] = 3 * to[i] + from.data[i];
    }
}

__global__ void set_in(Destination to, unsigned value) {
    for (Size i = threadIdx.x; i < to.count; i += blockDim.x) {
        to.data[i] = value;
    }
}

/// Holds its stream up for about 100 microseconds, so that others overtake it.
__global__ void linger() {
    for (const long long start = clock64(); clock64() - start < 200000;) {
    }
}

/// Runs until the word is set.
__global__ void await(const unsigned* word) {
    while (*static_cast<const volatile unsigned*>(word) == 0) {
    }
}
