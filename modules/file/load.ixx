/// Listing a file's tensors, and loading them.
export module ferrocu.file:load;

import ferrocu.std;
import ferrocu.error;
import ferrocu.stream;
import ferrocu.memory;
import :tensor;

extern "C++" {
export namespace ferrocu {
class TensorFile;
} // namespace ferrocu

export namespace ferrocu::detail {

struct Model;

/// Where a tensor is in `file.tensors()`. Errors: as `TensorFile::find`.
[[nodiscard]] Result<std::size_t> index_in(const TensorFile& file, std::string_view name);

} // namespace ferrocu::detail

export namespace ferrocu {

/// A tensor to load: all of it, or some of its rows.
struct TensorRequest {
    TensorRequest(std::string tensor, std::optional<Rows> part = std::nullopt)
        : name(std::move(tensor)), rows(part) {}
    TensorRequest(std::string tensor, Rows part) : name(std::move(tensor)), rows(part) {}
    TensorRequest(const char* tensor) : name(tensor) {}
    TensorRequest(std::string_view tensor) : name(tensor) {}

    std::string name;
    std::optional<Rows> rows;
};

struct LoadOptions {
    /// Where the buffer comes from, in place of the pool of the stream's context.
    std::optional<Allocator> allocator{};
    /// Called on the calling thread, after each 256 MiB and at the end of each file.
    std::function<void(std::size_t done_bytes, std::size_t total_bytes)> on_progress{};
};

/// A safetensors file, a sharded model or a .npy file, whose headers have been read and checked.
/// Copies share it, and any thread may use it.
///
///     const auto file = FERROCU_TRY(ferrocu::TensorFile::open("llama/"));
///     const auto some = FERROCU_TRY(file.load(stream, {"norm.weight", "lm_head.weight"}));
class TensorFile {
    using Site = std::source_location;

public:
    /// Opens a file, a pipe, a model's index or its folder. It needs no GPU, and tells the format
    /// by the content. Errors: `io`, naming the file and what is wrong with it.
    [[nodiscard]] static Result<TensorFile> open(const std::string& path);

    TensorFile(const TensorFile&) = default;
    TensorFile& operator=(const TensorFile&) = default;
    ~TensorFile() = default;

    /// In the order of the headers. The one tensor of a .npy file is named "array".
    [[nodiscard]] const std::vector<TensorInfo>& tensors() const noexcept;
    [[nodiscard]] const Metadata& metadata() const noexcept;

    /// Errors: `invalid_argument` if it has none of that name.
    [[nodiscard]] Result<TensorInfo> find(std::string_view name) const;

    /// Loads tensors into new device memory, in stream order. The files are finished with when it
    /// returns.
    ///
    /// Errors: `invalid_argument` for a wrong name or rows; `io`, also if a file has changed since
    /// it was opened; `out_of_memory`; `capture`.
    [[nodiscard]] Result<Tensors> load(const Stream& stream,
                                       const std::vector<TensorRequest>& requests,
                                       const LoadOptions& options = {},
                                       Site site = Site::current()) const;

    /// The same for any container of names or requests.
    template <class Names>
        requires requires(const Names& names) { TensorRequest(*names.begin()); }
    [[nodiscard]] Result<Tensors> load(const Stream& stream, const Names& names,
                                       const LoadOptions& options = {},
                                       Site site = Site::current()) const {
        return load(stream, std::vector<TensorRequest>(names.begin(), names.end()), options, site);
    }

    [[nodiscard]] Result<Tensors> load_all(const Stream& stream, const LoadOptions& options = {},
                                           Site site = Site::current()) const;

private:
    friend Result<std::size_t> detail::index_in(const TensorFile& file, std::string_view name);

    explicit TensorFile(std::shared_ptr<const detail::Model> model) noexcept
        : model_(std::move(model)) {}

    std::shared_ptr<const detail::Model> model_;
};

/// `TensorFile::open` and `load_all` in one.
[[nodiscard]] Result<Tensors>
load_tensors(const Stream& stream, const std::string& path, const LoadOptions& options = {},
             std::source_location site = std::source_location::current());

} // namespace ferrocu
} // extern "C++"
