// C++ on the device: calls, globals, the library, and numbers of every kind.
#include "common.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cassert>

/// In elsewhere.cu, where the program is built with -rdc.
__device__ int triple(int value);
#ifndef __CUDACC_RDC__
__device__ int triple(int value) {
    return 3 * value;
}
#endif

namespace {

struct Shape {
    __device__ virtual ~Shape() {}
    __device__ virtual int area() const = 0;
};

struct Square : Shape {
    __device__ explicit Square(int length) : side(length) {}
    __device__ int area() const override { return side * side; }
    int side;
};

struct Line : Shape {
    __device__ int area() const override { return -1; }
};

struct Record {
    char tag;
    short parts[5];
    double weight;
};

__host__ __device__ __noinline__ int fibonacci(int n) {
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

__device__ __noinline__ Record reversed(Record record, int by) {
    Record result = record;
    for (int i = 0; i < 5; ++i) {
        result.parts[(i + by) % 5] = record.parts[4 - i];
    }
    return result;
}

__device__ int negated(int value) {
    return -value;
}

__device__ int (*steps[])(int) = {fibonacci, negated, triple};
__device__ int primes[] = {2, 3, 5, 7, 11, 13};
__device__ int* middle = primes + 3;
__device__ const char* names[] = {"zero", "one"};
__constant__ Record usual = {'u', {1, -2, 3, -4, 5}, 2.5};
__managed__ int visits = 100;

__global__ void call_things(int* results, Record given) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    Shape* shape = i % 3 != 0 ? static_cast<Shape*>(new Square(i)) : new Line;
    assert(shape != nullptr);
    int sum = steps[i % 3](i % 11) + shape->area() + middle[i % 3 - 1];
    delete shape;
    sum += reversed(i % 2 != 0 ? given : usual, i).parts[i % 5] + given.parts[i % 5];
    switch (i % 9) {
    case 0: sum *= 2; break;
    case 1: sum = fibonacci(sum & 7); break;
    case 2: sum ^= 77; break;
    case 3: sum /= i; break;
    case 4: sum %= 5; break;
    case 5: sum = __popc(sum); break;
    case 6: sum = static_cast<int>((static_cast<__int128>(sum) << 70U) / 1000003 >> 40U); break;
    default: break;
    }
    results[i] = sum;
    atomicAdd(&visits, 1);
    if (i == 37) {
        printf("thread %d of %s: %5.2f %e %c %#x %lld %-6s| %*d 100%%\n", i, names[1], given.weight,
               1.5e10F, usual.tag, 255U, -(1LL << 40U), names[0], 4, 7);
    }
}

/// What `call_things` gives, by other means.
int on_host(int i) {
    const int called[] = {fibonacci(i % 11), -(i % 11), 3 * (i % 11)};
    const int near_middle[] = {5, 7, 11};
    const int sum = called[i % 3] + (i % 3 != 0 ? i * i : -1) + near_middle[i % 3] +
                    (i % 2 != 0 ? 50 : 5) + 10 * (i % 5 + 1);
    const int cases[] = {sum * 2,
                         fibonacci(sum & 7),
                         sum ^ 77,
                         sum / (i | (i == 0)),
                         sum % 5,
                         __builtin_popcount(sum),
                         static_cast<int>((static_cast<__int128>(sum) << 70U) / 1000003 >> 40U),
                         sum,
                         sum};
    return cases[i % 9];
}

__global__ void functions(const float* inputs, double* results) {
    const float x = inputs[threadIdx.x] / 37 + 0.01F;
    const double y = x;
    const double each[] = {sinf(x * 1e5F), cosf(x),   expf(-x),      logf(x),       powf(x, 1.5F),
                           tanhf(x),       erff(x),   atan2f(x, 2),  rsqrtf(x),     cbrtf(x),
                           __sinf(x / 9),  sin(y),    cos(y * 1e12), exp(y / 9),    log1p(y),
                           pow(y, 0.3),    lgamma(y), fmod(y, 0.7),  hypot(y, 3.0), rint(y)};
    for (int i = 0; i < 20; ++i) {
        atomicAdd(&results[i], each[i]);
    }
}

__global__ void small_floats(const float* inputs, float* results, __half* total) {
    const float x = inputs[threadIdx.x] / 37 - 9;
    const __half2 pair = __floats2half2_rn(x, x / 3);
    const __half2 mixed = __hfma2(pair, pair, __hneg2(__lowhigh2highlow(pair)));
    const __nv_bfloat16 wide = __float2bfloat16(x);
    results[3 * threadIdx.x] = __low2float(mixed) - __high2float(__hmax2(mixed, pair));
    results[3 * threadIdx.x + 1] = __bfloat162float(__hadd(__hmul_rn(wide, wide), __habs(wide)));
    results[3 * threadIdx.x + 2] = __half2int_rd(__low2half(pair)) + __hgt(pair.x, pair.y);
    atomicAdd(total, __float2half(0.5F));
}

} // namespace

PROGRAM(language) {
    const OnDevice<int> results(100);
    call_things<<<2, 50>>>(results, {'g', {10, 20, 30, 40, 50}, 3.14159});
    CHECK(cudaDeviceSynchronize());
    int wrong = 0;
    int i = 0;
    for (const int result : results.get()) {
        wrong += result != on_host(i++) ? 1 : 0;
    }
    std::printf("%d results differ from the host's\n", wrong);
    int back[2];
    CHECK(cudaMemcpyFromSymbol(back, primes, sizeof back, sizeof back));
    std::printf("visits: %d; primes: %d %d\n", visits, back[0], back[1]);
}

PROGRAM(numbers) {
    const OnDevice<float> inputs(numbers<float>(96, 1000));
    const OnDevice<double> sums(20);
    functions<<<1, 96>>>(inputs, sums);
    // Approximate instructions may differ in their last bits.
    for (const double sum : sums.get()) {
        std::printf("%.4g\n", sum);
    }
    const OnDevice<float> results(3 * 96);
    const OnDevice<__half> total(2);
    small_floats<<<1, 96>>>(inputs, results, total);
    show("small floats", results.get());
    std::printf("total: %g\n", static_cast<double>(__half2float(total.get()[0])));
}
