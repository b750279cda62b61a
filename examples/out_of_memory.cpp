// Running out of memory is an error like any other, and leaves everything usable. This takes the
// largest work buffer that it can get, and does its job in as many passes as that needs.
#include <ferrocu/try.hpp>

#include <algorithm>
#include <cstdio>

import ferrocu;
namespace cu = ferrocu;

namespace {

constexpr std::size_t mib = std::size_t{1} << 20;

cu::Result<cu::DeviceBuffer<int>> largest_buffer(const cu::Stream& stream,
                                                 const cu::Allocator& pool, std::size_t count) {
    for (;; count /= 2) {
        auto buffer = cu::DeviceBuffer<int>::allocate(stream, pool, count);
        if (buffer || buffer.error().kind() != cu::ErrorKind::out_of_memory || count <= 1024) {
            return buffer;
        }
        std::printf("%s; trying half\n", buffer.error().message().c_str());
    }
}

cu::Result<> run() {
    auto context = FERROCU_TRY(cu::Context::primary(FERROCU_TRY(cu::Device::best())));
    auto stream = FERROCU_TRY(cu::Stream::create(context));

    // A limit rehearses a full GPU, or keeps one part of a program from starving the rest.
    auto pool = FERROCU_TRY(cu::Allocator::pool(context));
    pool.set_limit(6 * mib);

    const std::size_t total = 16 * mib / sizeof(int);
    auto work = FERROCU_TRY(largest_buffer(stream, pool, total));
    std::printf("working in %zu MiB\n", work.size_bytes() / mib);

    long long sum = 0;
    for (std::size_t first = 0; first < total; first += work.size()) {
        auto part = FERROCU_TRY(work.slice(0, std::min(work.size(), total - first)));
        FERROCU_TRY(cu::fill_series(stream, part, static_cast<int>(first)));
        for (const int value : FERROCU_TRY(cu::download(stream, part))) {
            sum += value;
        }
    }
    std::printf("the sum is %lld\n", sum);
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
