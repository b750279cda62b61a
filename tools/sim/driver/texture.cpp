// Arrays, texture objects and tensor maps. They are checked and counted, and arrays can be copied,
// but the interpreter refuses the instructions that read them.
#include "call.hpp"

#include "core/capture.hpp"
#include "core/context.hpp"
#include "core/device.hpp"
#include "core/region.hpp"
#include "core/scheduler.hpp"

#include <algorithm>

using namespace ferrocu::sim;

namespace {

std::size_t texel_size(CUarray_format format, unsigned channels) {
    require(channels == 1 || channels == 2 || channels == 4);
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8: return channels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF: return std::size_t{2} * channels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT: return std::size_t{4} * channels;
    default:
        explain_and_fail(CUDA_ERROR_NOT_SUPPORTED,
                         "the simulator has no packed, planar or compressed texture formats");
    }
}

void check_texels_at(CUdeviceptr address, std::size_t bytes) {
    require(address % 512 == 0 && bytes != 0 && !regions_over(address, bytes).empty());
}

} // namespace

CUresult cuArray3DCreate_v2(CUarray* handle, const CUDA_ARRAY3D_DESCRIPTOR* wanted) {
    return call(__func__, [&] {
        refuse_if_unsafe_in_capture();
        const auto [width, height, depth, format, channels, flags] = required(wanted);
        if (flags != 0) {
            explain_and_fail(CUDA_ERROR_NOT_SUPPORTED,
                             "the simulator has no layered arrays, cubemaps or surfaces");
        }
        require(handle != nullptr && width != 0 && (height != 0 || depth == 0));
        require(depth == 0 ? width <= 131072 && height <= 65536
                           : std::max({width, height, depth}) <= 16384);
        Array array{owner(current_context()), 0, width * texel_size(format, channels),
                    std::max<std::size_t>(height, 1), std::max<std::size_t>(depth, 1)};
        const RegionPtr region = add_device_region(Kind::device, array.context->device,
                                                   array.row_bytes * array.height * array.depth);
        region->context = array.context;
        array.address = region->base;
        *handle = state().arrays.add(std::make_shared<Array>(array));
    });
}

CUresult cuArrayDestroy(CUarray handle) {
    return call(__func__, [&] {
        refuse_if_unsafe_in_capture();
        const auto array = state().arrays.get(handle, CUDA_ERROR_INVALID_HANDLE);
        synchronize(work_of(array->context));
        require(state().arrays.erase(handle) == 1, CUDA_ERROR_INVALID_HANDLE);
        free_region(array->address);
    });
}

CUresult cuTexObjectCreate(CUtexObject* handle, const CUDA_RESOURCE_DESC* resource,
                           const CUDA_TEXTURE_DESC* reads,
                           const CUDA_RESOURCE_VIEW_DESC* /*view*/) {
    return call(__func__, [&] {
        const ContextPtr context = owner(current_context());
        require(handle != nullptr && reads != nullptr);
        const auto& given = required(resource).res;
        if (resource->resType == CU_RESOURCE_TYPE_ARRAY) {
            state().arrays.get(given.array.hArray, CUDA_ERROR_INVALID_HANDLE);
        } else if (resource->resType == CU_RESOURCE_TYPE_LINEAR) {
            texel_size(given.linear.format, given.linear.numChannels);
            check_texels_at(given.linear.devPtr, given.linear.sizeInBytes);
        } else {
            require(resource->resType == CU_RESOURCE_TYPE_PITCH2D, CUDA_ERROR_NOT_SUPPORTED);
            const auto& rows = given.pitch2D;
            const std::size_t row = rows.width * texel_size(rows.format, rows.numChannels);
            require(rows.height != 0 && rows.pitchInBytes % 32 == 0 && row <= rows.pitchInBytes);
            check_texels_at(rows.devPtr, (rows.height - 1) * rows.pitchInBytes + row);
        }
        *handle = state().textures.add(std::make_shared<Texture>(Texture{context}));
    });
}

CUresult cuTexObjectDestroy(CUtexObject handle) {
    return call(__func__, [&] { require(state().textures.erase(handle) == 1); });
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType /*type*/, cuuint32_t rank,
                                void* address, const cuuint64_t* lengths, const cuuint64_t* strides,
                                const cuuint32_t* tile, const cuuint32_t* steps,
                                CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
    return call(__func__, [&] {
        require(device_at(current_context()->device).model->major >= 9, CUDA_ERROR_NOT_SUPPORTED);
        require(address_of(map) % 64 == 0 && address_of(address) % 16 == 0 && rank - 1 < 5);
        require(lengths != nullptr && strides != nullptr && tile != nullptr && steps != nullptr);
        for (cuuint32_t axis = 0; axis < rank; ++axis) {
            require(lengths[axis] != 0 && tile[axis] - 1 < 256 && steps[axis] - 1 < 8);
            require(axis == 0 || strides[axis - 1] % 16 == 0);
        }
        required(map) = {{address_of(address)}};
    });
}
