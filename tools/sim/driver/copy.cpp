// Copies of every shape, with the real driver's rules for when the caller has to wait.
#include "box.hpp"
#include "call.hpp"

#include "core/capture.hpp"
#include "core/context.hpp"
#include "core/device.hpp"
#include "core/region.hpp"
#include "core/scheduler.hpp"
#include "core/stream.hpp"

using namespace ferrocu::sim;

namespace {

void move_box(std::byte* to, const Layout& to_layout, const std::byte* from,
              const Layout& from_layout, const Extent& extent) {
    if (extent.height == 1 && extent.depth == 1) {
        store_bytes(to, from, extent.width);
        return;
    }
    for (std::size_t z = 0; z < extent.depth; ++z) {
        for (std::size_t y = 0; y < extent.height; ++y) {
            std::memmove(to + z * to_layout.slice + y * to_layout.pitch,
                         from + z * from_layout.slice + y * from_layout.pitch, extent.width);
        }
    }
}

class Copy {
public:
    Copy(const Layout& to, const Layout& from, const Extent& extent, const Stream& stream)
        : target(to.address, span_of(to, extent), to.expect, Use::write, stream),
          source(from.address, span_of(from, extent), from.expect, Use::read, stream), to_(to),
          from_(from), extent_(extent) {}

    /// Reads the source now, as the driver does when it stages pageable memory: from where it last
    /// stopped, until it has `end` bytes or all of them.
    void stage(std::size_t end = SIZE_MAX) {
        const std::size_t bytes = span_of(packed(), extent_);
        if (!staged_) {
            staged_.reset(new std::byte[bytes]);
        }
        for (end = std::min(end, bytes); read_ < end;) {
            const std::size_t row = read_ / extent_.width;
            const std::size_t column = read_ % extent_.width;
            const std::size_t length = std::min(extent_.width - column, end - read_);
            std::memcpy(staged_.get() + read_,
                        source.data() + row / extent_.height * from_.slice +
                            row % extent_.height * from_.pitch + column,
                        length);
            read_ += length;
        }
    }

    void operator()() const {
        move_box(target.data(), to_, staged_ ? staged_.get() : source.data(),
                 staged_ ? packed() : from_, extent_);
        if (!staged_) {
            source.record("a copy", from_, extent_);
        }
        target.record("a copy", to_, extent_);
    }

    Operand target, source;

private:
    [[nodiscard]] Layout packed() const {
        return {0, Expect::any, extent_.width, extent_.width * extent_.height};
    }

    Layout to_, from_;
    Extent extent_;
    std::shared_ptr<std::byte[]> staged_;
    std::size_t read_ = 0;
};

/// A context has one set of staging buffers, so its pageable copies run one at a time, even while
/// one is stalled behind its stream.
class StagingLock {
public:
    explicit StagingLock(ContextPtr context) : context_(std::move(context)) {
        while (std::exchange(context_->staging, true)) {
            pause_briefly();
        }
    }
    ~StagingLock() { context_->staging = false; }
    StagingLock(const StagingLock&) = delete;
    StagingLock& operator=(const StagingLock&) = delete;

private:
    ContextPtr context_;
};

/// A larger upload fills the staging buffers, and then waits for its stream to read the rest.
constexpr std::size_t staging_bytes = std::size_t{2} << 20;

enum class CopyMode { blocking, async };

/// Such a GPU uses pageable memory where it lies, in stream order, as it does pinned memory.
bool reaches_pageable(const Stream& stream) {
    return device_at(stream.context->device).model->coherent;
}

void copy_box(const Layout& to, const Layout& from, const Extent& extent, CUstream handle,
              CopyMode mode) {
    const auto stream = stream_at(handle);
    if (extent.empty()) {
        return;
    }
    Copy copy(to, from, extent, *stream);
    const Operand target = copy.target;
    const Operand source = copy.source;
    const bool needs_no_staging =
        mode == CopyMode::async && reaches_pageable(*stream) && !(target.on_host && source.on_host);
    if (stream->capture || needs_no_staging) {
        submit_work(stream, std::move(copy), target.effect_of_write);
        return;
    }
    bool waits = target.pageable || (target.on_host && source.on_host);
    if (mode == CopyMode::blocking) {
        const bool may_return_early = target.on_device && (source.on_device || source.pageable);
        waits = !may_return_early || target.sync_memops || source.sync_memops;
    }
    std::optional<StagingLock> staging;
    if (source.pageable || target.pageable) {
        staging.emplace(owner(stream->context));
    }
    if (source.pageable && !waits) {
        if (mode == CopyMode::async) {
            copy.stage(staging_bytes);
        }
        if (mode == CopyMode::blocking ||
            extent.width * extent.height * extent.depth > staging_bytes) {
            // Its first part is queued, and so also waits for the streams that this one follows.
            submit_work(stream, [] {}, HostEffect::none);
            synchronize(work_of(stream));
        }
        copy.stage();
    }
    submit_work(stream, std::move(copy), target.effect_of_write);
    if (mode == CopyMode::blocking) {
        stream->last_blocking_call = stream->queued;
    }
    if (waits) {
        synchronize(work_of(stream));
    }
}

/// The driver goes by the address, so it takes device memory where the call says host.
Layout host_layout(const void* pointer) {
    return {address_of(pointer)};
}

Layout device_layout(CUdeviceptr address) {
    return {address, Expect::device};
}

void copy_now(const Layout& to, const Layout& from, std::size_t bytes, CUstream stream = nullptr) {
    copy_box(to, from, {bytes}, stream, CopyMode::blocking);
}

void copy_async(const Layout& to, const Layout& from, std::size_t bytes, CUstream stream) {
    copy_box(to, from, {bytes}, stream, CopyMode::async);
}

CUstream or_per_thread(CUstream stream) {
    return stream != nullptr ? stream : CU_STREAM_PER_THREAD;
}

struct CopySide {
    CUmemorytype type;
    const void* host;
    CUdeviceptr device;
    CUarray array;
    std::size_t pitch, x, y, z = 0, height = 0;
};

Layout layout_of(const CopySide& side, const Extent& extent) {
    if (side.type == CU_MEMORYTYPE_ARRAY) {
        const auto array = state().arrays.get(side.array, CUDA_ERROR_INVALID_HANDLE);
        return layout_of({CU_MEMORYTYPE_DEVICE, nullptr, array->address, nullptr, array->row_bytes,
                          side.x, side.y, side.z, array->height},
                         extent);
    }
    require(side.type >= CU_MEMORYTYPE_HOST && side.type <= CU_MEMORYTYPE_UNIFIED);
    Layout layout = side.type == CU_MEMORYTYPE_HOST     ? host_layout(side.host)
                    : side.type == CU_MEMORYTYPE_DEVICE ? device_layout(side.device)
                                                        : Layout{side.device};
    // A pitch or height of 0 is taken as not given. Any other is checked, even if one row or one
    // slice makes no use of it.
    if (!extent.empty()) {
        require(side.pitch <= INT32_MAX);
        require(side.pitch == 0 || side.pitch >= multiply_add(1, side.x, extent.width));
        require(side.height == 0 || side.height >= multiply_add(1, side.y, extent.height));
    }
    layout.pitch = side.pitch != 0 ? side.pitch : extent.width;
    layout.slice = multiply_add(layout.pitch, side.height != 0 ? side.height : extent.height, 0);
    const auto offset =
        multiply_add(side.z, layout.slice, multiply_add(side.y, layout.pitch, side.x));
    layout.address = multiply_add(1, layout.address, offset);
    return layout;
}

void copy_2d(const CUDA_MEMCPY2D& c, CUstream stream, CopyMode mode) {
    const Extent extent{c.WidthInBytes, c.Height};
    const CopySide to{c.dstMemoryType, c.dstHost,     c.dstDevice, c.dstArray,
                      c.dstPitch,      c.dstXInBytes, c.dstY};
    const CopySide from{c.srcMemoryType, c.srcHost,     c.srcDevice, c.srcArray,
                        c.srcPitch,      c.srcXInBytes, c.srcY};
    copy_box(layout_of(to, extent), layout_of(from, extent), extent, stream, mode);
}

void copy_3d(const CUDA_MEMCPY3D& c, CUstream stream, CopyMode mode) {
    require(c.srcLOD == 0 && c.dstLOD == 0 && c.reserved0 == nullptr && c.reserved1 == nullptr);
    const Extent extent{c.WidthInBytes, c.Height, c.Depth};
    const CopySide to{c.dstMemoryType, c.dstHost, c.dstDevice, c.dstArray, c.dstPitch,
                      c.dstXInBytes,   c.dstY,    c.dstZ,      c.dstHeight};
    const CopySide from{c.srcMemoryType, c.srcHost, c.srcDevice, c.srcArray, c.srcPitch,
                        c.srcXInBytes,   c.srcY,    c.srcZ,      c.srcHeight};
    copy_box(layout_of(to, extent), layout_of(from, extent), extent, stream, mode);
}

void copy_batch(const CUdeviceptr* targets, const CUdeviceptr* sources, const size_t* sizes,
                size_t count, const CUmemcpyAttributes* attributes, const size_t* starts,
                size_t attribute_count, size_t* failed, CUstream handle) {
    store_if_wanted(failed, SIZE_MAX);
    require(!this_thread().stack.empty()); // unlike the other copies on a stream
    require(handle != nullptr && handle != CU_STREAM_LEGACY);
    const auto stream = stream_at(handle);
    refuse_if_capturing(*stream);
    require(targets && sources && sizes && attributes && starts && count > 0);
    require(attribute_count > 0 && starts[0] == 0 && starts[attribute_count - 1] < count);
    for (size_t index = 0; index < attribute_count; ++index) {
        const auto order = attributes[index].srcAccessOrder;
        require(index == 0 || starts[index] > starts[index - 1]);
        require(order >= CU_MEMCPY_SRC_ACCESS_ORDER_STREAM &&
                order <= CU_MEMCPY_SRC_ACCESS_ORDER_ANY);
    }
    std::vector<Copy> copies;
    bool waits = false;
    HostEffect effect = HostEffect::none;
    for (size_t index = 0, attribute = 0; index < count; ++index) {
        store_if_wanted(failed, index);
        if (attribute + 1 < attribute_count && starts[attribute + 1] == index) {
            ++attribute;
        }
        require(sizes[index] > 0);
        Copy& copy = copies.emplace_back(Layout{targets[index]}, Layout{sources[index]},
                                         Extent{sizes[index]}, *stream);
        const auto order = attributes[attribute].srcAccessOrder;
        if (order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL && !copy.source.on_device) {
            copy.stage();
        }
        waits = waits || (copy.target.pageable && !reaches_pageable(*stream));
        effect = std::max(effect, copy.target.effect_of_write);
    }
    store_if_wanted(failed, SIZE_MAX);
    // Last to first, so that a batch which counts on its own order goes wrong.
    submit_work(
        stream,
        [copies = std::move(copies)] {
            for (std::size_t index = copies.size(); index-- > 0;) {
                copies[index]();
            }
        },
        effect);
    if (waits) {
        synchronize(work_of(stream));
    }
}

} // namespace

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    return call(__func__, [&] { copy_now({to}, {from}, bytes); });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return call(__func__, [&] { copy_async({to}, {from}, bytes, stream); });
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, size_t bytes) {
    return call(__func__, [&] { copy_now(device_layout(to), host_layout(from), bytes); });
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    return call(__func__, [&] { copy_async(device_layout(to), host_layout(from), bytes, stream); });
}

CUresult cuMemcpyDtoH_v2(void* to, CUdeviceptr from, size_t bytes) {
    return call(__func__, [&] { copy_now(host_layout(to), device_layout(from), bytes); });
}

CUresult cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return call(__func__, [&] { copy_async(host_layout(to), device_layout(from), bytes, stream); });
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    return call(__func__, [&] { copy_now(device_layout(to), device_layout(from), bytes); });
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return call(__func__,
                [&] { copy_async(device_layout(to), device_layout(from), bytes, stream); });
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                      CUcontext from_context, size_t bytes) {
    return call(__func__, [&] {
        // This one is ordered after all work in both contexts.
        synchronize(work_of(context_at(to_context)));
        synchronize(work_of(context_at(from_context)));
        copy_now(device_layout(to), device_layout(from), bytes);
        synchronize(work_of(find_stream(nullptr)));
    });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t bytes, CUstream stream) {
    return call(__func__, [&] {
        context_at(to_context);
        context_at(from_context);
        refuse_if_capturing(*find_stream(stream));
        copy_async(device_layout(to), device_layout(from), bytes, stream);
    });
}

CUresult cuMemcpy2D_v2(const CUDA_MEMCPY2D* copy) {
    return call(__func__, [&] { copy_2d(required(copy), nullptr, CopyMode::blocking); });
}

CUresult cuMemcpy2DUnaligned_v2(const CUDA_MEMCPY2D* copy) {
    return call(__func__, [&] { copy_2d(required(copy), nullptr, CopyMode::blocking); });
}

CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D* copy, CUstream stream) {
    return call(__func__, [&] { copy_2d(required(copy), stream, CopyMode::async); });
}

CUresult cuMemcpy3D_v2(const CUDA_MEMCPY3D* copy) {
    return call(__func__, [&] { copy_3d(required(copy), nullptr, CopyMode::blocking); });
}

CUresult cuMemcpy3DAsync_v2(const CUDA_MEMCPY3D* copy, CUstream stream) {
    return call(__func__, [&] { copy_3d(required(copy), stream, CopyMode::async); });
}

CUresult cuMemcpyBatchAsync(CUdeviceptr* to, CUdeviceptr* from, size_t* sizes, size_t count,
                            CUmemcpyAttributes* attributes, size_t* starts, size_t attribute_count,
                            size_t* failed, CUstream stream) {
    return call(__func__, [&] {
        copy_batch(to, from, sizes, count, attributes, starts, attribute_count, failed, stream);
    });
}

CUresult cuMemcpyBatchAsync_v2(CUdeviceptr* to, CUdeviceptr* from, size_t* sizes, size_t count,
                               CUmemcpyAttributes* attributes, size_t* starts,
                               size_t attribute_count, CUstream stream) {
    return call(__func__, [&] {
        copy_batch(to, from, sizes, count, attributes, starts, attribute_count, nullptr, stream);
    });
}

// The forms whose null stream is the thread's own.

CUresult cuMemcpy_ptds(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    return call(__func__, [&] { copy_now({to}, {from}, bytes, CU_STREAM_PER_THREAD); });
}

CUresult cuMemcpyHtoD_v2_ptds(CUdeviceptr to, const void* from, size_t bytes) {
    return call(__func__, [&] {
        copy_now(device_layout(to), host_layout(from), bytes, CU_STREAM_PER_THREAD);
    });
}

CUresult cuMemcpyDtoH_v2_ptds(void* to, CUdeviceptr from, size_t bytes) {
    return call(__func__, [&] {
        copy_now(host_layout(to), device_layout(from), bytes, CU_STREAM_PER_THREAD);
    });
}

CUresult cuMemcpy2D_v2_ptds(const CUDA_MEMCPY2D* copy) {
    return call(__func__,
                [&] { copy_2d(required(copy), CU_STREAM_PER_THREAD, CopyMode::blocking); });
}

CUresult cuMemcpy2DUnaligned_v2_ptds(const CUDA_MEMCPY2D* copy) {
    return call(__func__,
                [&] { copy_2d(required(copy), CU_STREAM_PER_THREAD, CopyMode::blocking); });
}

CUresult cuMemcpy3D_v2_ptds(const CUDA_MEMCPY3D* copy) {
    return call(__func__,
                [&] { copy_3d(required(copy), CU_STREAM_PER_THREAD, CopyMode::blocking); });
}

CUresult cuMemcpyAsync_ptsz(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return cuMemcpyAsync(to, from, bytes, or_per_thread(stream));
}

CUresult cuMemcpyHtoDAsync_v2_ptsz(CUdeviceptr to, const void* from, size_t bytes,
                                   CUstream stream) {
    return cuMemcpyHtoDAsync_v2(to, from, bytes, or_per_thread(stream));
}

CUresult cuMemcpyDtoHAsync_v2_ptsz(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return cuMemcpyDtoHAsync_v2(to, from, bytes, or_per_thread(stream));
}

CUresult cuMemcpy2DAsync_v2_ptsz(const CUDA_MEMCPY2D* copy, CUstream stream) {
    return cuMemcpy2DAsync_v2(copy, or_per_thread(stream));
}

CUresult cuMemcpy3DAsync_v2_ptsz(const CUDA_MEMCPY3D* copy, CUstream stream) {
    return cuMemcpy3DAsync_v2(copy, or_per_thread(stream));
}

CUresult cuMemcpyBatchAsync_ptsz(CUdeviceptr* to, CUdeviceptr* from, size_t* sizes, size_t count,
                                 CUmemcpyAttributes* attributes, size_t* starts,
                                 size_t attribute_count, size_t* failed, CUstream stream) {
    return cuMemcpyBatchAsync(to, from, sizes, count, attributes, starts, attribute_count, failed,
                              or_per_thread(stream));
}

CUresult cuMemcpyBatchAsync_v2_ptsz(CUdeviceptr* to, CUdeviceptr* from, size_t* sizes, size_t count,
                                    CUmemcpyAttributes* attributes, size_t* starts,
                                    size_t attribute_count, CUstream stream) {
    return cuMemcpyBatchAsync_v2(to, from, sizes, count, attributes, starts, attribute_count,
                                 or_per_thread(stream));
}
