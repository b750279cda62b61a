// An ordinary program of the runtime API, which prints a sum of what came back from each copy.
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

namespace {

constexpr std::size_t width = 2000;
constexpr std::size_t pitch = 2048;
constexpr std::size_t rows = 3000;
constexpr std::size_t count = pitch * rows;

__global__ void mix(unsigned* values) {
    const std::size_t i = blockIdx.x * std::size_t{blockDim.x} + threadIdx.x;
    for (int round = 0; round < 1000; ++round) {
        values[i] = values[i] * 2654435761U + static_cast<unsigned>(i);
    }
}

void check(cudaError_t code) {
    if (code != cudaSuccess) {
        std::puts(cudaGetErrorName(code));
        std::exit(1);
    }
}

void print_sum(const std::vector<unsigned>& values) {
    std::printf("%llu\n", std::accumulate(values.begin(), values.end(), 0ULL,
                                          [](auto sum, auto each) { return sum * 31 + each; }));
}

} // namespace

int main() {
    constexpr std::size_t word = sizeof(unsigned);
    std::vector<unsigned> host(count);
    std::iota(host.begin(), host.end(), 1U);
    for (int round = 0; round < 2; ++round) {
        unsigned* device = nullptr;
        check(cudaMalloc(&device, count * word));
        check(cudaMemcpy(device, host.data(), count * word, cudaMemcpyHostToDevice));
        mix<<<count / 256, 256>>>(device);
        check(cudaMemcpy(host.data(), device, count * word, cudaMemcpyDeviceToHost));
        print_sum(host);

        mix<<<count / 256, 256>>>(device);
        check(cudaMemcpyAsync(device, host.data(), count / 2 * word, cudaMemcpyDefault));
        mix<<<count / 256, 256>>>(device);
        check(cudaMemcpyAsync(host.data(), device, count * word, cudaMemcpyDefault));
        print_sum(host);

        check(cudaMemcpy2D(device + 8, pitch * word, host.data(), width * word, width * word, rows,
                           cudaMemcpyHostToDevice));
        mix<<<count / 256, 256>>>(device);
        check(cudaMemcpy2D(host.data(), pitch * word, device + 3, pitch * word, width * word, rows,
                           cudaMemcpyDeviceToHost));
        print_sum(host);
        check(cudaDeviceReset());
    }
}
