// What only a .cu file can use: launches of __global__ functions, Thrust and cuda::mr.
#include "harness.hpp"

#include <ferrocu/ferrocu.hpp>
#include <ferrocu/mdspan.hpp>
#include <ferrocu/memory_resource.hpp>
#include <ferrocu/thrust.hpp>

#include <cuda/std/span>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>

#include <chrono>
#include <thread>

namespace cu = ferrocu;

namespace {

using Ints = std::vector<int>;
using Kind = cu::ErrorKind;

template <class T>
T must(cu::Result<T> result) {
    REQUIRE_MESSAGE(result, (result ? "" : result.error().message()));
    return cu::detail::take_value(result);
}

template <class T>
bool fails(const cu::Result<T>& result, Kind kind, const std::string& words) {
    return !result && result.error().kind() == kind &&
           result.error().message().find(words) != std::string::npos;
}

const cu::Context& context() {
    static const cu::Context primary = must(cu::Context::primary(must(cu::Device::at(0))));
    return primary;
}

cu::Stream new_stream() {
    return must(cu::Stream::create(context()));
}

Ints contents(cu::DeviceSpan<const int> memory) {
    Ints values(memory.size());
    must(cu::copy(memory, values));
    return values;
}

/// Keeps the stream busy for longer than the host needs to queue what follows.
void delay(const cu::Stream& stream) {
    must(stream.call([] { std::this_thread::sleep_for(std::chrono::milliseconds(100)); }));
}

__constant__ int offsets[2];
__device__ int calls;
int on_host;

template <class T>
__global__ void shift(const T* __restrict__ from, T* to, long factor) {
    to[threadIdx.x] = from[threadIdx.x] * factor + offsets[threadIdx.x % 2];
    atomicAdd(&calls, 1);
}

__global__ void transpose(cu::MdSpan<const int, 2> from, cu::MdSpan<int, 2> to) {
    to(threadIdx.x, threadIdx.y) = from(threadIdx.y, threadIdx.x);
}

__global__ void reverse_through_shared(cuda::std::span<int> values, unsigned stride) {
    extern __shared__ int staged[];
    staged[threadIdx.x * stride] = values[threadIdx.x];
    __syncthreads();
    values[threadIdx.x] = staged[(values.size() - 1 - threadIdx.x) * stride];
}

__global__ void number(cu::View<int> values) {
    int next = 0;
    for (int& value : values) {
        value = next++;
    }
}

void not_a_kernel(int) {}

using Buffer = cu::DeviceBuffer<int>;
template <class Parameter>
concept TakesBuffer = cu::detail::ArgumentFor<Buffer&, Parameter>;
using RowsOfFour = cuda::std::extents<std::size_t, cuda::std::dynamic_extent, 4>;
static_assert(TakesBuffer<cuda::std::span<int>> && TakesBuffer<cu::MdSpan<int, 1>>);
static_assert(!TakesBuffer<cuda::std::span<int, 64>> &&
              !TakesBuffer<cuda::std::mdspan<int, RowsOfFour>>);

} // namespace

TEST_CASE("a __global__ function is launched in order with its buffers and variables, and leaves "
          "the thread alone") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto first = new_stream();
    const auto second = new_stream();
    const auto from = must(cu::upload(first, Ints{1, 2, 3}));
    auto to = must(Buffer::allocate(first, 3));
    const auto constants = must(cu::global_of(context(), offsets));
    const auto count = must(cu::global_of(context(), calls));
    must(cu::kernel_of(context(), shift<int>));
    must(cu::fill(count, 0));
    delay(first);
    must(cu::fill(first, constants, 100));
    must(cu::launch(second, {1, dim3(3)}, shift<int>, from, to, 2));
    CHECK(must(cu::read_value(first, count)) == 3);
    CHECK(contents(to) == Ints{102, 104, 106});
    CHECK_FALSE(cu::Context::current());
}

TEST_CASE("what is no kernel or no variable is an error, which the runtime does not repeat") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto stream = new_stream();
    CHECK(fails(cu::launch(stream, {}, not_a_kernel, 1), Kind::invalid_argument,
                "not a __global__ function"));
    CHECK(fails(cu::global_of(context(), on_host), Kind::invalid_argument, "not a __device__"));
    CHECK(cudaGetLastError() == cudaSuccess);
    CHECK(fails(cu::launch(stream, {1, 2048}, shift<int>, nullptr, nullptr, 0),
                Kind::invalid_argument, "launch shift<int>: a block of 2048"));
}

TEST_CASE("an mdspan is tracked, also in a graph that is the first to load its kernel") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto first = new_stream();
    const auto second = new_stream();
    auto from = must(cu::upload(first, Ints{1, 2, 3, 4, 5, 6}));
    auto to = must(Buffer::allocate(first, 6));
    const auto graph = must(cu::Graph::capture(second, [&] {
        return cu::launch(second, {1, dim3(3, 2)}, transpose, must(cu::mdspan(from, 2, 3)),
                          must(cu::mdspan(to, 3, 2)));
    }));
    delay(first);
    must(cu::write_value(first, 9, from, 1));
    must(graph.launch(second));
    CHECK(contents(to) == Ints{1, 4, 9, 5, 3, 6});
    CHECK(
        fails(cu::mdspan(from, 4, 2), Kind::invalid_argument, "4 x 2 elements: the memory has 6"));
    CHECK(fails(cu::mdspan(from, -2, -3), Kind::invalid_argument, "-2 x -3"));
}

TEST_CASE("a kernel takes a cuda::std::span and all the shared memory, in any context") {
    NEEDS_DRIVER(CUDA_VERSION);
    for (const auto& owner : {context(), must(cu::Context::create(context().device())),
                              must(cu::Context::partition(context().device(), 8))}) {
        const auto stream = must(cu::Stream::create(owner));
        auto values = must(cu::upload(stream, Ints{1, 2, 3}));
        must(cu::launch(stream, {1, 3, 60 * test::kib}, reverse_through_shared, values, 7000));
        CHECK(contents(values) == Ints{3, 2, 1});
    }
}

TEST_CASE("Thrust's temporaries come from the pool, on the stream") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    auto values = must(Buffer::allocate(stream, 1000));
    int* data = values.as_ptr();
    delay(stream);
    must(cu::fill(stream, values, 2));
    thrust::inclusive_scan(cu::thrust_policy(stream, pool), data, data + 1000, data);
    CHECK(thrust::reduce(cu::thrust_policy(stream), data, data + 1000) == 1001000);
    CHECK((pool.usage().cached > 0 && pool.usage().live == 0));
}

TEST_CASE("a device_vector lives in the pool, and is not filled under the memory's last user") {
    NEEDS_DRIVER(CUDA_VERSION);
    using Vector = thrust::device_vector<int, cu::ThrustAllocator<int>>;
    const auto stream = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    const cu::ThrustAllocator<int> allocator(stream, pool);
    CHECK(Vector(100, 1, allocator)[0] == 1);
    {
        auto earlier = must(Buffer::allocate(stream, pool, 100));
        delay(stream);
        must(cu::fill(stream, earlier, -1));
    }
    Vector vector(100, 5, allocator);
    must(stream.synchronize());
    vector.resize(1000, 6);
    CHECK((vector[99] == 5 && vector[999] == 6 && pool.usage().live >= 4000));
    vector = Vector(allocator);
    CHECK(pool.usage().live == 0);
    pool.set_limit(test::mib);
    CHECK_THROWS_AS(Vector(test::gib, allocator), cu::AllocationError);
}

#if CCCL_VERSION < 3001000
static_assert(cuda::mr::async_resource_with<cu::PoolResource, cuda::mr::device_accessible>);
#else
static_assert(cuda::mr::resource_with<cu::PoolResource, cuda::mr::device_accessible>);
#endif

TEST_CASE("the cuda::mr resource reuses memory in stream order, and not before") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto home = new_stream();
    const auto other = new_stream();
    const auto pool = must(cu::Allocator::pool(context()));
    cu::PoolResource resource(context(), pool);
    void* memory = resource.allocate(home.native(), 1000);
    CHECK(pool.usage().live >= 1000);
    resource.deallocate(home.native(), memory, 1000);
    CHECK(resource.allocate(home.native(), 1000) == memory);

    delay(other);
    resource.deallocate(other.native(), memory, 1000);
    void* next = resource.allocate(home.native(), 1000);
    CHECK((next != memory || must(other.is_done())));
    resource.deallocate(home.native(), next, 1000);
    resource.deallocate_sync(resource.allocate_sync(8), 8);
    CHECK(pool.usage().live == 0);
    must(context().synchronize());
    CHECK(resource != cu::PoolResource(context()));
    CHECK_THROWS_WITH_AS((void)resource.allocate_sync(8, 4096), doctest::Contains("4096"),
                         cu::AllocationError);
}

TEST_CASE("a view passes by value, and other libraries' views are checked by their elements") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto stream = new_stream();
    auto data = must(Buffer::allocate(stream, 3));
    const int threads = 1;
    must(
        cu::launch(stream, {{threads, threads}, threads}, number, cu::View<int>(data.as_ptr(), 3)));
    CHECK(contents(data) == Ints{0, 1, 2});

    const cu::Kernel reverse = must(cu::kernel_of(context(), reverse_through_shared));
    const cu::Kernel turn = must(cu::kernel_of(context(), transpose));
    CHECK(fails(reverse.as<void(cuda::std::span<float>, unsigned)>(), Kind::invalid_argument,
                "parameter 1"));
    CHECK(fails(turn.as<void(cu::MdSpan<const int, 2>, cu::MdSpan<const int, 2>)>(),
                Kind::invalid_argument, "parameter 2"));
}
