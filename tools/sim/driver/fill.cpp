// Fills.
#include "box.hpp"
#include "call.hpp"

#include "core/region.hpp"
#include "core/scheduler.hpp"
#include "core/stream.hpp"

#include <algorithm>

using namespace ferrocu::sim;

namespace {

/// Returns whether the blocking form has to wait for this fill.
template <class Element>
bool fill_rows(CUdeviceptr address, std::size_t pitch, Element value, std::size_t count,
               std::size_t rows, CUstream handle) {
    const auto stream = stream_at(handle);
    const Extent extent{multiply_add(count, sizeof value, 0), rows};
    if (extent.empty()) {
        return false;
    }
    require(address % sizeof value == 0);
    require(rows == 1 || (pitch % sizeof value == 0 && pitch >= extent.width));
    const Operand target(address, span_of({address, Expect::device, pitch}, extent), Expect::device,
                         Use::write, *stream);
    const auto fill = [=] {
        std::byte* data = target.data();
        target.record("a fill", {address, Expect::device, pitch}, extent);
        if (count == 1 && rows == 1) {
            store_bytes(data, &value, sizeof value);
            return;
        }
        for (std::size_t row = 0; row < rows; ++row) {
            std::fill_n(reinterpret_cast<Element*>(data + row * pitch), count, value);
        }
    };
    submit_work(stream, fill, target.effect_of_write);
    return !target.on_device || target.sync_memops;
}

template <class Element>
void fill_now(CUdeviceptr address, std::size_t pitch, Element value, std::size_t count,
              std::size_t rows) {
    const bool waits = fill_rows(address, pitch, value, count, rows, nullptr);
    const auto stream = find_stream(nullptr);
    stream->last_blocking_call = stream->queued;
    if (waits) {
        synchronize(work_of(stream));
    }
}

} // namespace

CUresult cuMemsetD8_v2(CUdeviceptr address, unsigned char value, size_t count) {
    return call(__func__, [&] { fill_now(address, 0, value, count, 1); });
}

CUresult cuMemsetD16_v2(CUdeviceptr address, unsigned short value, size_t count) {
    return call(__func__, [&] { fill_now(address, 0, value, count, 1); });
}

CUresult cuMemsetD32_v2(CUdeviceptr address, unsigned value, size_t count) {
    return call(__func__, [&] { fill_now(address, 0, value, count, 1); });
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream) {
    return call(__func__, [&] { fill_rows(address, 0, value, count, 1, stream); });
}

CUresult cuMemsetD16Async(CUdeviceptr address, unsigned short value, size_t count,
                          CUstream stream) {
    return call(__func__, [&] { fill_rows(address, 0, value, count, 1, stream); });
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
    return call(__func__, [&] { fill_rows(address, 0, value, count, 1, stream); });
}

CUresult cuMemsetD2D8_v2(CUdeviceptr address, size_t pitch, unsigned char value, size_t count,
                         size_t rows) {
    return call(__func__, [&] { fill_now(address, pitch, value, count, rows); });
}

CUresult cuMemsetD2D16_v2(CUdeviceptr address, size_t pitch, unsigned short value, size_t count,
                          size_t rows) {
    return call(__func__, [&] { fill_now(address, pitch, value, count, rows); });
}

CUresult cuMemsetD2D32_v2(CUdeviceptr address, size_t pitch, unsigned value, size_t count,
                          size_t rows) {
    return call(__func__, [&] { fill_now(address, pitch, value, count, rows); });
}

CUresult cuMemsetD2D8Async(CUdeviceptr address, size_t pitch, unsigned char value, size_t count,
                           size_t rows, CUstream stream) {
    return call(__func__, [&] { fill_rows(address, pitch, value, count, rows, stream); });
}

CUresult cuMemsetD2D16Async(CUdeviceptr address, size_t pitch, unsigned short value, size_t count,
                            size_t rows, CUstream stream) {
    return call(__func__, [&] { fill_rows(address, pitch, value, count, rows, stream); });
}

CUresult cuMemsetD2D32Async(CUdeviceptr address, size_t pitch, unsigned value, size_t count,
                            size_t rows, CUstream stream) {
    return call(__func__, [&] { fill_rows(address, pitch, value, count, rows, stream); });
}
