/// Reading /proc and /sys. A file that cannot be read is taken as empty.
export module ferrocu.support:system_files;

export import ferrocu.std;

extern "C++" {
export namespace ferrocu::detail {

[[nodiscard]] std::string read_system_file(const std::string& path);

/// The number that is a file's whole text.
[[nodiscard]] std::optional<std::uint64_t> read_system_number(const std::string& path);

/// The parts between any of the separators, without the empty ones.
[[nodiscard]] std::vector<std::string> split_at(std::string_view text, std::string_view separators);

/// The word after `key`, on the line that starts with that.
[[nodiscard]] std::string word_after(std::string_view text, std::string_view key);

/// The folders of the cgroups that can limit this process through a controller such as "cpu": its
/// own and their ancestors, in v1 and v2, wherever they are mounted. `root` is put before each
/// path.
[[nodiscard]] std::set<std::string> cgroup_folders(std::string_view controller,
                                                   const std::string& root);

} // namespace ferrocu::detail
} // extern "C++"
