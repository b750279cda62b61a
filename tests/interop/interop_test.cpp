// ferrocu beside the runtime API and its libraries, with no set-up on either side.
#include "outside.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

#include "gpu.hpp"

using test::must;

namespace {

// Large enough for a copy of it to be staged.
constexpr int count = 600'017;

/// Small numbers of both signs, so that no sum overflows.
std::vector<int> numbers() {
    const auto bytes = test::noise(count);
    std::vector<int> values(count);
    std::ranges::transform(bytes, values.begin(), [](int byte) { return byte - 100; });
    return values;
}

std::vector<int> negated(std::vector<int> values) {
    std::ranges::transform(values, values.begin(), std::negate());
    return values;
}

bool holds(const cu::Stream& stream, cu::DeviceSpan<const int> data,
           const std::vector<int>& values) {
    return std::ranges::equal(must(cu::download(stream, data)), values);
}

} // namespace

TEST_CASE("Thrust works on our buffer and stream, in order with our copies") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto stream = test::new_stream();
    const auto values = numbers();
    auto data = must(cu::upload(stream, values));
    outside::negate(stream.native(), data.as_ptr(), count);
    CHECK(holds(stream, data.span(), negated(values)));
}

TEST_CASE("Thrust works on a partition's stream") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto part = must(cu::Context::partition(test::context().device(), 16));
    const auto stream = must(cu::Stream::create(part));
    const auto values = numbers();
    auto data = must(cu::upload(stream, values));
    {
        const auto guard = must(part.enter());
        outside::negate(stream.native(), data.as_ptr(), count);
    }
    CHECK(holds(stream, data.span(), negated(values)));
}

TEST_CASE("Thrust takes its scratch from our pool, and gives it back") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto stream = test::new_stream();
    const auto values = numbers();
    auto data = must(cu::DeviceBuffer<int>::allocate(test::context(), count));
    must(cu::copy(stream, values, data));

    const auto pool = must(cu::Allocator::standard(test::context()));
    const std::size_t live = pool.usage().live;
    must(test::context().synchronize());
    must(pool.trim());
    const std::size_t reserved = pool.usage().reserved;

    CHECK(outside::sum(stream.native(), data.as_ptr(), count) ==
          std::accumulate(values.begin(), values.end(), 0));
    CHECK(pool.usage().reserved > reserved);
    CHECK(pool.usage().live == live);
}

TEST_CASE("CUB works on our buffers, and its scratch can be dropped at once") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto stream = test::new_stream();
    auto values = numbers();
    const auto from = must(cu::upload(stream, values));
    auto to = must(cu::DeviceBuffer<int>::allocate(stream, count));
    const auto scan = [&](void* scratch, std::size_t bytes) {
        return outside::running_total(stream.native(), scratch, bytes, from.as_ptr(), to.as_ptr(),
                                      count);
    };
    const std::size_t bytes = scan(nullptr, 0);
    {
        auto scratch = must(cu::DeviceBuffer<std::byte>::allocate(stream, bytes));
        scan(scratch.as_ptr(), bytes);
    }
    // It would ruin the scan if it were given the scratch too soon.
    const auto next = must(cu::make_filled(test::new_stream(), bytes, std::byte{0xff}));

    std::partial_sum(values.begin(), values.end(), values.begin());
    CHECK(holds(stream, to.span(), values));
}

TEST_CASE("cuBLAS works on our buffers and stream") {
    // It has NVIDIA's static runtime inside.
    GPU_ONLY();
    const auto stream = test::new_stream();
    const auto x = must(cu::make_series<float>(stream, count));
    auto y = must(cu::make_filled(stream, count, 1.0F));
    if (!outside::axpy(stream.native(), 2.0F, x.as_ptr(), y.as_ptr(), count)) {
        SKIP("needs cuBLAS");
    }
    std::vector<float> odd(count);
    std::ranges::generate(odd, [next = -1.0F]() mutable { return next += 2; });
    CHECK(std::ranges::equal(must(cu::download(stream, y)), odd));
}

TEST_CASE("we work on a stream and memory that the runtime API made") {
    NEEDS_DRIVER(CUDA_VERSION);
    const outside::Resources theirs(count);
    const auto stream = must(cu::Stream::borrow(theirs.stream));
    CHECK(stream.context() == test::context());
    CHECK(must(cu::inspect(theirs.pooled)).kind == cu::MemoryKind::device);
    CHECK(must(cu::inspect(theirs.pinned)).kind == cu::MemoryKind::pinned);

    const auto plain = must(cu::DeviceSpan<int>::untracked(theirs.plain, count));
    const auto pooled = must(cu::DeviceSpan<int>::untracked(theirs.pooled, count));
    const auto pinned = must(cu::PinnedSpan<int>::untracked(theirs.pinned, count));
    const auto values = numbers();
    must(cu::copy(stream, values, plain));
    outside::negate(theirs.stream, theirs.plain, count);
    must(cu::copy(stream, plain, pooled));
    must(cu::copy(stream, pooled, pinned));
    must(cu::fill(stream, plain, 7));
    must(stream.synchronize());

    CHECK(std::ranges::equal(pinned, negated(values)));
    CHECK(outside::sum(theirs.stream, theirs.plain, count) == 7 * count);
}

TEST_CASE("our buffer outlives the runtime API's stream that it was made with") {
    NEEDS_DRIVER(CUDA_VERSION);
    const auto values = numbers();
    cu::DeviceBuffer<int> data;
    {
        const outside::Resources theirs(1);
        const auto stream = must(cu::Stream::borrow(theirs.stream));
        data = must(cu::upload(stream, values));
        outside::negate(theirs.stream, data.as_ptr(), count);
        must(cu::note_use(stream, data));
    }
    CHECK(holds(test::new_stream(), data.span(), negated(values)));
    data = {};
    CHECK(test::context().synchronize());
}
