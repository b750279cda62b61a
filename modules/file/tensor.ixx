module;

#include <ferrocu/try.hpp>

/// Tensors: their descriptions, and their memory.
export module ferrocu.file:tensor;

import ferrocu.std;
import ferrocu.error;
import ferrocu.tracking.region;
import ferrocu.stream;
import ferrocu.memory;
import ferrocu.transfer;
import :element;

extern "C++" {
export namespace ferrocu {

/// Consecutive indices of a tensor's first axis.
struct Rows {
    std::size_t first = 0;
    std::size_t count = 0;
};

/// A tensor is row-major. With an empty shape it is one element.
struct TensorInfo {
    std::string name;
    ElementType type = ElementType::u8;
    std::vector<std::size_t> shape;

    /// How many elements it has.
    [[nodiscard]] std::size_t size() const noexcept;
    [[nodiscard]] std::size_t size_bytes() const noexcept;

    /// The rows of one of `ranks` nearly equal parts, of which the first are the longer.
    ///
    /// Errors: `invalid_argument` unless `rank` is below `ranks` and the tensor has an axis.
    [[nodiscard]] Result<Rows> share(std::size_t rank, std::size_t ranks) const;

    bool operator==(const TensorInfo& other) const;
};

/// A file's keys and their values, in its own order.
using Metadata = std::vector<std::pair<std::string, std::string>>;

} // namespace ferrocu

export namespace ferrocu::detail {

struct TensorAccess;

template <TensorElement T>
inline constexpr ElementType element_type_for =
    element_type_of<std::remove_const_t<T>>.value_or(ElementType());

/// "[4096, 128]".
[[nodiscard]] std::string format_shape(std::span<const std::size_t> shape);

[[nodiscard]] Result<> check_element_type(const TensorInfo& tensor, ElementType wanted);

} // namespace ferrocu::detail

export namespace ferrocu {

/// A tensor in device memory. Copies share the elements. The tensors of one load are each aligned
/// to 256 bytes in one buffer, which is dropped with the last of them.
class Tensor {
public:
    /// Takes over another library's tensor, which the work now queued on the stream may be writing.
    /// `free` is called as by `Buffer::adopt`, once the last copy is dropped. One that lies within
    /// a buffer or another tensor is ordered with that.
    ///
    /// Errors, which leave the memory yours: `invalid_argument` unless the shape fits in device or
    /// managed memory there, or if only a part of it is in a buffer or another tensor.
    [[nodiscard]] static Result<Tensor> adopt(const Stream& stream, TensorInfo info, void* data,
                                              std::function<void()> free);

    [[nodiscard]] const TensorInfo& info() const noexcept { return info_; }

    /// The elements, whatever their type.
    [[nodiscard]] DeviceSpan<std::byte> bytes() const noexcept { return bytes_; }

    /// The elements. Errors: `invalid_argument` if they are of another type.
    template <TensorElement T>
    [[nodiscard]] Result<DeviceSpan<T>> as() const {
        FERROCU_TRY(detail::check_element_type(info_, detail::element_type_for<T>));
        return bytes_.template cast<T>();
    }

private:
    friend struct detail::TensorAccess;

    Tensor() = default;

    TensorInfo info_;
    DeviceSpan<std::byte> bytes_;
    std::shared_ptr<DeviceBuffer<std::byte>> buffer_;
};

/// Any memory, described as a tensor to be saved. It owns nothing, so a host range must stay.
class TensorView {
public:
    TensorView(const Tensor& tensor)
        : info(tensor.info()), region_(detail::SpanAccess::region(tensor.bytes())) {}

    /// Of one axis.
    template <detail::Lasting M>
        requires Memory<M> && TensorElement<detail::ValueOf<M>>
    TensorView(std::string name, M&& memory)
        : TensorView(std::move(name), memory, {detail::span_of(memory).size()}) {}

    template <detail::Lasting M>
        requires Memory<M> && TensorElement<detail::ValueOf<M>>
    TensorView(std::string name, M&& memory, std::vector<std::size_t> shape)
        : TensorView(TensorInfo{std::move(name), detail::element_type_for<detail::ValueOf<M>>,
                                std::move(shape)},
                     memory) {}

    /// The memory's bytes, as elements of the type that is given.
    template <detail::Lasting M>
        requires Memory<M>
    TensorView(TensorInfo given, M&& memory)
        : info(std::move(given)), region_(detail::region_of(memory)) {}

    TensorInfo info;

private:
    friend struct detail::TensorAccess;

    TensorView() = default;

    detail::Region region_;
};

/// What one load gave, in the order in which it was asked for.
class Tensors {
public:
    Tensors() = default;

    [[nodiscard]] std::size_t size() const noexcept { return all_.size(); }
    [[nodiscard]] bool empty() const noexcept { return all_.empty(); }
    [[nodiscard]] const Tensor* begin() const noexcept { return all_.data(); }
    [[nodiscard]] const Tensor* end() const noexcept { return all_.data() + all_.size(); }
    [[nodiscard]] const Tensor& operator[](std::size_t i) const noexcept { return all_[i]; }

    /// The first of that name. Errors: `invalid_argument` if there is none.
    [[nodiscard]] Result<Tensor> find(std::string_view name) const;

    /// All of them, to be saved renamed or among others.
    [[nodiscard]] std::vector<TensorView> views() const;

private:
    friend struct detail::TensorAccess;

    std::vector<Tensor> all_;
    std::vector<std::size_t> by_name_;
};

} // namespace ferrocu

export namespace ferrocu::detail {

struct TensorAccess {
    [[nodiscard]] static Tensor make(TensorInfo info, DeviceSpan<std::byte> bytes,
                                     std::shared_ptr<DeviceBuffer<std::byte>> buffer) noexcept;
    [[nodiscard]] static Tensors make(std::vector<Tensor> all);
    [[nodiscard]] static TensorView make(TensorInfo info, const Region& region) noexcept;

    [[nodiscard]] static const Region& region(const TensorView& view) noexcept {
        return view.region_;
    }

    [[nodiscard]] static const std::shared_ptr<DeviceBuffer<std::byte>>&
    buffer(const Tensor& tensor) noexcept {
        return tensor.buffer_;
    }
};

} // namespace ferrocu::detail
} // extern "C++"
