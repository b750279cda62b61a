// One program whose parts reach ferrocu in four ways. They must share its buffers and its pool.
#include <ferrocu/try.hpp>

#include <cuda.h>

#include <cstdio>
#include <numeric>
#include <vector>

import ferrocu;

namespace cu = ferrocu;

cu::Result<cu::DeviceBuffer<int>> copy_with_header(const cu::Stream& stream,
                                                   cu::DeviceBuffer<int> from);
cu::Result<cu::DeviceBuffer<int>> copy_with_nvcc(const cu::Stream& stream,
                                                 cu::DeviceSpan<const int> from);
extern "C" void* copy_in_c(CUstream stream, const void* from, std::size_t bytes);
extern "C" std::size_t live_bytes_in_c(CUcontext context);
extern "C" int free_in_c(CUstream stream, void* pointer);

namespace {

cu::Result<> expect(bool holds, const char* what) {
    return holds ? cu::Result<>() : cu::fail(cu::ErrorKind::other, "check", what);
}

cu::Result<> run(const std::vector<int>& sent) {
    const std::size_t bytes = sent.size() * sizeof(int);
    const auto context = FERROCU_TRY(cu::Context::primary(FERROCU_TRY(cu::Device::best())));
    const auto stream = FERROCU_TRY(cu::Stream::create(context));
    const auto pool = FERROCU_TRY(cu::Allocator::standard(context));

    const auto second =
        FERROCU_TRY(copy_with_header(stream, FERROCU_TRY(cu::upload(stream, sent))));
    const auto third = FERROCU_TRY(copy_with_nvcc(stream, second));
    void* fourth = copy_in_c(stream.native(), third.as_ptr(), bytes);
    FERROCU_TRY(expect(fourth != nullptr, "C could not copy the buffer"));
    FERROCU_TRY(
        expect(pool.usage().live == 3 * bytes, "C++ does not see all three buffers in its pool"));
    FERROCU_TRY(expect(live_bytes_in_c(context.native()) == 3 * bytes, "C sees another pool"));

    std::vector<int> received(sent.size());
    const auto from_c =
        FERROCU_TRY(cu::DeviceSpan<int>::untracked(static_cast<int*>(fourth), sent.size()));
    FERROCU_TRY(cu::copy(stream, from_c, received));
    FERROCU_TRY(expect(free_in_c(stream.native(), fourth) == 0, "C could not free its buffer"));
    return expect(received == sent, "the data came back changed");
}

} // namespace

int main() {
    std::vector<int> sent(2 << 20);
    std::iota(sent.begin(), sent.end(), 0);
    if (const auto done = run(sent); !done) {
        std::puts(done.error().message().c_str());
        return 1;
    }
    std::printf("verified %zu bytes\n", sent.size() * sizeof(int));
}
