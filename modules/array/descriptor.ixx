/// Open files, and the paths that name them.
export module ferrocu.array.descriptor;

export import ferrocu.std;
export import ferrocu.error;

extern "C++" {
export namespace ferrocu::detail {

/// The `io` error for an `errno`, and for the place in the file where it was met.
[[nodiscard]] tl::unexpected<CudaError> io_failure(int code,
                                                   std::optional<std::uint64_t> offset = {});

/// With its slash.
[[nodiscard]] std::string folder_of(const std::string& path);

/// Where a path's links lead, whether or not anything is there.
struct LinkTarget {
    std::string path;
    /// The open descriptor that it names, as /dev/fd/1 does.
    std::optional<int> descriptor;
};

/// Errors: `invalid_argument` for what cannot be a path; `io` for a loop.
[[nodiscard]] Result<LinkTarget> follow_links(std::string path);

/// Owns a descriptor. No call fails because a signal arrived, or raises one.
class Descriptor {
public:
    /// On failure these two give no file, and set `errno`.
    [[nodiscard]] static Descriptor open(const std::string& path, int flags, unsigned mode = 0);
    [[nodiscard]] static Descriptor duplicate(int descriptor);

    explicit Descriptor(int descriptor) noexcept : descriptor_(descriptor) {}
    Descriptor(Descriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
    Descriptor& operator=(Descriptor&&) = delete;
    ~Descriptor();

    explicit operator bool() const noexcept { return descriptor_ >= 0; }
    [[nodiscard]] int descriptor() const noexcept { return descriptor_; }

    /// A path that leads to this very file, whatever has become of its name.
    [[nodiscard]] std::string own_path() const;

    /// `offset` is how much has been written before, for the message.
    [[nodiscard]] Result<> write(std::string_view text, std::uint64_t offset) const;
    /// A full or remote disk may fail only at these two.
    [[nodiscard]] Result<> sync() const;
    [[nodiscard]] Result<> close();

private:
    int descriptor_;
};

} // namespace ferrocu::detail
} // extern "C++"
