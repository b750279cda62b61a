#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking;
import ferrocu.kernel;
import ferrocu.texture;

namespace ferrocu::detail {
namespace {

constexpr const char* mapping = "make a tensor map";
constexpr std::size_t most_axes = 5;
constexpr std::size_t bulk_alignment = 16;

/// The driver gives one error for all of these.
tl::unexpected<CudaError> refuse_map(std::string_view cause) {
    return fail(ErrorKind::invalid_argument, mapping, cause);
}

/// It matters to reductions and to NaN. Any other type is moved as an integer of its size.
CUtensorMapDataType data_type_of(const ArgumentType& element, bool is_signed) noexcept {
    switch (element.kind == ArgumentKind::value ? element.scalar : ScalarType::other) {
    case ScalarType::float16: return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    case ScalarType::bfloat16: return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    case ScalarType::float32: return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    case ScalarType::float64: return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
    default: break;
    }
    switch (element.size) {
    case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4: return is_signed ? CU_TENSOR_MAP_DATA_TYPE_INT32 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default: return is_signed ? CU_TENSOR_MAP_DATA_TYPE_INT64 : CU_TENSOR_MAP_DATA_TYPE_UINT64;
    }
}

/// The driver numbers these choices from 0, for none, and each later one has twice the bytes.
Result<int> choice_of(const char* name, unsigned bytes, unsigned least) {
    const std::array choices{0U, least, 2 * least, 4 * least};
    const auto found = std::find(choices.begin(), choices.end(), bytes);
    if (found == choices.end()) {
        return refuse_map(concat(name, " is ", bytes, ", and not 0, ", least, ", ", 2 * least,
                                 " or ", 4 * least));
    }
    return static_cast<int>(found - choices.begin());
}

struct Axes {
    std::array<cuuint64_t, most_axes> lengths{};
    /// In bytes, the first axis's included.
    std::array<cuuint64_t, most_axes> strides{};
    std::array<cuuint32_t, most_axes> tile{};
};

Result<Axes> axes_of(const TensorMapOptions& options, std::size_t element_size, std::size_t bytes) {
    const std::size_t rank = options.shape.size();
    if (rank - 1 >= most_axes || options.tile.size() != rank ||
        (!options.strides.empty() && options.strides.size() != rank - 1)) {
        return refuse_map(concat("the shape has ", rank, " axes, the tile ", options.tile.size(),
                                 " and the strides ", options.strides.size(),
                                 "; it takes 1 to 5, as many, and one fewer or none"));
    }
    Axes axes;
    std::size_t extent = element_size;
    for (std::size_t axis = 0; axis < rank; ++axis) {
        const std::size_t length = options.shape[axis];
        if (length - 1 >= std::size_t{1} << 32U || options.tile[axis] - 1 >= 256) {
            return refuse_map(concat("axis ", axis, " has a length of ", length, " and a tile of ",
                                     options.tile[axis],
                                     ", which must be within 1 to 2^32 and 1 to 256"));
        }
        const std::size_t stride =
            axis == 0 || options.strides.empty()
                ? extent
                : FERROCU_TRY(size_in_bytes(options.strides[axis - 1], element_size));
        if (axis != 0 && (stride % bulk_alignment != 0 || stride >= std::size_t{1} << 40U)) {
            return refuse_map(concat("axis ", axis, " has a stride of ", stride,
                                     " bytes, which must be a multiple of 16 below 2^40"));
        }
        extent += FERROCU_TRY(size_in_bytes(stride, length)) - stride;
        axes.lengths[axis] = length;
        axes.strides[axis] = stride;
        axes.tile[axis] = static_cast<cuuint32_t>(options.tile[axis]);
    }
    if (extent > bytes) {
        return refuse_map(concat("the tensor reaches over ", extent / element_size,
                                 " elements, and the memory has ", bytes / element_size));
    }
    const std::size_t row = options.tile[0] * element_size;
    if (row % bulk_alignment != 0 || (options.swizzle != 0 && row > options.swizzle)) {
        return refuse_map(
            concat("a tile's rows have ", row,
                   " bytes, which must be a multiple of 16, and no more than any swizzle"));
    }
    return axes;
}

} // namespace

Result<> encode_tensor_map(CUtensorMap& map, const Region& memory, ArgumentType element,
                           bool is_signed, const TensorMapOptions& options) {
    const int swizzle = FERROCU_TRY(choice_of("swizzle", options.swizzle, 32));
    const int promotion = FERROCU_TRY(choice_of("l2_promotion", options.l2_promotion, 64));
    const Axes axes = FERROCU_TRY(axes_of(options, element.size, memory.bytes));
    if (memory.address % bulk_alignment != 0) {
        return refuse_map(
            concat("the address ", format_address(memory.address), " is not a multiple of 16"));
    }
    if (options.fills_with_nan && !element.is_floating_point()) {
        return refuse_map("only reals can be filled with NaN");
    }
    FERROCU_TRY(check_alive({&memory, 1}));
    const ContextRef context = FERROCU_TRY(context_of(memory));
    if (FERROCU_TRY(context->device.attribute(CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED)) ==
        0) {
        return fail(ErrorKind::unsupported, mapping, "it needs compute 9.0");
    }
    const auto scope = FERROCU_TRY(context->enter());
    constexpr std::array<cuuint32_t, most_axes> every_element{1, 1, 1, 1, 1};
    return api()
        .tensor_map_encode_tiled(
            &map, data_type_of(element, is_signed), static_cast<cuuint32_t>(options.shape.size()),
            reinterpret_cast<void*>(memory.address), axes.lengths.data(), &axes.strides[1],
            axes.tile.data(), every_element.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            static_cast<CUtensorMapSwizzle>(swizzle),
            static_cast<CUtensorMapL2promotion>(promotion),
            options.fills_with_nan ? CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA
                                   : CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
        .map_error([](const CudaError& error) { return error.during(mapping); });
}

} // namespace ferrocu::detail
