#include <ferrocu/ferrocu.hpp>

namespace cu = ferrocu;

cu::Result<cu::DeviceBuffer<int>> copy_with_header(const cu::Stream& stream,
                                                   cu::DeviceBuffer<int> from) {
    return cu::upload(stream, from);
}
