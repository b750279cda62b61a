// Copies and fills.
#include "../registry.hpp"

#include <optional>

using namespace ferrocu::runtime;

namespace {

/// Empty for a call that is not asynchronous.
using Queue = std::optional<cudaStream_t>;

/// Calls the driver's blocking form, or its asynchronous one.
template <class Blocking, class Queued, class... Arguments>
CUresult issue(Queue queue, Blocking blocking, Queued queued, Arguments... arguments) {
    if (!queue && !is_per_thread) {
        return blocking(arguments...);
    }
    check(queued(arguments..., named(queue.value_or(nullptr))));
    return queue ? CUDA_SUCCESS : cuStreamSynchronize(named(nullptr));
}

void check_kind(cudaMemcpyKind kind) {
    require(static_cast<unsigned>(kind) <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection);
}

CUresult copy(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, cudaMemcpyKind kind,
              Queue queue) {
    check_kind(kind);
    switch (bytes != 0 ? kind : cudaMemcpyDefault) {
    case cudaMemcpyHostToDevice:
        return issue(queue, cuMemcpyHtoD, cuMemcpyHtoDAsync, to,
                     reinterpret_cast<const void*>(from), bytes);
    case cudaMemcpyDeviceToHost:
        return issue(queue, cuMemcpyDtoH, cuMemcpyDtoHAsync, reinterpret_cast<void*>(to), from,
                     bytes);
    case cudaMemcpyDeviceToDevice:
        return issue(queue, cuMemcpyDtoD, cuMemcpyDtoDAsync, to, from, bytes);
    default:
        return bytes == 0 ? CUDA_SUCCESS : issue(queue, cuMemcpy, cuMemcpyAsync, to, from, bytes);
    }
}

CUdeviceptr within(const void* variable, std::size_t offset, std::size_t bytes) {
    const Symbol symbol = symbol_of(variable);
    require(offset <= symbol.size && bytes <= symbol.size - offset);
    return symbol.address + offset;
}

CUresult copy_box(const cudaMemcpy3DParms& box, Queue queue) {
    check_kind(box.kind);
    require(box.srcArray == nullptr && box.dstArray == nullptr, cudaErrorNotSupported);
    if (box.extent.width == 0 || box.extent.height == 0 || box.extent.depth == 0) {
        return CUDA_SUCCESS;
    }
    require(box.extent.width <= box.srcPtr.pitch && box.extent.width <= box.dstPtr.pitch,
            cudaErrorInvalidPitchValue);
    CUDA_MEMCPY3D all{};
    const auto type_if = [&](cudaMemcpyKind needs_device) {
        return box.kind == needs_device || box.kind == cudaMemcpyDeviceToDevice
                   ? CU_MEMORYTYPE_DEVICE
                   : CU_MEMORYTYPE_UNIFIED;
    };
    all.srcMemoryType = type_if(cudaMemcpyDeviceToHost);
    all.dstMemoryType = type_if(cudaMemcpyHostToDevice);
    all.srcDevice = address_of(box.srcPtr.ptr);
    all.srcPitch = box.srcPtr.pitch;
    all.srcHeight = box.srcPtr.ysize;
    all.srcXInBytes = box.srcPos.x;
    all.srcY = box.srcPos.y;
    all.srcZ = box.srcPos.z;
    all.dstDevice = address_of(box.dstPtr.ptr);
    all.dstPitch = box.dstPtr.pitch;
    all.dstHeight = box.dstPtr.ysize;
    all.dstXInBytes = box.dstPos.x;
    all.dstY = box.dstPos.y;
    all.dstZ = box.dstPos.z;
    all.WidthInBytes = box.extent.width;
    all.Height = box.extent.height;
    all.Depth = box.extent.depth;
    return issue(queue, cuMemcpy3D, cuMemcpy3DAsync, &all);
}

CUresult copy_rows(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                   std::size_t width, std::size_t height, cudaMemcpyKind kind, Queue queue) {
    cudaMemcpy3DParms box{};
    box.dstPtr = {to, to_pitch, width, height};
    box.srcPtr = {const_cast<void*>(from), from_pitch, width, height};
    box.extent = {width, height, 1};
    box.kind = kind;
    return copy_box(box, queue);
}

CUresult fill(void* to, int value, std::size_t bytes, Queue queue) {
    return bytes == 0 ? CUDA_SUCCESS
                      : issue(queue, cuMemsetD8, cuMemsetD8Async, address_of(to),
                              static_cast<unsigned char>(value), bytes);
}

void fill_box(cudaPitchedPtr to, int value, cudaExtent extent, Queue queue) {
    for (std::size_t z = 0; z < extent.depth && extent.width != 0 && extent.height != 0; ++z) {
        check(issue(queue, cuMemsetD2D8, cuMemsetD2D8Async,
                    address_of(to.ptr) + z * to.pitch * to.ysize, to.pitch,
                    static_cast<unsigned char>(value), extent.width, extent.height));
    }
}

} // namespace

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
    return call([&] { return copy(address_of(to), address_of(from), bytes, kind, std::nullopt); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return call([&] { return copy(address_of(to), address_of(from), bytes, kind, stream); });
}

cudaError_t cudaMemcpyToSymbol(const void* to, const void* from, size_t bytes, size_t offset,
                               cudaMemcpyKind kind) {
    return call([&] {
        return copy(within(to, offset, bytes), address_of(from), bytes, kind, std::nullopt);
    });
}

cudaError_t cudaMemcpyToSymbolAsync(const void* to, const void* from, size_t bytes, size_t offset,
                                    cudaMemcpyKind kind, cudaStream_t stream) {
    return call(
        [&] { return copy(within(to, offset, bytes), address_of(from), bytes, kind, stream); });
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* from, size_t bytes, size_t offset,
                                 cudaMemcpyKind kind) {
    return call([&] {
        return copy(address_of(to), within(from, offset, bytes), bytes, kind, std::nullopt);
    });
}

cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* from, size_t bytes, size_t offset,
                                      cudaMemcpyKind kind, cudaStream_t stream) {
    return call(
        [&] { return copy(address_of(to), within(from, offset, bytes), bytes, kind, stream); });
}

cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t height, cudaMemcpyKind kind) {
    return call([&] {
        return copy_rows(to, to_pitch, from, from_pitch, width, height, kind, std::nullopt);
    });
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
    return call(
        [&] { return copy_rows(to, to_pitch, from, from_pitch, width, height, kind, stream); });
}

cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* box) {
    return call([&] { return copy_box(required(box), std::nullopt); });
}

cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* box, cudaStream_t stream) {
    return call([&] { return copy_box(required(box), stream); });
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
    return call([&] { return fill(to, value, bytes, std::nullopt); });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
    return call([&] { return fill(to, value, bytes, stream); });
}

cudaError_t cudaMemset2D(void* to, size_t pitch, int value, size_t width, size_t height) {
    return call([&] {
        return fill_box({to, pitch, width, height}, value, {width, height, 1}, std::nullopt);
    });
}

cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t stream) {
    return call(
        [&] { return fill_box({to, pitch, width, height}, value, {width, height, 1}, stream); });
}

cudaError_t cudaMemset3D(cudaPitchedPtr to, int value, cudaExtent extent) {
    return call([&] { return fill_box(to, value, extent, std::nullopt); });
}

cudaError_t cudaMemset3DAsync(cudaPitchedPtr to, int value, cudaExtent extent,
                              cudaStream_t stream) {
    return call([&] { return fill_box(to, value, extent, stream); });
}
