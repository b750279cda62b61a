import ferrocu.tracking.region;
import ferrocu.memory;
import ferrocu.file.header;

namespace ferrocu::detail {

using NameAt = FunctionRef<std::string_view(std::size_t)>;

std::string format_shape(std::span<const std::size_t> shape) {
    std::string text;
    for (const std::size_t length : shape) {
        text += concat(text.empty() ? "" : ", ", length);
    }
    return concat("[", text, "]");
}

Result<std::size_t> checked_size(const TensorInfo& tensor) {
    const auto refuse = [&](const auto&... cause) {
        return fail(ErrorKind::invalid_argument, "size a tensor",
                    concat("the tensor ", quote(tensor.name), cause...));
    };
    std::size_t bits = bits_of(tensor.type);
    if (bits == 0) {
        return refuse(" has no known element type");
    }
    if (tensor.shape.size() > most_tensor_axes) {
        return refuse(" has more axes than the limit of ", most_tensor_axes);
    }
    // Even beside an axis of length 0, so that the size of no part overflows.
    for (const std::size_t length : tensor.shape) {
        if (__builtin_mul_overflow(bits, std::max<std::size_t>(length, 1), &bits) ||
            bits / 8 > largest_size) {
            return refuse(" has a shape whose size overflows");
        }
    }
    if (tensor.size() * bits_of(tensor.type) % 8 != 0) {
        return refuse(" has ", tensor.size(), " elements of ", ferrocu::name_of(tensor.type),
                      ", which are not whole bytes");
    }
    return tensor.size_bytes();
}

Result<> check_element_type(const TensorInfo& tensor, ElementType wanted) {
    if (tensor.type != wanted) {
        return fail(
            ErrorKind::invalid_argument,
            concat("view the tensor ", quote(tensor.name), " as ", ferrocu::name_of(wanted)),
            concat("its elements are ", ferrocu::name_of(tensor.type)));
    }
    return {};
}

std::vector<std::size_t> order_by_name(std::size_t count, NameAt name_at) {
    std::vector<std::size_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
        const int difference = name_at(a).compare(name_at(b));
        return difference != 0 ? difference < 0 : a < b;
    });
    return order;
}

std::optional<std::size_t> find_by_name(std::span<const std::size_t> order, NameAt name_at,
                                        std::string_view name) {
    const auto found = std::lower_bound(
        order.begin(), order.end(), name,
        [&](std::size_t i, std::string_view wanted) { return name_at(i) < wanted; });
    return found != order.end() && name_at(*found) == name ? std::optional(*found) : std::nullopt;
}

std::optional<std::string_view> repeated_name(std::size_t count, NameAt name_at) {
    const auto order = order_by_name(count, name_at);
    const auto found =
        std::adjacent_find(order.begin(), order.end(),
                           [&](std::size_t a, std::size_t b) { return name_at(a) == name_at(b); });
    return found != order.end() ? std::optional(name_at(*found)) : std::nullopt;
}

std::optional<std::string_view> repeated_key(const Metadata& metadata) {
    return repeated_name(metadata.size(),
                         [&](std::size_t i) -> std::string_view { return metadata[i].first; });
}

Tensor TensorAccess::make(TensorInfo info, DeviceSpan<std::byte> bytes,
                          std::shared_ptr<DeviceBuffer<std::byte>> buffer) noexcept {
    Tensor tensor;
    tensor.info_ = std::move(info);
    tensor.bytes_ = bytes;
    tensor.buffer_ = std::move(buffer);
    return tensor;
}

Tensors TensorAccess::make(std::vector<Tensor> all) {
    Tensors tensors;
    tensors.by_name_ = order_by_name(
        all.size(), [&](std::size_t i) -> std::string_view { return all[i].info().name; });
    tensors.all_ = std::move(all);
    return tensors;
}

TensorView TensorAccess::make(TensorInfo info, const Region& region) noexcept {
    TensorView view;
    view.info = std::move(info);
    view.region_ = region;
    return view;
}

} // namespace ferrocu::detail

namespace ferrocu {

std::size_t TensorInfo::size() const noexcept {
    std::size_t count = 1;
    for (const std::size_t length : shape) {
        count *= length;
    }
    return count;
}

std::size_t TensorInfo::size_bytes() const noexcept {
    return size() * bits_of(type) / 8;
}

Result<Rows> TensorInfo::share(std::size_t rank, std::size_t ranks) const {
    if (shape.empty() || rank >= ranks) {
        return fail(ErrorKind::invalid_argument,
                    detail::concat("take share ", rank, " of ", ranks, " of ", detail::quote(name)),
                    shape.empty() ? "it has no rows"
                                  : "the rank must be below the number of ranks");
    }
    const std::size_t least = shape.front() / ranks;
    const std::size_t longer = shape.front() % ranks;
    return Rows{rank * least + std::min(rank, longer), least + (rank < longer ? 1 : 0)};
}

bool TensorInfo::operator==(const TensorInfo& other) const {
    return name == other.name && type == other.type && shape == other.shape;
}

Result<Tensor> Tensors::find(std::string_view name) const {
    const auto found = detail::find_by_name(
        by_name_, [&](std::size_t i) -> std::string_view { return all_[i].info().name; }, name);
    if (!found) {
        return fail(ErrorKind::invalid_argument, "find the tensor " + detail::quote(name),
                    "none of that name was loaded");
    }
    return all_[*found];
}

std::vector<TensorView> Tensors::views() const {
    return std::vector<TensorView>(begin(), end());
}

} // namespace ferrocu
