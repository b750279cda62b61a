/// Writing a file so that a failure leaves the old one.
export module ferrocu.array.output;

export import ferrocu.std;
export import ferrocu.error;

extern "C++" {
export namespace ferrocu::detail {

/// The `io` error for an `errno`.
[[nodiscard]] tl::unexpected<CudaError> write_failure(int code);

/// With its slash.
[[nodiscard]] std::string folder_of(const std::string& path);

/// Owns a descriptor. No call fails because a signal arrived, or raises one.
class OutputFile {
public:
    /// On failure it gives no file, and sets `errno`.
    [[nodiscard]] static OutputFile open(const std::string& path, int flags, unsigned mode = 0);

    explicit OutputFile(int descriptor) noexcept : descriptor_(descriptor) {}
    OutputFile(OutputFile&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
    OutputFile& operator=(OutputFile&&) = delete;
    ~OutputFile();

    explicit operator bool() const noexcept { return descriptor_ >= 0; }
    [[nodiscard]] int descriptor() const noexcept { return descriptor_; }

    [[nodiscard]] Result<> write(std::string_view text) const;
    /// A full or remote disk may fail only at these two.
    [[nodiscard]] Result<> sync() const;
    [[nodiscard]] Result<> close();

private:
    int descriptor_;
};

/// An empty file for the contents of `place`. It has no name, so nothing is left of it however
/// the process ends.
[[nodiscard]] Result<OutputFile> open_draft(const std::string& place);

/// Gives `place` the draft's contents: by a rename where that changes nothing else about the file,
/// and otherwise by overwriting it.
[[nodiscard]] Result<> publish_draft(const OutputFile& draft, const std::string& place);

/// A file is written as a draft, and changes only at `commit`. What has no contents to keep, such
/// as a device, a pipe or an open descriptor, is written directly.
class Output {
public:
    [[nodiscard]] static Result<Output> open(const std::string& path);

    [[nodiscard]] Result<> write(std::string_view text) const { return file_.write(text); }
    [[nodiscard]] Result<> commit();

private:
    Output(OutputFile file, std::string place) : file_(std::move(file)), place_(std::move(place)) {}

    OutputFile file_;
    /// Empty if the writing is direct.
    std::string place_;
};

} // namespace ferrocu::detail
} // extern "C++"
