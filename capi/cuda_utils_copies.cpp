// cuda_utils.h: copies, fills and saving.
#include <cuda_utils.h>
#include <ferrocu.h>
#include <ferrocu/try.hpp>

import ferrocu.std;
import ferrocu;
import ferrocu.driver;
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
        return capi::transfer({.stream = stream}, from, from_kind, to, to_kind,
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
        const auto fill = [&](const detail::Lane& lane) {
            return detail::api().memset_d8_async(
                capi::address_of(data), static_cast<unsigned char>(value), bytes, lane.stream);
        };
        return capi::run({.stream = stream}, fill).map_error([&](const CudaError& error) {
            return error.during("fill " + detail::format_size(bytes) + " of device memory");
        });
    });
}

/// One side of a box copy, in elements.
struct Corner {
    const void* volume;
    MemoryKind kind;
    int x;
    int y;
    int z;
    std::size_t row_length;
    std::size_t rows;
};

/// The same in bytes, from the box's first to its last.
struct Side {
    detail::Region region;
    ferrocu_layout layout;
};

Result<Side> side_of(const Corner& at, const ferrocu_extent& box, std::size_t element_size) {
    using detail::size_in_bytes;
    FERROCU_TRY(require(at.volume, "a volume"));
    const ferrocu_layout layout{FERROCU_TRY(size_in_bytes(at.row_length, element_size)), at.rows};
    const std::size_t x = FERROCU_TRY(bytes_in(at.x, element_size));
    const std::size_t y = FERROCU_TRY(bytes_in(at.y, 1));
    const std::size_t z = FERROCU_TRY(bytes_in(at.z, 1));
    // The box fits if it would when stretched back to the volume's origin.
    const std::size_t reach = FERROCU_TRY(capi::reach_of(layout, box));
    const std::size_t end = FERROCU_TRY(capi::reach_of(
        layout, {x + box.width, y + box.height, z + FERROCU_TRY(size_in_bytes(box.depth, 1))}));
    return Side{{capi::address_of(at.volume) + end - reach, reach, nullptr, 0, at.kind}, layout};
}

int copy_box(const char* function, const Corner& from, const Corner& to, ferrocu_extent box,
             std::size_t element_size) {
    return legacy(function, [&]() -> Result<> {
        box.width = FERROCU_TRY(detail::size_in_bytes(box.width, element_size));
        if (box.width == 0 || box.height == 0 || box.depth == 0) {
            return {};
        }
        const Side source = FERROCU_TRY(side_of(from, box, element_size));
        const Side target = FERROCU_TRY(side_of(to, box, element_size));
        return capi::run({}, [&](const detail::Lane& lane) {
            return capi::route_box(lane, source.region, source.layout, target.region, target.layout,
                                   box);
        });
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
    return copy_box(__func__, {src, on_host, src_x0, src_y0, src_z0, src_xsize, src_ysize},
                    {dst, on_device, dst_x0, dst_y0, dst_z0, dst_xsize, dst_ysize},
                    {width, height, depth}, sizeofT);
}

int copy3D_DtoH_T(void* src, void* dst, int src_x0, int src_y0, int src_z0, size_t src_xsize,
                  size_t src_ysize, int dst_x0, int dst_y0, int dst_z0, size_t width, size_t height,
                  size_t depth, size_t dst_xsize, size_t dst_ysize, size_t sizeofT) {
    return copy_box(__func__, {src, on_device, src_x0, src_y0, src_z0, src_xsize, src_ysize},
                    {dst, on_host, dst_x0, dst_y0, dst_z0, dst_xsize, dst_ysize},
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
