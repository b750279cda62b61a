// For code that runs both in a built-in kernel and in its stand-in on the simulator. It includes no
// standard header, which would slow nvcc down and be one more copy for the modules to merge.
#pragma once

// The last two keep the code small, since there is a copy for each architecture.
#ifdef __CUDACC__
#define FERROCU_PORTABLE __device__ __forceinline__
#define FERROCU_OUT_OF_LINE __device__ __noinline__ inline
#define FERROCU_ROLLED _Pragma("unroll 1")
#else
#define FERROCU_PORTABLE inline
#define FERROCU_OUT_OF_LINE inline
#define FERROCU_ROLLED
#endif

namespace ferrocu::gpu {

using U8 = unsigned char;
using U16 = unsigned short;
using U32 = unsigned;
using U64 = __UINT64_TYPE__;

/// The widest load or store.
struct alignas(16) Chunk {
    U64 low;
    U64 high;
};

inline constexpr U64 chunk_size = sizeof(Chunk);

/// One thread of a grid-stride loop: it takes item `first`, and every `stride`-th after it.
struct Thread {
    U64 first;
    U64 stride;
};

#ifdef __CUDACC__
FERROCU_PORTABLE Thread this_thread() {
    return {U64{blockIdx.x} * blockDim.x + threadIdx.x, U64{gridDim.x} * blockDim.x};
}
#endif

/// Reads an aligned value, whatever type the bytes have on the host.
template <class T>
FERROCU_PORTABLE T load(const U8* from) {
#ifdef __CUDACC__
    return *reinterpret_cast<const T*>(from);
#else
    T value;
    __builtin_memcpy(&value, from, sizeof value);
    return value;
#endif
}

template <class T>
FERROCU_PORTABLE void store(const T& value, U8* to) {
#ifdef __CUDACC__
    *reinterpret_cast<T*>(to) = value;
#else
    __builtin_memcpy(to, &value, sizeof value);
#endif
}

#ifdef __CUDACC__
/// Left to itself, nvcc may split this in two, and half-written sectors cross the link at a third
/// of its speed.
FERROCU_PORTABLE void store(const Chunk& value, U8* to) {
    asm volatile("st.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(value.low), "l"(value.high) : "memory");
}
#endif

// For words that the GPU and the host use at the same time. Each is ordered with the reads and
// writes around it.

FERROCU_PORTABLE U64 load_shared(const U64& word) {
#ifdef __CUDACC__
    return *static_cast<const volatile U64*>(&word);
#else
    return __atomic_load_n(&word, __ATOMIC_SEQ_CST);
#endif
}

FERROCU_PORTABLE void store_shared(U64& word, U64 value) {
#ifdef __CUDACC__
    __threadfence_system();
    *static_cast<volatile U64*>(&word) = value;
#else
    __atomic_store_n(&word, value, __ATOMIC_SEQ_CST);
#endif
}

/// Sets a word that is 0, and gives what it was.
FERROCU_PORTABLE U64 claim_shared(U64& word, U64 value) {
#ifdef __CUDACC__
    return atomicCAS(reinterpret_cast<unsigned long long*>(&word), 0, value);
#else
    U64 old = 0;
    __atomic_compare_exchange_n(&word, &old, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    return old;
#endif
}

} // namespace ferrocu::gpu
