/// Where paths lead, and what folders hold.
export module ferrocu.support:paths;

export import ferrocu.std;

extern "C++" {
export namespace ferrocu::detail {

/// The absolute path with no link in it. On failure it gives no value, and sets `errno`.
[[nodiscard]] std::optional<std::string> real_path(const std::string& path);

struct FolderEntry {
    std::string name;
    bool is_folder;
};

/// Without "." and "..". No value unless it is a folder that can be read.
[[nodiscard]] std::optional<std::vector<FolderEntry>> list_folder(const std::string& folder);

/// The names of the folders in a folder. One that cannot be read has none.
[[nodiscard]] std::vector<std::string> subfolders(const std::string& folder);

} // namespace ferrocu::detail
} // extern "C++"
