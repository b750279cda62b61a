// The C++ API in a .cu file, beside a kernel that is launched with <<<>>>.
//   nvcc -std=c++20 -cudart shared with_nvcc.cu $(pkg-config --cflags --libs ferrocu)
#include <ferrocu/ferrocu.hpp>

#include <cstdio>
#include <numeric>
#include <vector>

namespace cu = ferrocu;

namespace {

__global__ void add_one(int* values, std::size_t count) {
    const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
    if (i < count) {
        ++values[i];
    }
}

cu::Result<> run() {
    auto context = FERROCU_TRY(cu::Context::primary(FERROCU_TRY(cu::Device::best())));
    auto stream = FERROCU_TRY(cu::Stream::create(context));
    std::vector<int> values(4 << 20);
    std::iota(values.begin(), values.end(), 0);

    auto data = FERROCU_TRY(cu::upload(stream, values));
    // The runtime API launches on the thread's current GPU.
    const auto guard = FERROCU_TRY(context.enter());
    const auto grid = cu::Grid::covering(data.size());
    add_one<<<grid.blocks.x, grid.threads.x, 0, stream.native()>>>(data.as_ptr(), data.size());
    if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
        return cu::fail(cu::ErrorKind::other, "launch add_one", cudaGetErrorString(error));
    }
    const auto result = FERROCU_TRY(cu::download(stream, data));

    for (std::size_t i = 0; i < values.size(); ++i) {
        if (result[i] != values[i] + 1) {
            return cu::fail(cu::ErrorKind::other, "check the result", "a number is wrong");
        }
    }
    std::printf("verified %zu bytes\n", result.size_bytes());
    return {};
}

} // namespace

int main() {
    const cu::Result<> done = run();
    if (!done) {
        std::fprintf(stderr, "%s\n", done.error().message().c_str());
    }
    return done ? 0 : 1;
}
