// The kernels that every course teaches.
#include "common.cuh"

namespace {

constexpr int tile = 16;

__global__ void multiply(const float* a, const float* b, float* c, int n) {
    __shared__ float left[tile][tile];
    __shared__ float right[tile][tile];
    const int row = blockIdx.y * tile + threadIdx.y;
    const int column = blockIdx.x * tile + threadIdx.x;
    float sum = 0;
    for (int start = 0; start < n; start += tile) {
        const int x = start + threadIdx.x;
        const int y = start + threadIdx.y;
        left[threadIdx.y][threadIdx.x] = row < n && x < n ? a[row * n + x] : 0;
        right[threadIdx.y][threadIdx.x] = y < n && column < n ? b[y * n + column] : 0;
        __syncthreads();
        for (int k = 0; k < tile; ++k) {
            sum = fmaf(left[threadIdx.y][k], right[k][threadIdx.x], sum);
        }
        __syncthreads();
    }
    if (row < n && column < n) {
        c[row * n + column] = sum / 3;
    }
}

__global__ void sum_by_tree(const int* values, int count, int* sums) {
    extern __shared__ int partial[];
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    partial[threadIdx.x] = i < count ? values[i] : 0;
    __syncthreads();
    for (unsigned step = blockDim.x / 2; step > 32; step /= 2) {
        if (threadIdx.x < step) {
            partial[threadIdx.x] += partial[threadIdx.x + step];
        }
        __syncthreads();
    }
    if (threadIdx.x < 32) {
        volatile int* last = partial;
        for (unsigned step = 32; step > 0; step /= 2) {
            const int sum = last[threadIdx.x] + last[threadIdx.x + step];
            __syncwarp();
            last[threadIdx.x] = sum;
            __syncwarp();
        }
    }
    if (threadIdx.x == 0) {
        sums[blockIdx.x] = partial[0];
    }
}

__device__ unsigned finished_blocks;

/// The block that finishes last adds up the others' sums.
__global__ void sum_by_shuffles(const double* values, int count, volatile double* sums) {
    double sum = 0;
    for (int i = blockIdx.x * 32 + threadIdx.x; i < count; i += gridDim.x * 32) {
        sum += values[i] / 7;
    }
    for (int step = 16; step > 0; step /= 2) {
        sum += __shfl_down_sync(~0U, sum, step);
    }
    if (threadIdx.x == 0) {
        sums[1 + blockIdx.x] = sum;
        __threadfence();
        if (atomicInc(&finished_blocks, gridDim.x) == gridDim.x - 1) {
            for (unsigned block = 0; block < gridDim.x; ++block) {
                sums[0] = sums[0] + sums[1 + block];
            }
        }
    }
}

/// Each block waits for the total of those before it.
__global__ void scan(unsigned* values, volatile unsigned long long* totals, unsigned* ticket) {
    __shared__ unsigned rows[2][256];
    __shared__ unsigned block;
    __shared__ unsigned before;
    if (threadIdx.x == 0) {
        block = atomicAdd(ticket, 1);
    }
    __syncthreads();
    int side = 0;
    rows[0][threadIdx.x] = values[block * 256 + threadIdx.x];
    for (unsigned step = 1; step < 256; step *= 2, side ^= 1) {
        __syncthreads();
        rows[side ^ 1][threadIdx.x] =
            rows[side][threadIdx.x] + (threadIdx.x >= step ? rows[side][threadIdx.x - step] : 0);
    }
    if (threadIdx.x == 255) {
        unsigned long long seen = 1ULL << 32U;
        while (block != 0 && (seen = totals[block - 1]) == 0) {
        }
        before = static_cast<unsigned>(seen);
        totals[block] = seen + rows[side][255];
    }
    __syncthreads();
    values[block * 256 + threadIdx.x] = before + rows[side][threadIdx.x];
}

__global__ void count_bytes(const unsigned char* bytes, int count, unsigned* counts) {
    __shared__ unsigned own[256];
    for (int i = threadIdx.x; i < 256; i += blockDim.x) {
        own[i] = 0;
    }
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        atomicAdd(&own[bytes[i]], 1);
    }
    __syncthreads();
    for (int i = threadIdx.x; i < 256; i += blockDim.x) {
        atomicAdd(&counts[i], own[i]);
    }
}

__constant__ double weights[3];

__global__ void smooth(const double* from, double* to, std::size_t pitch, int side) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x;
    const int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= side || y >= side) {
        return;
    }
    const auto at = [&](int dx, int dy) {
        return from[min(max(y + dy, 0), side - 1) * pitch + min(max(x + dx, 0), side - 1)];
    };
    to[y * pitch + x] =
        fma(weights[0], at(0, 0),
            fma(weights[1], at(-1, 0) + at(1, 0), weights[2] * (at(0, -1) + at(0, 1))));
}

/// Every thread takes the lock, so the threads of one warp must get on independently.
__global__ void count_under_lock(int* lock, volatile long long* total) {
    __shared__ int own_lock;
    __shared__ int own_total;
    if (threadIdx.x == 0) {
        own_lock = own_total = 0;
    }
    __syncthreads();
    while (atomicCAS(&own_lock, 0, 1) != 0) {
    }
    __threadfence_block();
    own_total += threadIdx.x;
    __threadfence_block();
    atomicExch(&own_lock, 0);
    __syncthreads();
    while (atomicCAS(lock, 0, 1) != 0) {
        __nanosleep(20);
    }
    __threadfence();
    *total = *total + own_total;
    __threadfence();
    atomicExch(lock, 0);
}

/// A barrier over the grid, written by hand, which needs all its blocks to be running.
__global__ void meet_by_hand(unsigned* arrived, unsigned* values) {
    values[blockIdx.x] = blockIdx.x * 3;
    __threadfence();
    atomicAdd(arrived, 1);
    while (atomicAdd(arrived, 0) < gridDim.x) {
    }
    __threadfence();
    values[gridDim.x + blockIdx.x] = *(volatile unsigned*)&values[gridDim.x - 1 - blockIdx.x];
}

} // namespace

PROGRAM(matrix_product) {
    constexpr int n = 70;
    const OnDevice<float> a(numbers<float>(n * n, 100'000));
    const OnDevice<float> b(numbers<float>(n * n, 100'000, 2));
    const OnDevice<float> c(n * n);
    multiply<<<dim3(5, 5), dim3(tile, tile)>>>(a, b, c, n);
    show("product", c.get());
}

PROGRAM(reductions) {
    constexpr int count = 20'011;
    const OnDevice<int> whole(numbers<int>(count, 1000));
    const OnDevice<int> sums(79);
    sum_by_tree<<<79, 256, 256 * sizeof(int)>>>(whole, count, sums);
    show("by a tree", sums.get());
    const OnDevice<double> real(numbers<double>(count, 1000));
    const OnDevice<double> totals(21);
    sum_by_shuffles<<<20, 32>>>(real, count, totals);
    std::printf("by shuffles: %.17g\n", totals.get()[0]);
}

PROGRAM(scan) {
    const OnDevice<unsigned> values(numbers<unsigned>(40 * 256, 100));
    const OnDevice<unsigned long long> totals(40);
    const OnDevice<unsigned> ticket(1);
    scan<<<40, 256>>>(values, totals, ticket);
    show("running totals", values.get());
}

PROGRAM(histogram) {
    const OnDevice<unsigned char> bytes(numbers<unsigned char>(50'001, 251));
    const OnDevice<unsigned> counts(256);
    count_bytes<<<7, 200>>>(bytes, 50'001, counts);
    show("counts", counts.get());
}

PROGRAM(stencil) {
    constexpr int side = 45;
    constexpr std::size_t row = side * sizeof(double);
    const double chosen[] = {0.4, 0.17, 0.13};
    CHECK(cudaMemcpyToSymbol(weights, chosen, sizeof chosen));
    auto grid = numbers<double>(side * side, 1000);
    double* planes[2];
    std::size_t pitch = 0;
    for (double*& plane : planes) {
        CHECK(cudaMallocPitch(&plane, &pitch, row, side));
    }
    CHECK(cudaMemcpy2D(planes[0], pitch, grid.data(), row, row, side, cudaMemcpyHostToDevice));
    for (int step = 0; step < 10; ++step) {
        smooth<<<dim3(3, 6), dim3(16, 8)>>>(planes[step % 2], planes[1 - step % 2],
                                            pitch / sizeof(double), side);
    }
    CHECK(cudaMemcpy2D(grid.data(), row, planes[0], pitch, row, side, cudaMemcpyDeviceToHost));
    show("grid", grid);
}

PROGRAM(locks) {
    const OnDevice<int> lock(1);
    const OnDevice<long long> total(1);
    count_under_lock<<<3, 80>>>(lock, total);
    std::printf("total: %lld\n", total.get()[0]);
    const OnDevice<unsigned> arrived(1);
    const OnDevice<unsigned> values(2 * 24);
    meet_by_hand<<<24, 1>>>(arrived, values);
    show("after meeting", values.get());
}
