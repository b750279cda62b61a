/// The headers of the tensor formats, as text that is read and written.
export module ferrocu.file.header;

export import ferrocu.support;
export import ferrocu.error;
export import ferrocu.file;

extern "C++" {
export namespace ferrocu::detail {

/// The safetensors format's own limit, which is also ours for an index.
inline constexpr std::size_t longest_header = 100'000'000;
/// NumPy's own default is 10,000.
inline constexpr std::size_t longest_npy_header = 64 * kib;
/// As in NumPy.
inline constexpr std::size_t most_tensor_axes = 64;

inline constexpr std::string_view npy_magic = "\x93NUMPY";

/// The `io` error for a file that is not as its format says.
template <class... Pieces>
[[nodiscard]] tl::unexpected<CudaError> malformed(const Pieces&... pieces) {
    return fail(ErrorKind::io, "read", concat(pieces...));
}

struct ElementTraits {
    const char* name;
    unsigned bits;
    /// Without the byte order: "f4". Empty if NumPy lacks it.
    std::string_view npy_code;
};

/// In the order of `ElementType`.
[[nodiscard]] std::span<const ElementTraits> element_traits() noexcept;

/// Errors: `invalid_argument`, whose cause goes on from the tensor's name, unless the type is one,
/// and the size can be held and is whole bytes.
[[nodiscard]] Result<std::size_t> checked_size(const TensorInfo& tensor);

/// How a tensor's elements lie in its file.
struct Storage {
    /// From the end of the header.
    std::uint64_t offset = 0;
    /// The size of a number whose bytes are to be reversed, or 1.
    unsigned swapped_word = 1;
    bool is_column_major = false;
};

struct Header {
    std::vector<TensorInfo> tensors;
    /// One for each tensor.
    std::vector<Storage> storage;
    Metadata metadata;
    /// What the tensors take together, with no gap or overlap.
    std::uint64_t data_bytes = 0;
};

/// Each is given the text that follows the header's length.
[[nodiscard]] Result<Header> parse_safetensors(std::string_view text);
[[nodiscard]] Result<Header> parse_npy(std::string_view text);

/// Each gives all that comes before the data. The tensors have passed `checked_size`, and are
/// written in `order`.
[[nodiscard]] Result<std::string> format_safetensors(std::span<const TensorView> tensors,
                                                     std::span<const std::size_t> order,
                                                     const Metadata& metadata);
[[nodiscard]] Result<std::string> format_npy(const TensorInfo& tensor);

/// A sharded model's index.
struct ShardIndex {
    /// Each tensor's file, by a name that stays inside the model's folder.
    std::map<std::string, std::string> files;
    Metadata metadata;
};

[[nodiscard]] Result<ShardIndex> parse_index(std::string_view text);

enum class Content { safetensors, npy, index };

/// No tensor file is shorter, so a pipe is not read past its header.
inline constexpr std::size_t recognised_bytes = 10;

/// By up to that many bytes from a file's start.
[[nodiscard]] std::optional<Content> recognise(std::string_view start) noexcept;

/// Says what a file is that was not recognised, by some hundreds of bytes from its start.
[[nodiscard]] CudaError unrecognised(std::string_view start);

/// The indices below `count`, sorted by the names that `name_at` gives. Equal ones stay in order.
[[nodiscard]] std::vector<std::size_t>
order_by_name(std::size_t count, FunctionRef<std::string_view(std::size_t)> name_at);

/// The first index with the name, in such an order.
[[nodiscard]] std::optional<std::size_t>
find_by_name(std::span<const std::size_t> order, FunctionRef<std::string_view(std::size_t)> name_at,
             std::string_view name);

/// A name that comes twice.
[[nodiscard]] std::optional<std::string_view>
repeated_name(std::size_t count, FunctionRef<std::string_view(std::size_t)> name_at);

/// The same among the keys.
[[nodiscard]] std::optional<std::string_view> repeated_key(const Metadata& metadata);

} // namespace ferrocu::detail
} // extern "C++"
