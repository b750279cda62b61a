// A tiled matrix product. The kernel takes mdspans, and the compiler checks its arguments.
//   nvcc -std=c++20 -cudart shared matrix_product.cu $(pkg-config --cflags --libs ferrocu)
#include <ferrocu/ferrocu.hpp>
#include <ferrocu/mdspan.hpp>

#include <cstdio>
#include <vector>

namespace cu = ferrocu;

namespace {

constexpr unsigned tile = 16;

using Input = cu::MdSpan<const float, 2>;
using Output = cu::MdSpan<float, 2>;

/// The edge tiles hang over.
__device__ float or_zero(Input matrix, std::size_t row, std::size_t column) {
    return row < matrix.extent(0) && column < matrix.extent(1) ? matrix(row, column) : 0;
}

__global__ void multiply(Input a, Input b, Output product) {
    __shared__ float of_a[tile][tile];
    __shared__ float of_b[tile][tile];
    const std::size_t row = blockIdx.y * tile + threadIdx.y;
    const std::size_t column = blockIdx.x * tile + threadIdx.x;
    float sum = 0;
    for (std::size_t start = 0; start < a.extent(1); start += tile) {
        of_a[threadIdx.y][threadIdx.x] = or_zero(a, row, start + threadIdx.x);
        of_b[threadIdx.y][threadIdx.x] = or_zero(b, start + threadIdx.y, column);
        __syncthreads();
        for (unsigned k = 0; k < tile; ++k) {
            sum += of_a[threadIdx.y][k] * of_b[k][threadIdx.x];
        }
        __syncthreads();
    }
    if (row < product.extent(0) && column < product.extent(1)) {
        product(row, column) = sum;
    }
}

/// Small whole numbers, so that the sums are exact in any order.
std::vector<float> numbers(std::size_t count) {
    std::vector<float> values(count);
    for (std::size_t i = 0; i < count; ++i) {
        values[i] = static_cast<float>(i * 7 % 11) - 5;
    }
    return values;
}

cu::Result<> run() {
    constexpr std::size_t rows = 70;
    constexpr std::size_t inner = 90;
    constexpr std::size_t columns = 50;
    const auto left = numbers(rows * inner);
    const auto right = numbers(inner * columns);

    const auto context = FERROCU_TRY(cu::Context::primary(FERROCU_TRY(cu::Device::best())));
    const auto stream = FERROCU_TRY(cu::Stream::create(context));
    const auto a = FERROCU_TRY(cu::upload(stream, left));
    const auto b = FERROCU_TRY(cu::upload(stream, right));
    auto product = FERROCU_TRY(cu::DeviceBuffer<float>::allocate(stream, rows * columns));
    FERROCU_TRY(cu::launch(stream, cu::Grid::covering({columns, rows}, {tile, tile}), multiply,
                           FERROCU_TRY(cu::mdspan(a, rows, inner)),
                           FERROCU_TRY(cu::mdspan(b, inner, columns)),
                           FERROCU_TRY(cu::mdspan(product, rows, columns))));
    const auto result = FERROCU_TRY(cu::download(stream, product));

    for (std::size_t i = 0; i < result.size(); ++i) {
        float wanted = 0;
        for (std::size_t k = 0; k < inner; ++k) {
            wanted += left[i / columns * inner + k] * right[k * columns + i % columns];
        }
        if (result[i] != wanted) {
            return cu::fail(cu::ErrorKind::other, "check the product", "a number is wrong");
        }
    }
    std::printf("the %zu x %zu product is right\n", rows, columns);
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
