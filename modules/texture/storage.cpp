#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking.caches;
import ferrocu.context.detail;
import ferrocu.stream.detail;
import ferrocu.memory;
import ferrocu.kernel;
import ferrocu.transfer;
import ferrocu.texture;

namespace ferrocu::detail {
namespace {

Result<> check_extent(const Device& device, const Dim3& extent, unsigned axes) {
    using Limits = std::array<CUdevice_attribute, 3>;
    static constexpr std::array limits{Limits{CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH},
                                       Limits{CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH,
                                              CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT},
                                       Limits{CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH,
                                              CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT,
                                              CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH}};
    const std::array sides{extent.x, extent.y, extent.z};
    for (unsigned axis = 0; axis < axes; ++axis) {
        const int most = FERROCU_TRY(device.attribute(limits[axes - 1][axis]));
        if (sides[axis] - 1 >= static_cast<std::size_t>(most)) {
            return fail(ErrorKind::invalid_argument, "",
                        concat("its ", std::array{"width", "height", "depth"}[axis], " of ",
                               sides[axis], " is not within 1 to ", most));
        }
    }
    return {};
}

Result<> copy_in_stream(const Stream& stream, const TexelStorage& array, const Region& memory,
                        bool is_to_array) {
    CUDA_MEMCPY3D copy{};
    copy.WidthInBytes = array.extent.x * array.format.size;
    copy.Height = array.extent.y;
    copy.Depth = array.extent.z;
    (is_to_array ? copy.dstMemoryType : copy.srcMemoryType) = CU_MEMORYTYPE_ARRAY;
    (is_to_array ? copy.dstArray : copy.srcArray) = array.handle;
    (is_to_array ? copy.srcMemoryType : copy.dstMemoryType) = CU_MEMORYTYPE_UNIFIED;
    (is_to_array ? copy.srcDevice : copy.dstDevice) = memory.address;
    (is_to_array ? copy.srcPitch : copy.dstPitch) = copy.WidthInBytes;
    (is_to_array ? copy.srcHeight : copy.dstHeight) = copy.Height;
    const std::array regions{array.tracked->region(is_to_array ? Access::write : Access::read),
                             is_to_array ? memory.as_source() : memory};
    return submit(target_of(stream), regions, [&](Operation& operation) {
        return api().memcpy_3d_async(&copy, operation.stream);
    });
}

Result<> copy_all_texels(const Stream& stream, const TexelStorage& array, const Region& memory,
                         bool is_to_array) {
    const std::size_t count = array.extent.x * array.extent.y * array.extent.z;
    if (memory.bytes != count * array.format.size) {
        return fail(ErrorKind::invalid_argument, "",
                    concat("the array has ", count, " texels, and the memory ",
                           memory.bytes / array.format.size));
    }
    if (record_of(stream.context()).root != record_of(array.context).root) {
        return fail(ErrorKind::invalid_argument, "",
                    "the array is of another context than the stream");
    }
    if (memory.kind != MemoryKind::pageable) {
        return copy_in_stream(stream, array, memory, is_to_array);
    }
    // The staging engine writes only linear memory, and is worth a second copy on the GPU.
    FERROCU_TRY(refuse_capture(stream, "", "a host range cannot be captured"));
    auto between = FERROCU_TRY(DeviceBuffer<std::byte>::allocate(stream, memory.bytes));
    const Region linear = region_of(between);
    if (is_to_array) {
        FERROCU_TRY(copy_bytes(&stream, memory, linear, 1));
    }
    FERROCU_TRY(copy_in_stream(stream, array, linear, is_to_array));
    return is_to_array ? Result<>() : copy_bytes(&stream, linear, memory, 1);
}

} // namespace

Result<TexelStorage> create_texel_storage(const Context& context, TexelFormat format,
                                          const Dim3& extent, unsigned axes) {
    const auto attempt = [&]() -> Result<TexelStorage> {
        FERROCU_TRY(check_extent(context.device(), extent, axes));
        const ContextRecord& root = *record_of(context).root;
        const auto scope = FERROCU_TRY(root.enter());
        const CUDA_ARRAY3D_DESCRIPTOR wanted{
            extent.x,         axes > 1 ? extent.y : 0, axes > 2 ? extent.z : 0,
            format.component, format.channels,         0};
        CUarray handle = nullptr;
        FERROCU_TRY(retry_when_full([&] { return api().array_3d_create(&handle, &wanted); }));
        Release frees{.context = root.ref(), .stalls = Stalls::on_context, .run = [handle] {
                          return api().array_destroy(handle);
                      }};
        return TexelStorage{context, handle, format, extent,
                            std::make_shared<const TrackedObject>(std::move(frees))};
    };
    return attempt().map_error(
        [](const CudaError& error) { return error.during("allocate a texture array"); });
}

Result<> copy_texels(const Stream& stream, const TexelStorage& array, const Region& memory,
                     bool is_to_array) {
    return copy_all_texels(stream, array, memory, is_to_array)
        .map_error([&](const CudaError& error) {
            return error.during(is_to_array ? "copy to a texture array"
                                            : "copy from a texture array");
        });
}

} // namespace ferrocu::detail
