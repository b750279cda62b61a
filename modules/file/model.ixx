/// What is known of an open tensor file, or of all of a model's shards.
export module ferrocu.file.model;

export import ferrocu.file.input;
export import ferrocu.file.header;

extern "C++" {
export namespace ferrocu::detail {

/// One file with tensors.
struct ModelFile {
    std::string path;
    /// Null for one of an index's, of which there may be more than a process can keep open.
    std::shared_ptr<const Input> input;
    FileVersion version;
    /// Where the header ends.
    std::uint64_t data_start = 0;
};

struct Model {
    struct Place {
        std::size_t file;
        Storage storage;
    };

    /// As it was given.
    std::string path;
    std::vector<ModelFile> files;
    std::vector<TensorInfo> tensors;
    /// One for each tensor.
    std::vector<Place> places;
    std::vector<std::size_t> by_name;
    Metadata metadata;

    /// Errors: `invalid_argument` if there is no such tensor.
    [[nodiscard]] Result<std::size_t> find(std::string_view name) const;
};

[[nodiscard]] Result<> open_model(const std::string& path, Model& model);

} // namespace ferrocu::detail
} // extern "C++"
