// cuda_utils.h: copies, fills and saving.
#define FERROCU_INT_STATUS
#include <cuda_utils.h>
#include <ferrocu/try.hpp>

import ferrocu.driver.detail;
import ferrocu.transfer.detail;
import ferrocu.capi;

using namespace ferrocu;
using capi::bytes_in;
using capi::legacy;
using capi::require;

namespace {

constexpr auto on_host = MemoryKind::pageable;
constexpr auto on_device = MemoryKind::device;

int copy_array(const char* function, const CUstream* stream, const void* from, MemoryKind from_kind,
               void* to, MemoryKind to_kind, int length, std::size_t element_size) {
    return legacy(function, [&]() -> Result<> {
        return capi::transfer(stream, {from, from_kind}, {to, to_kind},
                              FERROCU_TRY(bytes_in(length, element_size)));
    });
}

int fill_array(const char* function, const CUstream* stream, void* data, int length, int value,
               std::size_t element_size) {
    return legacy(function, [&]() -> Result<> {
        const std::size_t bytes = FERROCU_TRY(bytes_in(length, element_size));
        if (bytes == 0) {
            return {};
        }
        FERROCU_TRY(require(data, "data"));
        const auto fill = [&](detail::Operation& operation) {
            return detail::api().memset_d8_async(
                capi::address_of(data), static_cast<unsigned char>(value), bytes, operation.stream);
        };
        return detail::submit(FERROCU_TRY(capi::untracked_target(stream)), {}, fill)
            .map_error([&](const CudaError& error) {
                return error.during("fill " + detail::format_size(bytes) + " of device memory");
            });
    });
}

/// One side of a box copy, as the legacy arguments give it.
struct Side {
    const void* volume;
    MemoryKind kind;
    std::array<int, 3> origin;
    std::size_t row_length;
    std::size_t rows;

    /// Nothing says where the volume ends.
    [[nodiscard]] Result<detail::Region> region(const char* name) const {
        FERROCU_TRY(require(volume, name));
        return detail::Region{capi::address_of(volume), detail::largest_size, nullptr, 0, kind};
    }

    /// It has as many slices as the box needs.
    [[nodiscard]] Result<Placement> placement(std::size_t depth) const {
        const std::size_t x = FERROCU_TRY(bytes_in(origin[0], 1));
        const std::size_t y = FERROCU_TRY(bytes_in(origin[1], 1));
        const std::size_t z = FERROCU_TRY(bytes_in(origin[2], 1));
        const std::size_t slices = z + FERROCU_TRY(detail::size_in_bytes(depth, 1));
        return Placement{{row_length, rows, slices}, {x, y, z}};
    }
};

int copy_volume(const char* function, const Side& from, const Side& to, const Dim3& extent,
                std::size_t element_size) {
    return legacy(function, [&]() -> Result<> {
        if (extent.x == 0 || extent.y == 0 || extent.z == 0 || element_size == 0) {
            return {};
        }
        const auto box = FERROCU_TRY(
            detail::plan_box(FERROCU_TRY(from.region("src")), FERROCU_TRY(from.placement(extent.z)),
                             FERROCU_TRY(to.region("dst")), FERROCU_TRY(to.placement(extent.z)),
                             extent, element_size));
        return detail::submit_box(FERROCU_TRY(capi::untracked_target(nullptr)), box);
    });
}

} // namespace

int copy_HtoD_T(const void* src, void* dst, int len, size_t sizeofT) {
    return copy_array(__func__, nullptr, src, on_host, dst, on_device, len, sizeofT);
}

int copy_DtoH_T(const void* src, void* dst, int len, size_t sizeofT) {
    return copy_array(__func__, nullptr, src, on_device, dst, on_host, len, sizeofT);
}

int copy_DtoD_T(const void* src, void* dst, int len, size_t sizeofT) {
    return copy_array(__func__, nullptr, src, on_device, dst, on_device, len, sizeofT);
}

int copy_HtoD_async_T(const void* src, void* dst, int len, CUstream stream, size_t sizeofT) {
    return copy_array(__func__, &stream, src, on_host, dst, on_device, len, sizeofT);
}

int copy_DtoH_async_T(const void* src, void* dst, int len, CUstream stream, size_t sizeofT) {
    return copy_array(__func__, &stream, src, on_device, dst, on_host, len, sizeofT);
}

int copy_DtoD_async_T(const void* src, void* dst, int len, CUstream stream, size_t sizeofT) {
    return copy_array(__func__, &stream, src, on_device, dst, on_device, len, sizeofT);
}

int clear_gpu_array_T(void* data, int n, size_t sizeofT) {
    return fill_array(__func__, nullptr, data, n, 0, sizeofT);
}

int clear_gpu_array_async_T(void* data, int n, CUstream stream, size_t sizeofT) {
    return fill_array(__func__, &stream, data, n, 0, sizeofT);
}

int set_gpu_array_T(void* data, int n, int value, size_t sizeofT) {
    return fill_array(__func__, nullptr, data, n, value, sizeofT);
}

int set_gpu_array_async_T(void* data, int n, int value, CUstream stream, size_t sizeofT) {
    return fill_array(__func__, &stream, data, n, value, sizeofT);
}

int copy3D_HtoD_T(void* src, void* dst, int src_x0, int src_y0, int src_z0, size_t src_xsize,
                  size_t src_ysize, int dst_x0, int dst_y0, int dst_z0, size_t width, size_t height,
                  size_t depth, size_t dst_xsize, size_t dst_ysize, size_t sizeofT) {
    return copy_volume(__func__, {src, on_host, {src_x0, src_y0, src_z0}, src_xsize, src_ysize},
                       {dst, on_device, {dst_x0, dst_y0, dst_z0}, dst_xsize, dst_ysize},
                       {width, height, depth}, sizeofT);
}

int copy3D_DtoH_T(void* src, void* dst, int src_x0, int src_y0, int src_z0, size_t src_xsize,
                  size_t src_ysize, int dst_x0, int dst_y0, int dst_z0, size_t width, size_t height,
                  size_t depth, size_t dst_xsize, size_t dst_ysize, size_t sizeofT) {
    return copy_volume(__func__, {src, on_device, {src_x0, src_y0, src_z0}, src_xsize, src_ysize},
                       {dst, on_host, {dst_x0, dst_y0, dst_z0}, dst_xsize, dst_ysize},
                       {width, height, depth}, sizeofT);
}

int save_float3(int n, const float3* buf, const char* filename) {
    return legacy(__func__, [&]() -> Result<> {
        FERROCU_TRY(require(filename, "filename"));
        const std::size_t count = FERROCU_TRY(bytes_in(n, sizeof *buf)) / sizeof(float);
        const auto* numbers = reinterpret_cast<const float*>(buf);
        return save_text(FERROCU_TRY(DeviceSpan<const float>::untracked(numbers, count)), filename,
                         3);
    });
}
