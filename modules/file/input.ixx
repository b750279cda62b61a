/// Reading a file or a pipe.
export module ferrocu.file.input;

export import ferrocu.support;
export import ferrocu.stream;
export import ferrocu.array.descriptor;

extern "C++" {
export namespace ferrocu::detail {

/// Runs `work`, and makes its failure, or what it throws, that of `verb "path"`.
[[nodiscard]] Result<> on_path(const char* verb, const std::string& path,
                               FunctionRef<Result<>()> work);

/// Fails with `capture` if the stream is being captured.
[[nodiscard]] Result<> refuse_file_capture(const Stream& stream);

/// What tells a file from another of the same name, and from what it later becomes.
struct FileVersion {
    std::uint64_t inode = 0;
    std::uint64_t size = 0;
    std::int64_t modified_ns = 0;
};

/// A file that is open for reading, from any thread.
class Input {
public:
    enum class Kinds { any, files_only };

    [[nodiscard]] static Result<std::shared_ptr<const Input>> open(const std::string& path,
                                                                   Kinds kinds = Kinds::any);

    explicit Input(Descriptor opened) noexcept : file(std::move(opened)) {}

    /// Fills all of `to` unless the file ends first, and says how much it filled. A pipe can skip
    /// ahead, but cannot go back.
    [[nodiscard]] Result<std::size_t> read_up_to(std::uint64_t offset,
                                                 std::span<std::byte> to) const;

    /// The same, but the end is an error.
    [[nodiscard]] Result<> read(std::uint64_t offset, std::span<std::byte> to) const;

    /// Up to that many bytes. Memory is taken only as they arrive.
    [[nodiscard]] Result<std::string> read_text(std::uint64_t offset, std::size_t most) const;

    /// Fails if it is known to end before that.
    [[nodiscard]] Result<> check_reaches(std::uint64_t end) const;

    /// Fails unless it is still that version. A pipe always is.
    [[nodiscard]] Result<> check_is(const FileVersion& wanted) const;

    const Descriptor file;
    /// As it was when opened. No value for a pipe, or anything else that is read only in order.
    std::optional<FileVersion> version;

private:
    [[nodiscard]] Result<std::size_t> fill(std::uint64_t offset, std::span<std::byte> to) const;

    /// How far a pipe has been read.
    mutable std::mutex mutex_;
    mutable std::uint64_t position_ = 0;
};

/// The error for a file that has fewer bytes than are needed.
[[nodiscard]] tl::unexpected<CudaError> ends_early(std::uint64_t size, std::uint64_t needed);

/// Reads past the page cache, which is faster where that does not have the bytes.
class DirectInput {
public:
    /// For `bytes` from between two offsets. No value where ordinary reads serve better.
    [[nodiscard]] static Result<std::optional<DirectInput>>
    open(const Input& input, std::uint64_t begin, std::uint64_t end, std::size_t bytes);

    /// At any alignment. After false, an ordinary read must do it, or say why it cannot.
    [[nodiscard]] bool read(std::uint64_t offset, std::span<std::byte> to) const noexcept;

    Descriptor file;
};

} // namespace ferrocu::detail
} // extern "C++"
