#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking.caches;
import ferrocu.context.detail;
import ferrocu.texture;

namespace ferrocu {

using namespace detail;

namespace {

constexpr const char* making = "make a texture";

tl::unexpected<CudaError> refuse_texture(std::string_view cause) {
    return fail(ErrorKind::invalid_argument, making, cause);
}

/// The driver takes most of these mistakes, and the kernel then reads other values than were meant.
Result<CUDA_TEXTURE_DESC> describe_reads(const TexelFormat& format, const TextureOptions& options) {
    const bool is_real =
        format.component == CU_AD_FORMAT_FLOAT || format.component == CU_AD_FORMAT_HALF;
    if (options.normalized_values && (is_real || format.size / format.channels > 2)) {
        return refuse_texture("only integers of 8 or 16 bits have normalized_values");
    }
    if (options.filter == TextureFilter::linear && !is_real && !options.normalized_values) {
        return refuse_texture("integers are filtered only with normalized_values");
    }
    if ((options.edge == TextureEdge::wrap || options.edge == TextureEdge::mirror) &&
        !options.normalized_coordinates) {
        return refuse_texture("wrap and mirror need normalized_coordinates");
    }
    CUDA_TEXTURE_DESC reads{};
    std::fill(std::begin(reads.addressMode), std::end(reads.addressMode),
              options.edge == TextureEdge::wrap     ? CU_TR_ADDRESS_MODE_WRAP
              : options.edge == TextureEdge::mirror ? CU_TR_ADDRESS_MODE_MIRROR
              : options.edge == TextureEdge::zero   ? CU_TR_ADDRESS_MODE_BORDER
                                                    : CU_TR_ADDRESS_MODE_CLAMP);
    reads.filterMode = options.filter == TextureFilter::linear ? CU_TR_FILTER_MODE_LINEAR
                                                               : CU_TR_FILTER_MODE_POINT;
    reads.flags = (is_real || options.normalized_values ? 0U : CU_TRSF_READ_AS_INTEGER) |
                  (options.normalized_coordinates ? CU_TRSF_NORMALIZED_COORDINATES : 0U);
    return reads;
}

Result<> check_at_most(const Device& device, const char* what, std::size_t value,
                       CUdevice_attribute limit) {
    const int most = FERROCU_TRY(device.attribute(limit));
    return value - 1 < static_cast<std::size_t>(most)
               ? Result<>()
               : refuse_texture(concat("its ", what, " of ", value, " is not within 1 to ", most));
}

Result<> check_multiple(const Device& device, std::string_view what, std::uint64_t value,
                        CUdevice_attribute step) {
    const int bytes = FERROCU_TRY(device.attribute(step));
    return value % static_cast<unsigned>(bytes) == 0
               ? Result<>()
               : refuse_texture(concat(what, " is not a multiple of ", bytes, " bytes"));
}

Result<CUDA_RESOURCE_DESC> describe_line(const Device& device, const Region& memory,
                                         const TexelFormat& format, const TextureOptions& options) {
    if (options.filter != TextureFilter::nearest || options.edge != TextureEdge::clamp ||
        options.normalized_coordinates) {
        return refuse_texture(
            "linear memory is read only by index; use over_rows or a TextureArray");
    }
    FERROCU_TRY(check_at_most(device, "length", memory.bytes / format.size,
                              CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH));
    CUDA_RESOURCE_DESC resource{};
    resource.resType = CU_RESOURCE_TYPE_LINEAR;
    resource.res.linear = {memory.address, format.component, format.channels, memory.bytes};
    return resource;
}

Result<CUDA_RESOURCE_DESC> describe_rows(const Device& device, const Region& memory,
                                         const TexelFormat& format, const Pitched& rows) {
    FERROCU_TRY(check_at_most(device, "width", rows.width,
                              CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH));
    FERROCU_TRY(check_at_most(device, "height", rows.height,
                              CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_HEIGHT));
    const std::size_t pitch =
        FERROCU_TRY(size_in_bytes(rows.pitch != 0 ? rows.pitch : rows.width, format.size));
    FERROCU_TRY(check_at_most(device, "pitch in bytes", pitch,
                              CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_PITCH));
    FERROCU_TRY(check_multiple(device, concat("a pitch of ", pitch, " bytes"), pitch,
                               CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT));
    const std::size_t row = rows.width * format.size;
    if (row > pitch || (rows.height - 1) * pitch + row > memory.bytes) {
        return refuse_texture(concat(
            rows.height, " rows of ", rows.width, " texels, ", pitch / format.size, " apart, ",
            row > pitch ? "overlap" : concat("do not fit in ", memory.bytes / format.size)));
    }
    CUDA_RESOURCE_DESC resource{};
    resource.resType = CU_RESOURCE_TYPE_PITCH2D;
    resource.res.pitch2D = {memory.address, format.component, format.channels,
                            rows.width,     rows.height,      pitch};
    return resource;
}

struct TextureObject {
    CUtexObject handle;
    std::shared_ptr<const TrackedObject> tracked;
};

/// The object keeps `array`, which may be null.
Result<TextureObject> create_object(const ContextRecord& context,
                                    const CUDA_RESOURCE_DESC& resource,
                                    const CUDA_TEXTURE_DESC& reads,
                                    const std::shared_ptr<const TrackedObject>& array) {
    const auto scope = FERROCU_TRY(context.enter());
    CUtexObject handle = 0;
    FERROCU_TRY(retry_when_full([&] {
                    return api().tex_object_create(&handle, &resource, &reads, nullptr);
                }).map_error([](const CudaError& error) { return error.during(making); }));
    Release frees{.context = context.root->ref(),
                  .run = [handle, array] { return api().tex_object_destroy(handle); }};
    return TextureObject{handle, std::make_shared<const TrackedObject>(std::move(frees))};
}

} // namespace

Texture::Texture(CUtexObject handle, const Region& memory,
                 const std::shared_ptr<const TrackedObject>& object)
    : Tracked(handle, {memory.as_source(), object->region()}), object_(object) {}

Result<Texture> Texture::over_memory(const Region& memory, TexelFormat format, const Pitched* rows,
                                     const TextureOptions& options) {
    if (memory.bytes == 0) {
        return refuse_texture("the memory is empty");
    }
    FERROCU_TRY(check_alive({&memory, 1}));
    const ContextRef context = FERROCU_TRY(context_of(memory));
    const Device& device = context->device;
    FERROCU_TRY(check_multiple(device, "the address " + format_address(memory.address),
                               memory.address, CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT));
    const auto resource =
        FERROCU_TRY(rows != nullptr ? describe_rows(device, memory, format, *rows)
                                    : describe_line(device, memory, format, options));
    const auto reads = FERROCU_TRY(describe_reads(format, options));
    const auto object = FERROCU_TRY(create_object(*context, resource, reads, nullptr));
    return Texture(object.handle, memory, object.tracked);
}

Result<Texture> Texture::over_array(const TexelStorage& array, const TextureOptions& options) {
    CUDA_RESOURCE_DESC resource{};
    resource.resType = CU_RESOURCE_TYPE_ARRAY;
    resource.res.array.hArray = array.handle;
    const auto reads = FERROCU_TRY(describe_reads(array.format, options));
    const auto object =
        FERROCU_TRY(create_object(record_of(array.context), resource, reads, array.tracked));
    return Texture(object.handle, array.tracked->region(Access::read), object.tracked);
}

} // namespace ferrocu
