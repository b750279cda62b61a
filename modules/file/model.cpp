#include <ferrocu/try.hpp>

#include <fnmatch.h>

#include <cerrno>

import ferrocu.file.model;

namespace ferrocu::detail {
namespace {

/// Enough to see the name of a zip archive's first entry.
constexpr std::size_t diagnosed_bytes = 512;

std::uint64_t little_endian(std::string_view bytes) noexcept {
    std::uint64_t value = 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
}

/// A file whose start has been read.
class HeaderReader {
public:
    explicit HeaderReader(const Input& input) noexcept : input_(input) {}

    Result<Content> find_content() {
        FERROCU_TRY(read_to(recognised_bytes));
        if (const auto content = recognise(start_)) {
            return *content;
        }
        FERROCU_TRY(read_to(diagnosed_bytes));
        return fail(unrecognised(start_));
    }

    Result<Header> read_header(Content content) {
        const bool is_npy = content == Content::npy;
        Header header = FERROCU_TRY(is_npy ? read_npy() : read_safetensors());
        const std::uint64_t end = end_ + header.data_bytes;
        FERROCU_TRY(input_.check_reaches(end));
        // NumPy writes one array after another to an open file, and loads the first.
        if (!is_npy && input_.version && input_.version->size > end) {
            return malformed("its last tensor ends at byte ", end, ", but it goes on to ",
                             input_.version->size);
        }
        return header;
    }

    Result<ShardIndex> read_index() {
        const bool is_too_long = input_.version && input_.version->size > longest_header;
        FERROCU_TRY(read_to(is_too_long ? 0 : longest_header + 1));
        if (is_too_long || start_.size() > longest_header) {
            return malformed("it is JSON, and longer than the limit of ", longest_header,
                             " bytes for an index");
        }
        return parse_index(start_);
    }

    /// Where the header ends.
    [[nodiscard]] std::uint64_t end() const noexcept { return end_; }

private:
    Result<> read_to(std::size_t end) {
        start_ += FERROCU_TRY(input_.read_text(start_.size(), end - std::min(end, start_.size())));
        return {};
    }

    Result<std::string_view> read_part(std::size_t offset, std::uint64_t length,
                                       std::size_t limit) {
        if (length > limit) {
            return malformed("its header has ", length, " bytes, and the limit is ", limit);
        }
        end_ = offset + length;
        FERROCU_TRY(input_.check_reaches(end_));
        FERROCU_TRY(read_to(end_));
        if (start_.size() < end_) {
            return ends_early(start_.size(), end_);
        }
        return std::string_view(start_).substr(offset, length);
    }

    Result<Header> read_safetensors() {
        const std::uint64_t length = little_endian(std::string_view(start_).substr(0, 8));
        return parse_safetensors(FERROCU_TRY(read_part(8, length, longest_header)));
    }

    Result<Header> read_npy() {
        const auto major = static_cast<unsigned char>(start_[6]);
        if (major < 1 || major > 3 || start_[7] != 0) {
            return malformed("it is .npy of version ", major, ".",
                             static_cast<unsigned char>(start_[7]),
                             ", and 3.0 is the latest known");
        }
        const std::size_t width = major == 1 ? 2 : 4;
        const std::uint64_t length = little_endian(FERROCU_TRY(read_part(8, width, width)));
        return parse_npy(FERROCU_TRY(read_part(8 + width, length, longest_npy_header)));
    }

    const Input& input_;
    std::string start_;
    std::uint64_t end_ = 0;
};

Result<std::string> choose_in_folder(const std::vector<FolderEntry>& entries) {
    // In order, and without the hidden ones.
    std::set<std::string> names;
    for (const FolderEntry& entry : entries) {
        if (!entry.name.starts_with('.')) {
            names.insert(entry.name);
        }
    }
    const auto matches = [](const char* pattern, const std::string& name) {
        return fnmatch(pattern, name.c_str(), 0) == 0;
    };
    // The first two are as Hugging Face's libraries choose.
    for (const char* pattern : {"model.safetensors", "model.safetensors.index.json",
                                "*.safetensors.index*.json", "*.safetensors"}) {
        std::vector<std::string> found;
        std::copy_if(names.begin(), names.end(), std::back_inserter(found),
                     [&](const std::string& name) { return matches(pattern, name); });
        if (found.empty()) {
            continue;
        }
        if (matches("*[0-9]-of-[0-9]*.safetensors", found[0]) &&
            !matches("*-of-00001.safetensors", found[0])) {
            return malformed("it has the shard ", quote(found[0]), ", but no index");
        }
        if (found.size() > 1) {
            return malformed("it has both ", quote(found[0]), " and ", quote(found[1]),
                             "; name the one to open");
        }
        return found[0];
    }
    const bool has_pickle = std::any_of(names.begin(), names.end(), [&](const std::string& name) {
        return matches("pytorch_model*.bin", name) || matches("*.pt", name) ||
               matches("*.pth", name);
    });
    return malformed("it is a folder with no .safetensors file",
                     names.contains("snapshots") ? "; open one of the folders in its snapshots/"
                     : has_pickle ? "; convert its PyTorch checkpoint, which is a pickle, to one"
                                  : "");
}

class ModelBuilder {
public:
    explicit ModelBuilder(Model& model) noexcept : model_(model) {}

    Result<> open(std::string path) {
        FERROCU_TRY(on_path("open", path, [&]() -> Result<> {
            const bool is_open_already = FERROCU_TRY(follow_links(path)).descriptor.has_value();
            if (const auto entries = is_open_already ? std::nullopt : list_folder(path)) {
                const std::string name = FERROCU_TRY(choose_in_folder(*entries));
                path = concat(path, path.ends_with('/') ? "" : "/", name);
            }
            return {};
        }));
        std::optional<ShardIndex> index;
        // The program may change its working folder before it loads.
        std::string folder;
        FERROCU_TRY(on_path("open", path, [&]() -> Result<> {
            const auto input = FERROCU_TRY(Input::open(path));
            HeaderReader reader(*input);
            const Content content = FERROCU_TRY(reader.find_content());
            if (content != Content::index) {
                Header header = FERROCU_TRY(reader.read_header(content));
                add_file({path, input, input->version.value_or(FileVersion()), reader.end()},
                         header);
                for (std::size_t i = 0; i < header.tensors.size(); ++i) {
                    add_tensor(header, i);
                }
                return {};
            }
            index = FERROCU_TRY(reader.read_index());
            if (!input->version || FERROCU_TRY(follow_links(path)).descriptor) {
                return malformed("it is an index, whose shards can be found only by its own path");
            }
            const auto real = real_path(folder_of(path));
            if (!real) {
                return io_failure(errno);
            }
            folder = *real + "/";
            return {};
        }));
        return index ? open_shards(folder, *index) : Result<>();
    }

private:
    Result<> open_shards(const std::string& folder, const ShardIndex& index) {
        add_metadata(index.metadata);
        std::map<std::string_view, std::set<std::string_view>> shards;
        for (const auto& [tensor, shard] : index.files) {
            shards[shard].insert(tensor);
        }
        for (auto& shard : shards) {
            const std::string path = concat(folder, shard.first);
            FERROCU_TRY(on_path("open the shard", path,
                                [&] { return open_shard(path, std::move(shard.second), index); }));
        }
        return {};
    }

    /// `awaited` are the tensors that the index puts in it.
    Result<> open_shard(const std::string& path, std::set<std::string_view> awaited,
                        const ShardIndex& index) {
        const auto input = FERROCU_TRY(Input::open(path, Input::Kinds::files_only));
        HeaderReader reader(*input);
        if (FERROCU_TRY(reader.find_content()) != Content::safetensors) {
            return malformed("it is not a safetensors file");
        }
        Header header = FERROCU_TRY(reader.read_header(Content::safetensors));
        add_file({path, nullptr, input->version.value_or(FileVersion()), reader.end()}, header);
        for (std::size_t i = 0; i < header.tensors.size(); ++i) {
            const std::string& name = header.tensors[i].name;
            // One that the index leaves out is still the model's, as other loaders have it.
            const bool is_unlisted = !index.files.contains(name);
            if (is_unlisted && !unlisted_.insert(name).second) {
                return malformed("another shard has ", quote(name),
                                 " too, and the index does not say which is meant");
            }
            if (is_unlisted || awaited.erase(name) != 0) {
                add_tensor(header, i);
            }
        }
        return awaited.empty() ? Result<>()
                               : malformed("it lacks the tensor ", quote(*awaited.begin()),
                                           ", which the index puts there");
    }

    void add_file(ModelFile file, const Header& header) {
        model_.files.push_back(std::move(file));
        add_metadata(header.metadata);
    }

    void add_tensor(Header& header, std::size_t i) {
        model_.tensors.push_back(std::move(header.tensors[i]));
        model_.places.push_back({model_.files.size() - 1, header.storage[i]});
    }

    /// A key keeps its first value.
    void add_metadata(const Metadata& metadata) {
        for (const auto& item : metadata) {
            if (keys_.insert(item.first).second) {
                model_.metadata.push_back(item);
            }
        }
    }

    Model& model_;
    std::set<std::string> keys_;
    std::set<std::string> unlisted_;
};

} // namespace

Result<> open_model(const std::string& path, Model& model) {
    model.path = path;
    FERROCU_TRY(ModelBuilder(model).open(path));
    model.by_name = order_by_name(model.tensors.size(), [&](std::size_t i) -> std::string_view {
        return model.tensors[i].name;
    });
    return {};
}

Result<std::size_t> Model::find(std::string_view name) const {
    if (const auto found = find_by_name(
            by_name, [&](std::size_t i) -> std::string_view { return tensors[i].name; }, name)) {
        return *found;
    }
    return fail(ErrorKind::invalid_argument, "search " + quote_path(path),
                "it has no tensor named " + quote(name));
}

} // namespace ferrocu::detail
