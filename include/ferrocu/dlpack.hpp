// Tensors to and from DLPack, for PyTorch, CuPy, JAX and others. It includes none of DLPack's
// headers: `Managed` is the DLManagedTensorVersioned or DLManagedTensor of whichever copy you have.
#pragma once

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <ferrocu/context.hpp>
#include <ferrocu/error.hpp>
#include <ferrocu/file.hpp>
#include <ferrocu/memory.hpp>
#include <ferrocu/stream.hpp>

namespace ferrocu {
namespace detail::dlpack {

// The numbers of DLPack's ABI.
inline constexpr int on_cpu = 1;
inline constexpr int on_cuda = 2;
inline constexpr int on_pinned_host = 3;
inline constexpr int in_managed = 13;
inline constexpr std::uint64_t is_read_only = 1;
inline constexpr std::uint64_t is_padded = 4;

inline constexpr auto type_codes = std::to_array<std::pair<ElementType, std::uint8_t>>(
    {{ElementType::i8, 0},           {ElementType::i16, 0},          {ElementType::i32, 0},
     {ElementType::i64, 0},          {ElementType::u8, 1},           {ElementType::u16, 1},
     {ElementType::u32, 1},          {ElementType::u64, 1},          {ElementType::f16, 2},
     {ElementType::f32, 2},          {ElementType::f64, 2},          {ElementType::bf16, 4},
     {ElementType::c64, 5},          {ElementType::c128, 5},         {ElementType::boolean, 6},
     {ElementType::f8_e4m3, 10},     {ElementType::f8_e4m3fnuz, 11}, {ElementType::f8_e5m2, 12},
     {ElementType::f8_e5m2fnuz, 13}, {ElementType::f8_e8m0, 14},     {ElementType::f6_e2m3, 15},
     {ElementType::f6_e3m2, 16},     {ElementType::f4, 17}});

template <class Managed>
concept Versioned = requires(Managed managed) { managed.version.major; };

template <class Managed>
struct Export {
    Managed managed{};
    std::shared_ptr<const void> owner;
    std::vector<std::int64_t> shape;
    std::vector<std::int64_t> strides;
};

template <class Managed, class T, MemoryKind Kind>
Result<Managed*> to_managed(const Stream& consumer, Span<T, Kind> memory, ElementType type,
                            const std::vector<std::size_t>& shape,
                            std::shared_ptr<const void> owner) {
    const Device device =
        memory.empty() ? consumer.context().device() : FERROCU_TRY(memory.device());
    auto made = std::make_unique<Export<Managed>>();
    made->owner = std::move(owner);
    made->shape.assign(shape.begin(), shape.end());
    made->strides.resize(shape.size());
    std::size_t stride = 1;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
        made->strides[axis] = static_cast<std::int64_t>(stride);
        stride *= shape[axis] != 0 ? shape[axis] : 1;
    }
    FERROCU_TRY(lend(consumer, memory));

    auto& tensor = made->managed.dl_tensor;
    tensor.data = memory.empty() ? nullptr : memory.as_ptr();
    tensor.device.device_type = static_cast<decltype(tensor.device.device_type)>(
        Kind == MemoryKind::device   ? on_cuda
        : Kind == MemoryKind::pinned ? on_pinned_host
                                     : in_managed);
    tensor.device.device_id = Kind == MemoryKind::device ? device.ordinal() : 0;
    tensor.ndim = static_cast<int>(shape.size());
    for (const auto& [each, code] : type_codes) {
        tensor.dtype.code = each == type ? code : tensor.dtype.code;
    }
    tensor.dtype.bits = static_cast<std::uint8_t>(bits_of(type));
    tensor.dtype.lanes = 1;
    tensor.shape = made->shape.data();
    tensor.strides = made->strides.data();
    if constexpr (Versioned<Managed>) {
        made->managed.version = {1, 1};
    }
    made->managed.manager_ctx = made.get();
    made->managed.deleter = [](Managed* self) {
        delete static_cast<Export<Managed>*>(self->manager_ctx);
    };
    return &made.release()->managed;
}

inline tl::unexpected<CudaError> refuse(ErrorKind kind, const std::string& cause) {
    return fail(kind, "import a DLPack tensor", cause);
}

template <class DlTensor>
Result<TensorInfo> describe(const DlTensor& tensor) {
    std::optional<ElementType> type;
    for (const auto& [each, code] : type_codes) {
        type = code == tensor.dtype.code && bits_of(each) == tensor.dtype.bits ? each : type;
    }
    if (!type || tensor.dtype.lanes == 0) {
        return refuse(ErrorKind::unsupported, "no ElementType has code " +
                                                  std::to_string(tensor.dtype.code) + " and " +
                                                  std::to_string(tensor.dtype.bits) + " bits");
    }
    if (tensor.ndim < 0 || (tensor.ndim != 0 && tensor.shape == nullptr)) {
        return refuse(ErrorKind::invalid_argument, "it has no shape");
    }
    TensorInfo info{"", *type, {}};
    bool is_empty = false;
    bool is_compact = true;
    std::uint64_t stride = 1;
    for (int axis = tensor.ndim; axis-- > 0;) {
        const std::int64_t length = tensor.shape[axis];
        if (length < 0) {
            return refuse(ErrorKind::invalid_argument, "a length is negative");
        }
        is_empty |= length == 0;
        is_compact &= tensor.strides == nullptr || length == 1 ||
                      static_cast<std::uint64_t>(tensor.strides[axis]) == stride;
        stride *= static_cast<std::uint64_t>(length);
    }
    if (!is_compact && !is_empty) {
        return refuse(ErrorKind::unsupported,
                      "it is not row-major with no gaps; make it contiguous first");
    }
    info.shape.assign(tensor.shape, tensor.shape + tensor.ndim);
    if (tensor.dtype.lanes > 1) {
        info.shape.push_back(tensor.dtype.lanes);
    }
    return info;
}

} // namespace detail::dlpack

/// The `stream` to give a producer's `__dlpack__`, before `from_dlpack` with the same stream.
[[nodiscard]] inline std::intptr_t stream_to_dlpack(const Stream& stream) noexcept {
    return reinterpret_cast<std::intptr_t>(stream.native() != nullptr ? stream.native()
                                                                      : CU_STREAM_LEGACY);
}

/// The stream that a consumer gave your `__dlpack__`, for `to_dlpack`. Pass 1 for `None`. One that
/// asks for no order, by -1, gets the default stream's.
[[nodiscard]] inline Result<Stream> stream_from_dlpack(const Context& context,
                                                       std::intptr_t stream) {
    if (stream < -1) {
        return fail(ErrorKind::invalid_argument, "read a DLPack stream",
                    std::to_string(stream) + " stands for no stream");
    }
    return Stream::borrow(context, reinterpret_cast<CUstream>(stream == -1 ? 1 : stream));
}

/// Shares a tensor until the consumer calls the deleter, on any thread. The consumer's stream waits
/// for the library's work on it, and the memory is reused only after that stream's own.
template <class Managed>
[[nodiscard]] Result<Managed*> to_dlpack(const Stream& consumer, const Tensor& tensor) {
    return detail::dlpack::to_managed<Managed>(consumer, tensor.bytes(), tensor.info().type,
                                               tensor.info().shape,
                                               std::make_shared<Tensor>(tensor));
}

/// The same for a buffer from `into_shared`, with one axis unless a shape is given.
///
/// Errors: `invalid_argument` if that does not have the buffer's count of elements.
template <class Managed, TensorElement T, MemoryKind Kind>
[[nodiscard]] Result<Managed*> to_dlpack(const Stream& consumer,
                                         const std::shared_ptr<Buffer<T, Kind>>& buffer,
                                         std::vector<std::size_t> shape = {}) {
    const auto memory = buffer ? buffer->span() : Span<T, Kind>();
    shape = shape.empty() ? std::vector<std::size_t>{memory.size()} : std::move(shape);
    std::size_t count = 1;
    bool overflows = false;
    for (const std::size_t length : shape) {
        overflows |= __builtin_mul_overflow(count, length, &count);
    }
    if (overflows || count != memory.size()) {
        return fail(ErrorKind::invalid_argument,
                    "export a buffer of " + std::to_string(memory.size()) + " elements",
                    "its shape is " + detail::format_shape(shape));
    }
    return detail::dlpack::to_managed<Managed>(consumer, memory, detail::element_type_for<T>, shape,
                                               buffer);
}

/// Takes over a tensor that its producer has made ready on this stream. Its deleter is called once
/// the last copy is dropped and the GPU has finished with it, on any thread.
///
/// Errors, which leave it yours to delete: `unsupported` if it is read-only, has gaps, or is of a
/// later major version or an unknown type; `invalid_argument` if it is not on the stream's GPU.
template <class Managed>
[[nodiscard]] Result<Tensor> from_dlpack(const Stream& stream, Managed* managed) {
    namespace dlpack = detail::dlpack;
    if (managed == nullptr) {
        return dlpack::refuse(ErrorKind::invalid_argument, "it is null");
    }
    if constexpr (dlpack::Versioned<Managed>) {
        if (managed->version.major != 1) {
            return dlpack::refuse(ErrorKind::unsupported,
                                  "it has major version " + std::to_string(managed->version.major) +
                                      ", not 1");
        }
        if ((managed->flags & (dlpack::is_read_only | dlpack::is_padded)) != 0) {
            return dlpack::refuse(ErrorKind::unsupported,
                                  "it is read-only, or its elements are padded; export a copy");
        }
    }
    const auto& tensor = managed->dl_tensor;
    const int place = static_cast<int>(tensor.device.device_type);
    const int ordinal = stream.context().device().ordinal();
    if (place != dlpack::in_managed &&
        (place != dlpack::on_cuda || tensor.device.device_id != ordinal)) {
        return dlpack::refuse(ErrorKind::invalid_argument,
                              (place == dlpack::on_cuda
                                   ? "it is on GPU " + std::to_string(tensor.device.device_id)
                               : place == dlpack::on_cpu || place == dlpack::on_pinned_host
                                   ? "it is in host memory"
                                   : "it has device type " + std::to_string(place)) +
                                  ", and the stream is on GPU " + std::to_string(ordinal));
    }
    auto info = FERROCU_TRY(dlpack::describe(tensor));
    void* data =
        reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset);
    return Tensor::adopt(stream, std::move(info), data, [managed] {
        if (managed->deleter != nullptr) {
            managed->deleter(managed);
        }
    });
}

} // namespace ferrocu
