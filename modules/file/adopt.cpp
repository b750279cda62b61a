// Tensors that other libraries made.
#include <ferrocu/try.hpp>

import ferrocu.memory.impl;
import ferrocu.file;

namespace ferrocu {

using namespace detail;

Result<Tensor> Tensor::adopt(const Stream& stream, TensorInfo info, void* data,
                             std::function<void()> free) {
    std::size_t bits = bits_of(info.type);
    for (const std::size_t length : info.shape) {
        bits = bits != 0 ? FERROCU_TRY(size_in_bytes(length, bits)) : 0;
    }
    if (!free || bits % 8 != 0) {
        return fail(ErrorKind::invalid_argument, "adopt a tensor",
                    free ? "its elements do not fill whole bytes"
                         : "the function that frees it is empty");
    }
    auto [region, buffer] = FERROCU_TRY(share_memory(stream, data, bits / 8, std::move(free)));
    return TensorAccess::make(std::move(info),
                              SpanAccess::make<std::byte, MemoryKind::device>(region),
                              std::move(buffer));
}

} // namespace ferrocu
