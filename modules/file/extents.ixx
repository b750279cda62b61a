/// Moving many pieces between a file and memory.
export module ferrocu.file.extents;

export import ferrocu.tracking.region;
export import ferrocu.file.input;

extern "C++" {
export namespace ferrocu::detail {

/// Some bytes of a file, and their position in a layout.
struct Extent {
    std::uint64_t offset = 0;
    std::size_t bytes = 0;
    std::size_t position = 0;
};

/// Extents of one file, which pass through the staging engine as one sequence with the gaps between
/// them. So many small ones cost no more driver calls than a large one.
class ExtentReader {
public:
    /// There is at least one extent. None is empty, their positions ascend, and their offsets never
    /// fall. The bytes of each word of `swapped_word` are reversed.
    [[nodiscard]] static Result<ExtentReader>
    create(const Input& input, std::vector<Extent> extents, unsigned swapped_word = 1);

    /// Fills the memory, in stream order, with the layout from `position` on. The gaps get any
    /// bytes.
    [[nodiscard]] Result<> read(const Stream& stream, std::size_t position, const Region& to) const;

    const Input& input;
    std::vector<Extent> extents;
    unsigned swapped_word;
    std::optional<DirectInput> direct;

private:
    [[nodiscard]] Result<> fill(std::size_t position, std::span<std::byte> window) const;
};

/// Writes the header and then the regions. `before_commit` is as for `save_tensors`.
[[nodiscard]] Result<> write_regions(const Stream& stream, std::string_view header,
                                     std::span<const Region> from, const std::string& path,
                                     const std::function<Result<>()>& before_commit = {});

} // namespace ferrocu::detail
} // extern "C++"
