// Thrust and CUB.
#include "common.cuh"

#include <cub/cub.cuh>
#include <thrust/binary_search.h>
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/extrema.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/transform.h>
#include <thrust/unique.h>

namespace {

struct IsOdd {
    __device__ bool operator()(int value) const { return value % 2 != 0; }
};

struct ByLastDigits {
    __device__ bool operator()(int a, int b) const { return a % 100 < b % 100; }
};

struct Tens {
    __device__ int operator()(int value) const { return value / 10; }
};

std::vector<int> to_host(const thrust::device_vector<int>& values, std::size_t count) {
    std::vector<int> copy(count);
    thrust::copy_n(values.begin(), count, copy.begin());
    return copy;
}

__global__ void sort_and_scan(int* values) {
    using Sort = cub::BlockRadixSort<int, 64, 4>;
    using Scan = cub::BlockScan<int, 64>;
    __shared__ union {
        Sort::TempStorage sort;
        Scan::TempStorage scan;
    } storage;
    int own[4];
    cub::LoadDirectBlocked(threadIdx.x, values + blockIdx.x * 256, own);
    Sort(storage.sort).Sort(own);
    __syncthreads();
    Scan(storage.scan).ExclusiveSum(own, own);
    cub::StoreDirectBlocked(threadIdx.x, values + blockIdx.x * 256, own);
}

/// CUB's calls first say how much scratch they need.
template <class Call>
void with_scratch(const Call& call) {
    std::size_t bytes = 0;
    CHECK(call(nullptr, bytes));
    CHECK(call(OnDevice<char>(bytes).data, bytes));
}

} // namespace

PROGRAM(thrust) {
    constexpr std::size_t count = 30'011;
    thrust::device_vector<int> values = numbers<int>(count, 100'000);
    thrust::device_vector<int> other(count);
    thrust::stable_sort(values.begin(), values.end(), ByLastDigits());
    show("merge sort", to_host(values, count));
    thrust::sort(values.begin(), values.end());
    show("radix sort", to_host(values, count));
    std::printf("sum: %lld\n", thrust::reduce(values.begin(), values.end(), 0LL));
    show("odd",
         to_host(other, thrust::copy_if(values.begin(), values.end(), other.begin(), IsOdd()) -
                            other.begin()));
    thrust::transform(values.begin(), values.end(), other.begin(), Tens());
    show("unique", to_host(other, thrust::unique(other.begin(), other.end()) - other.begin()));
    thrust::inclusive_scan(other.begin(), other.end(), other.begin());
    show("scan", to_host(other, count));
    std::printf("5000 belongs at %td\n",
                thrust::lower_bound(values.begin(), values.end(), 5000) - values.begin());
}

PROGRAM(cub) {
    constexpr int count = 40 * 256;
    const OnDevice<int> values(numbers<int>(count, 5000));
    const OnDevice<int> counts(50);
    with_scratch([&](void* scratch, std::size_t& bytes) {
        return cub::DeviceHistogram::HistogramEven(scratch, bytes, values.data, counts.data, 51, 0,
                                                   5000, count);
    });
    show("histogram", counts.get());
    const OnDevice<int> runs(count);
    const OnDevice<int> lengths(count);
    const OnDevice<int> few(numbers<int>(count, 2));
    with_scratch([&](void* scratch, std::size_t& bytes) {
        return cub::DeviceRunLengthEncode::Encode(scratch, bytes, few.data, runs.data, lengths.data,
                                                  counts.data, count);
    });
    show("run lengths", lengths.get());
    sort_and_scan<<<40, 64>>>(values);
    show("blocks", values.get());
}
