#include <ferrocu/ferrocu.hpp>

namespace cu = ferrocu;

cu::Result<cu::DeviceBuffer<int>> copy_with_nvcc(const cu::Stream& stream,
                                                 cu::DeviceSpan<const int> from) {
    auto to = FERROCU_TRY(cu::DeviceBuffer<int>::allocate(stream, from.size()));
    FERROCU_TRY(cu::copy(stream, from, to));
    return to;
}
